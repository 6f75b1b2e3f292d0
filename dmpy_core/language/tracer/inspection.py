"""What a function's code says: the arguments that it reads, and the names that it returns."""

import ast
import dis
import inspect
import textwrap
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import CodeType
from typing import Any

# A name, no name, or the items of a tuple or list.
type Returned = str | list[Returned] | None


def function_name(function: Callable[..., Any]) -> str:
    """The name of a function, a partial or a callable object, for messages."""
    inner = function.func if isinstance(function, partial) else function
    return getattr(inner, "__name__", type(inner).__name__)


def is_built_in(function: Callable[..., Any]) -> bool:
    """Whether a function comes with this package."""
    return str(getattr(function, "__module__", "")).startswith("dmpy_core.")


def _as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    return function if inspect.isroutine(function) else type(function).__call__


def reads_argument(function: Callable[..., Any], argument: str) -> bool:
    """Whether a function's code looks at an argument at all."""
    code = getattr(_as_written(function), "__code__", None)
    if code is None or argument in code.co_cellvars:
        return True
    loaded = [each.argval for each in dis.get_instructions(code) if "LOAD_FAST" in each.opname]
    return any(argument in (names if isinstance(names, tuple) else [names]) for names in loaded)


def return_statements(function: Callable[..., Any]) -> list[list[Returned]]:
    """What each `return` lists, in the order written."""
    function = _as_written(function)
    tree = _syntax(function.__code__) if hasattr(function, "__code__") else None
    if tree is not None and isinstance(tree.body[0], ast.FunctionDef):
        found = [named for value in _returned(tree.body[0]) for named in _named(value, function)]
    else:
        # Code typed at a prompt, or piped to Python, has no source to read.
        found = list(_from_bytecode(function)) if hasattr(function, "__code__") else []
    return [each if isinstance(each, list) else [each] for each in found]


@lru_cache(maxsize=256)
def _syntax(code: CodeType) -> ast.Module | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, TypeError, SyntaxError):
        return None


def _returned(parent: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(parent):
        if isinstance(child, ast.Return) and child.value is not None:
            yield child.value
        elif not isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield from _returned(child)


def _named(value: ast.expr, function: Callable[..., Any]) -> list[Returned]:
    if isinstance(value, ast.IfExp):
        return _named(value.body, function) + _named(value.orelse, function)
    if isinstance(value, ast.Call) and isinstance(value.func, ast.Name):
        called = function.__globals__.get(value.func.id)
        if inspect.isfunction(called) and called.__module__ == function.__module__:
            inner = return_statements(called) if called is not function else []
            return [each for each in inner if len(each) > 1] or [None]
    return [_item(value)]


def _item(value: ast.expr) -> Returned:
    if isinstance(value, ast.Tuple | ast.List):
        is_spread = any(isinstance(item, ast.Starred) for item in value.elts)
        return None if is_spread else [_item(item) for item in value.elts]
    return value.id if isinstance(value, ast.Name) else None


def _from_bytecode(function: Callable[..., Any]) -> Iterator[Returned]:
    steps: list[tuple[str, Any, int]] = []
    for each in dis.get_instructions(function):
        if "LOAD_FAST" in each.opname or each.opname == "LOAD_DEREF":
            names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            # STORE_FAST_LOAD_FAST stores to its first name, and loads only its second.
            loaded = names[1:] if each.opname.startswith("STORE") else names
            steps += [("load", name, 1) for name in loaded]
        elif each.opname == "RETURN_VALUE":
            yield _last_item(list(steps))
        else:
            steps.append((each.opname, each.arg, dis.stack_effect(each.opcode, each.arg)))


def _last_item(steps: list[tuple[str, Any, int]]) -> Returned:
    """Remove the instructions that made the value on top of the stack, and name it."""
    if not steps:
        return None
    kind, argument, effect = steps.pop()
    if kind in ("BUILD_TUPLE", "BUILD_LIST"):
        return [_last_item(steps) for _ in range(argument)][::-1]
    while effect < 1 and steps:
        effect += steps.pop()[2]
    return argument if kind == "load" else None
