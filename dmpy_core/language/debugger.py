"""Runs a model's function as plain Python, and shows every step."""

import ast
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType, FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.errors import ConfigError, ModelError, did_you_mean, listing
from dmpy_core.graph.nodes import compute
from dmpy_core.language.inputs import Trials
from dmpy_core.language.replay import replay
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.language.tracer.branching import place_of
from dmpy_core.language.tracer.calls import argument_nodes, result_names, run, split_results
from dmpy_core.language.tracer.inspection import function_name
from dmpy_core.language.tracer.plain_numbers import with_tensor_methods
from dmpy_core.language.tracer.rewriting import rewritten
from dmpy_core.language.tracer.values import Whole, is_boolean, wrap

_HOOK = "__log__"


def model_check(function: Callable[..., Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Run a learning or observation function once, printing each statement and its value.

    The first NaN or infinity is pointed out.

    Parameters
    ----------
    function
        A model's function, such as `model.learning`.
    values
        Its arguments by name, as numbers or lists. The trial number is 0 unless given.

    Returns
    -------
    dict
        What the function returns, by name.
    """
    if not callable(function):
        raise ConfigError(
            f"model_check takes a function, such as model.learning, not {type(function).__name__}."
        )
    arguments, log = _arguments(function, values), _Log()
    try:
        return log.call(function, arguments)
    finally:
        print("\n".join(log.lines))


def check_on_data(traced: TracedModel, data: pd.DataFrame | Trials, trials: int = 3) -> str:
    """A text of every step of the first subject's first `trials`, at typical parameter values."""
    if not traced.calls:
        return f"{traced.name} was loaded without its functions, so their steps cannot be shown."
    table = Trials.of(data)
    parameters = traced.typical_values
    chosen = listing((f"{name} = {value:.6g}" for name, value in parameters.items()), most=50)
    lines = [f"{traced.name}, with {chosen or 'no free parameter'}"]
    roots = [node for call, runs in traced.calls.values() for node in [runs, *call.nodes]]
    carries, needed = traced.needs(roots)
    columns = {each: table.values(each.key, traced.labels) for each in needed}
    count = min(trials, table.counts[0])
    rows = ({each: column[i] for each, column in columns.items()} for i in range(count))
    inputs = dict(zip(traced.parameter_leaves, parameters.values(), strict=True))
    for position, values in enumerate(replay(carries, inputs, rows)):
        lines += ["", table.place(position)]
        for role, (call, runs) in traced.calls.items():
            if not compute([runs], values)[0]:
                lines.append(f"  {role}: skipped, because a value that it needs is missing")
                continue
            log = _Log()
            arguments = {
                name: with_tensor_methods(each, compute(argument_nodes(each), values))
                for name, each in call.arguments.items()
            }
            try:
                log.call(call.function, arguments, call.leading)
            except ModelError as error:
                log.lines += str(error).splitlines()
            lines += [f"  {role}: {log.lines[0]}", *(f"  {line}" for line in log.lines[1:])]
    return "\n".join(lines)


def _arguments(function: Callable[..., Any], values: Mapping[str, Any]) -> dict[str, Any]:
    declared = inspect.signature(function).parameters
    takes = f"{function_name(function)} takes {listing(declared, 50)}"
    for name in values.keys() - declared.keys() - {"t"}:
        raise ConfigError(f"{takes}, not {name!r}.{did_you_mean(name, declared)}")
    arguments = {}
    for position, (name, each) in enumerate(declared.items()):
        if name in values:
            arguments[name] = wrap(np.array(values[name], dtype=object))
        elif name == "t" or (position == 1 and name.lower().startswith(("trial", "_"))):
            arguments[name] = wrap(values.get("t", 0))
        elif each.default is each.empty:
            raise ConfigError(f"{takes}. Give a value for {name!r}.")
    return arguments


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return _shown(value.tolist())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    if is_boolean(value):
        return str(bool(value))
    is_number = isinstance(value, int | float | np.number | Whole)
    return f"{float(value):.6g}" if is_number else repr(value)


def _is_impossible(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return _is_impossible(value.tolist())
    if isinstance(value, list | tuple):
        return any(map(_is_impossible, value))
    return isinstance(value, float | np.floating) and not np.isfinite(float(value))


class _Log:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._has_pointed = False

    def values(self, text: str, named: Mapping[str, Any]) -> None:
        shown = ", ".join(f"{name} = {_shown(value)}" for name, value in named.items())
        line = f"  {text:<44}  {shown}".rstrip()
        if not self._has_pointed and any(map(_is_impossible, named.values())):
            self._has_pointed = True
            line += "   <-- first NaN or infinity"
        self.lines.append(line)

    def statement(self, text: str, names: tuple[str, ...], variables: Mapping[str, Any]) -> None:
        self.values(text, {name: variables[name] for name in names if name in variables})

    def branch(self, text: str, condition: Any) -> bool:
        is_taken = bool(condition)
        self.lines.append(f"  {text:<44}  {'True: taken' if is_taken else 'False: not taken'}")
        return is_taken

    def call(
        self, function: Callable[..., Any], arguments: Mapping[str, Any], leading: int | None = None
    ) -> dict[str, Any]:
        name = function_name(function)
        self.lines.append(name)
        self.values("inputs", arguments)
        try:
            with np.errstate(all="ignore"):
                logging = self._logging(function)
                returned = run(logging, arguments) if logging else self._watch(function, arguments)
            if leading is None:
                leading = max(1, len(returned) - 1) if isinstance(returned, tuple) else 1
            results = split_results(function, leading, is_vector=leading == 1)(returned)
        except Exception as error:
            raise ModelError(
                f"{name} fails with {type(error).__name__}: {error}\n  at {place_of(error)}"
            ) from error
        names = result_names(function, leading, len(results))
        named = {}
        for position, result in enumerate(results):
            numbers = np.array(np.array(result, dtype=object), dtype=float)
            key = names[position]
            key = f"result_{position + 1}" if key is None or key in named else key
            named[key] = numbers if numbers.ndim else float(numbers)
        self.values("returns", named)
        return named

    def _logging(self, function: Any) -> Any:
        """A copy of the function that reports to this log, or None if it has no source."""
        if isinstance(function, partial):
            inner = self._logging(function.func)
            return inner and partial(inner, *function.args, **function.keywords)
        if isinstance(function, MethodType):
            inner = self._logging(function.__func__)
            return inner and MethodType(inner, function.__self__)
        is_bare = isinstance(function, FunctionType) and not hasattr(function, "__wrapped__")
        if not is_bare or (code := rewritten(function, _Reporting())) is None:
            return None
        names = function.__globals__ | {_HOOK: self}
        copy = FunctionType(code, names, None, function.__defaults__, function.__closure__)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _watch(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Without source, follow the lines by number and show the variables that each changes."""
        code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
        last = {name: _shown(value) for name, value in arguments.items()}
        line = 0

        def follow(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal line
            if frame.f_code is not code:
                return None
            changed = {n: x for n, x in frame.f_locals.items() if last.get(n) != _shown(x)}
            last.update({name: _shown(value) for name, value in changed.items()})
            if line:
                self.values(f"{line:>3}", changed)
            line = frame.f_lineno if event == "line" else 0
            return follow

        before = sys.gettrace()
        sys.settrace(follow)
        try:
            return run(function, arguments)
        finally:
            sys.settrace(before)


class _Reporting(ast.NodeTransformer):
    """Adds a call to the log after each assignment, and around each condition."""

    def _call(self, method: str, node: Any, text: str, *args: ast.expr) -> ast.Call:
        hook = ast.Attribute(ast.Name(_HOOK, ast.Load()), method, ast.Load())
        call = ast.Call(hook, [ast.Constant(f"{node.lineno:>3}  {text}"), *args], [])
        return ast.copy_location(call, node)

    def _report(self, node: ast.stmt, text: str, targets: list[ast.expr]) -> ast.stmt:
        names = ast.parse(repr(tuple(n for t in targets for n in _assigned(t))), mode="eval").body
        variables = ast.Call(ast.Name("locals", ast.Load()), [], [])
        call = self._call("statement", node, text, names, variables)
        return ast.copy_location(ast.Expr(call), node)

    def _assignment(self, node: Any) -> list[ast.stmt]:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        report = self._report(node, ast.unparse(node), targets)
        return [self.generic_visit(node), report]  # type: ignore[list-item]

    def _condition(self, node: Any) -> ast.AST:
        text = f"{'while' if isinstance(node, ast.While) else 'if'} {ast.unparse(node.test)}"
        self.generic_visit(node)
        node.test = self._call("branch", node, text, node.test)
        return node

    visit_Assign = visit_AugAssign = visit_AnnAssign = _assignment
    visit_If = visit_IfExp = visit_While = _condition

    def visit_Expr(self, node: ast.Expr) -> Any:
        if not isinstance(node.value, ast.Call):
            return node
        touched = [node.value.func, *node.value.args]
        changed = [e for e in touched if isinstance(e, ast.Name | ast.Attribute)]
        return [node, self._report(node, ast.unparse(node), list(changed))]

    def visit_For(self, node: ast.For) -> ast.AST:
        text = f"for {ast.unparse(node.target)} in {ast.unparse(node.iter)}"
        self.generic_visit(node)
        node.body.insert(0, self._report(node, text, [node.target]))
        return node


def _assigned(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for each in target.elts for name in _assigned(each)]
    if isinstance(target, ast.Subscript | ast.Attribute | ast.Starred):
        return _assigned(target.value)
    return [target.id] if isinstance(target, ast.Name) else []
