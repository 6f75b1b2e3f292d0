"""Joins branches as soon as they end, so that independent conditions do not multiply paths.

Twelve conditions in a loop are 4096 paths through a function, but 24 when each is joined alone.
"""

import ast
import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, FunctionType
from typing import Any

import numpy as np

from dmpy_core.graph.arrays import merged
from dmpy_core.graph.functions import blend
from dmpy_core.graph.nodes import Node
from dmpy_core.language.tracer import branching
from dmpy_core.language.tracer.labels import Label
from dmpy_core.language.tracer.large_arrays import LargeArray
from dmpy_core.language.tracer.values import Scalar, choose

HOOK = "__joined__"
UNBOUND = object()
STAYS_IN_PLACE = (
    ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr,
    ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Try, ast.Match, ast.Delete,
)  # fmt: skip


class CannotJoinError(BaseException):
    """Two sides differ in more than numbers, so each must run on as a path of its own."""


def is_number(value: Any) -> bool:
    """Whether a value is one number, plain or traced, and not text or an array."""
    return isinstance(value, Scalar | int | float) and not isinstance(value, Label)


def _join(condition: Node, yes: Any, no: Any) -> Any:
    if yes is no:
        return yes
    if is_number(yes) and is_number(no):
        return choose(condition, yes, no, blend)
    if isinstance(yes, Node):  # the contents of a large array
        return merged(condition, yes, no)
    if type(yes) is tuple and type(no) is tuple and len(yes) == len(no):
        return tuple(_join(condition, a, b) for a, b in zip(yes, no, strict=True))
    raise CannotJoinError


def run_joined(step: Callable[[], Any], places: tuple = ()) -> Any:
    """Run every path of `step`, join them, and return the joined result.

    `places` are the variables, lists and arrays that it may change, which are joined too.
    """
    before = tuple(map(read_place, places))

    def restore(contents: tuple) -> None:
        for place, content in zip(places, contents, strict=True):
            write_place(place, content)

    def one_path() -> tuple:
        restore(before)
        return step(), tuple(map(read_place, places))

    try:
        (result, after), faults = branching.explore(one_path, _join)
    except CannotJoinError:
        restore(before)
        return step()
    restore(after)
    branching.add_faults(faults)
    return result


def run_statement(step: FunctionType, *args: Any) -> Any:
    """Run an `if` that `JoinEarly` made into a closure, and join its sides if that is possible."""
    try:
        places = tuple(places_of(step, set()))
    except CannotJoinError:
        return step(*args)
    return run_joined(partial(step, *args), places)


def places_of(thing: Any, seen: set[int]) -> Iterator[Any]:
    """Every variable, list and array that can be changed through `thing`."""
    if id(thing) in seen or thing is None or thing is UNBOUND:
        return
    seen.add(id(thing))
    inside: Any = ()
    if isinstance(thing, CellType) or type(thing) is list:
        yield thing
        inside = read_place(thing)
    elif isinstance(thing, np.ndarray) and thing.dtype == object:
        if thing.flags.writeable:
            yield thing
    elif isinstance(thing, LargeArray):
        inside = [thing.store]
    elif isinstance(thing, tuple):
        inside = thing
    elif isinstance(thing, FunctionType):
        if HOOK in thing.__globals__:
            inside = (*(thing.__closure__ or ()), *(thing.__defaults__ or ()))
    elif not isinstance(thing, Scalar | int | float | str | range | Node | Constant):
        raise CannotJoinError
    for each in inside:
        yield from places_of(each, seen)


class Constant:
    """Marks what a model can read and never change."""


def read_place(place: Any) -> tuple:
    """What a variable, list or array holds now."""
    if isinstance(place, CellType):
        with contextlib.suppress(ValueError):
            return (place.cell_contents,)
        return (UNBOUND,)
    return tuple(place.flat if isinstance(place, np.ndarray) else place)


def write_place(place: Any, content: tuple) -> None:
    """The reverse of `read_place`."""
    if isinstance(place, list):
        place[:] = content
    elif isinstance(place, np.ndarray):
        for position, element in enumerate(content):
            place.flat[position] = element
    elif content[0] is UNBOUND:
        del place.cell_contents
    else:
        place.cell_contents = content[0]


def holds(nodes: list[Any], *kinds: type) -> bool:
    """Whether there is syntax of any of these kinds inside."""
    return any(isinstance(each, kinds) for node in nodes for each in ast.walk(node))


class _ContinueAsReturn(ast.NodeTransformer):
    def visit_Continue(self, node: ast.Continue) -> ast.AST:
        return ast.copy_location(ast.Return(None), node)


class JoinEarly(ast.NodeTransformer):
    """Rewrites each `if` that no `return` or `break` leaves as a call of `run_statement`."""

    def __init__(self) -> None:
        # The variables that closures set in the function being read; None where none may.
        self._shared: set[str] | None = None

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """Declare, at the top of a function, the variables that its new closures set."""
        outer = self._shared
        self._shared = None if holds([node], ast.Global, ast.Nonlocal, ast.ClassDef) else set()
        self.generic_visit(node)
        # An annotation makes a name local without giving it a value.
        node.body[:0] = [placed(f"{name}: object", node) for name in sorted(self._shared or ())]
        self._shared = outer
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        """Make `a if test else b` a lambda that is passed to the hook."""
        if self._shared is None or holds([node], *STAYS_IN_PLACE):
            return node
        call = placed(f"{HOOK}(lambda: 0)", node).value
        call.args[0].body = self.generic_visit(node)
        return call

    def visit_If(self, node: ast.If) -> Any:
        """Make an `if` statement a closure that is passed to the hook."""
        can_move = self._shared is not None and not holds([node], *STAYS_IN_PLACE)
        self.generic_visit(node)
        return self._closure([node]) if can_move else node

    def visit_For(self, node: ast.For) -> ast.AST:
        """Make a loop's body a closure if it has a `continue`, which then becomes `return`."""
        others = [kind for kind in STAYS_IN_PLACE if kind is not ast.Continue]
        can_move = holds(node.body, ast.Continue) and self._shared is not None
        can_move = can_move and not holds(node.body, ast.For, ast.While, *others)
        self.generic_visit(node)
        if can_move:
            node.body = self._closure([_ContinueAsReturn().visit(each) for each in node.body])
        return node

    def _closure(self, body: list[Any], call: str = f"{HOOK}(__branch__)") -> list[Any]:
        every = [each for statement in body for each in ast.walk(statement)]
        names = {n.id for n in every if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        self._shared = (self._shared or set()) | names
        closure = placed("def __branch__(__item__=None): pass", body[0])
        closure.body = [*(placed(f"nonlocal {name}", body[0]) for name in sorted(names)), *body]
        return [closure, placed(call, body[0])]


def placed(source: str, like: ast.AST) -> Any:
    """A statement, at the line of another."""
    statement = ast.parse(source).body[0]
    for each in ast.walk(statement):
        ast.copy_location(each, like)
    return statement
