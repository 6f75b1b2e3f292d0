"""Traces `while` and `for ... in range(n)` where data or states decide how long they run.

A turn is traced once, with a leaf for each number that it changes, and becomes a loop of the graph.
"""

import ast
import math
from contextvars import ContextVar
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from dmpy_core.graph.functions import blend, floor
from dmpy_core.graph.loops import repeated
from dmpy_core.graph.nodes import ZERO, Node, equal, leaf, leaves
from dmpy_core.language.tracer import branching, joining
from dmpy_core.language.tracer.branching import NeedsElementsError, UntraceableError
from dmpy_core.language.tracer.joining import UNBOUND, holds, placed
from dmpy_core.language.tracer.stand_ins import TracedRange
from dmpy_core.language.tracer.values import (
    Value,
    WholeArray,
    as_boolean,
    as_node,
    choose,
    is_boolean,
    nodes_of,
    wrap,
)

HOOK = "__loop__"
MAX_TURNS = 10_000
_TOO_LONG = f"a loop takes more than {MAX_TURNS:,} turns"
_DEPTH: ContextVar[int] = ContextVar("depth", default=0)  # of the loops being traced
_GOES_ON = (-1, -1)

type _Slot = tuple[int, int]  # a place, and a position in what it holds
type _Values = dict[_Slot, np.ndarray]  # each slot's number or numbers


class _ExitsAsReturns(ast.NodeTransformer):
    def visit_Continue(self, node: ast.AST) -> ast.AST:
        return placed("return True", node)

    def visit_Break(self, node: ast.AST) -> ast.AST:
        return placed("return False", node)

    def visit_For(self, node: ast.AST) -> ast.AST:
        return node  # whose exits are its own

    visit_While = visit_FunctionDef = visit_For


class LoopsAsCalls(joining.JoinEarly):
    """Also makes such a loop's body a closure for `run_loop`, which returns whether to go on."""

    def visit_For(self, node: ast.For) -> Any:
        """Only over `range`, since nothing else can have a traced length."""
        is_range = isinstance(node.iter, ast.Call) and getattr(node.iter.func, "id", "") == "range"
        if not (is_range and self._can_move(node)):
            return super().visit_For(node)
        self.generic_visit(node)
        first = placed("_ = __item__", node)
        first.targets = [node.target]
        closure, call = self._turn(first, node)
        call.value.args.append(node.iter)
        return [closure, call]

    def visit_While(self, node: ast.While) -> Any:
        """With its test at the start of each turn."""
        can_move = self._can_move(node)
        self.generic_visit(node)
        first = placed("if not _: return False", node)
        first.test.operand = node.test
        return self._turn(first, node) if can_move else node

    def _can_move(self, node: ast.For | ast.While) -> bool:
        others = set(joining.STAYS_IN_PLACE) - {ast.Break, ast.Continue}
        return self._shared is not None and not node.orelse and not holds([node], *others)

    def _turn(self, first: ast.stmt, node: ast.For | ast.While) -> list[Any]:
        body = [first, *map(_ExitsAsReturns().visit, node.body), placed("return True", node)]
        return self._closure(body, f"{HOOK}(__branch__)")


def run_loop(turn: FunctionType, items: range | TracedRange | None = None) -> None:
    """Run a `for` over the items, or without any a `while`. Plain turns are run one by one."""
    if isinstance(items, TracedRange):
        return _Loop(turn, as_node(items.start), as_node(items.stop), items.step).trace()
    for item in range(MAX_TURNS + 1) if items is None else items:
        if items is None and (rest := _Loop(turn, ZERO, None, 1)).may_end_or_not():
            return rest.trace()
        if not joining.run_statement(turn, item):
            return None
    if items is None:
        raise UntraceableError(_TOO_LONG)
    return None


class _Loop:
    """Traces one. Its turns count from `start` to `stop`, which a `while` has none of."""

    def __init__(self, turn: FunctionType, start: Node, stop: Node | None, step: int) -> None:
        self._turn, self._start, self._stop, self._step = turn, start, stop, step
        try:
            self._places = list(joining.places_of(turn, set()))
        except joining.CannotJoinError:
            raise _refusal("use a dictionary, a set or an object of the function's own") from None
        self._before = list(map(joining.read_place, self._places))
        self._depth, self._count = _DEPTH.get(), 0
        self._running, self._turns = self._variable(), self._variable()
        # For the slots that it changes: which of their numbers are truth values, and their leaves.
        self._kinds: _Values = {}
        self._variables: dict[_Slot, np.ndarray] = {}

    def _variable(self) -> Node:
        self._count += 1
        return leaf("variable", (self._depth, self._count))

    def _first(self, slot: _Slot) -> Any:
        return self._before[slot[0]][slot[1]]

    def _explore(self) -> tuple[_Values, branching.Faults]:
        token = _DEPTH.set(self._depth + 1)
        try:
            return branching.explore(self._one_path, self._join)
        finally:
            _DEPTH.reset(token)
            self._write({})

    def may_end_or_not(self) -> bool:
        """Whether traced values decide if its next turn is the last."""
        return isinstance(self._explore()[0][_GOES_ON].item(), Value)

    def trace(self) -> None:
        """Leave in every place what it holds after the loop."""
        after, faults = self._explore()
        # With a leaf in place of a start, the turn may change still more.
        while self._learn_kinds(after):
            after, faults = self._explore()
        goes_on = as_node(after.pop(_GOES_ON).item()) & self._has_turn(self._turns + 1)
        rules = {self._running: (self._has_turn(ZERO), goes_on)}
        rules[self._turns] = ZERO, self._turns + 1
        for slot, variables in self._variables.items():
            first = math.nan if self._first(slot) is UNBOUND else self._first(slot)
            parts = np.broadcast_arrays(variables, nodes_of(first), nodes_of(after[slot]))
            rules |= {x: (start, new) for x, start, new in zip(*map(np.ravel, parts), strict=True)}
        failed = {message: self._variable() for message in faults}
        rules |= {each: (ZERO, each | faults[message]) for message, each in failed.items()}
        last = partial(_last_value, rules)
        self._write({slot: _mapped(last, each) for slot, each in self._variables.items()})
        found = {message: last(each) > 0 for message, each in failed.items()}
        branching.add_faults(found | self._faults_of_length(last(self._turns)))

    def _has_turn(self, number: Node) -> Node:
        if self._stop is None:
            return number <= MAX_TURNS
        return (number < MAX_TURNS) & (number < (self._stop - self._start) / self._step)

    def _faults_of_length(self, turns: Node) -> branching.Faults:
        place = f"\n  at {branching.current_place()}"
        if self._stop is None:
            return {_TOO_LONG + place: turns > MAX_TURNS}
        is_whole = equal(self._start, floor(self._start)) & equal(self._stop, floor(self._stop))
        return {
            _TOO_LONG + place: (self._stop - self._start) / self._step > MAX_TURNS,
            f"TypeError: range() takes only whole numbers{place}": ~is_whole,
        }

    def _write(self, nodes: dict[_Slot, np.ndarray]) -> None:
        """Put every place back as it was, but for these slots."""
        contents = [list(content) for content in self._before]
        for (place, position), graphs in nodes.items():
            values = _mapped(_like, graphs, self._kinds[place, position])
            first = contents[place][position]
            is_sequence = isinstance(first, list | tuple)
            contents[place][position] = (
                type(first)(values.tolist()) if is_sequence else wrap(values)
            )
        for place, content in zip(self._places, contents, strict=True):
            joining.write_place(place, tuple(content))

    def _one_path(self) -> _Values:
        self._write(self._variables)
        goes_on = self._turn(wrap(self._start + self._step * self._turns))
        after = {_GOES_ON: np.array(wrap(goes_on), dtype=object)}
        for i, (place, before) in enumerate(zip(self._places, self._before, strict=True)):
            if len(contents := joining.read_place(place)) != len(before):
                raise _refusal("change the length of a list")
            for j, (old, new) in enumerate(zip(before, contents, strict=True)):
                # An array that the turn makes for itself is not kept.
                is_own = old is UNBOUND and not joining.is_number(new)
                if not is_own and (new is not old or (i, j) in self._variables):
                    after[i, j] = _numbers(new, old)
        return after

    def _join(self, condition: Node, yes: _Values, no: _Values) -> _Values:
        def side(values: _Values, slot: _Slot) -> np.ndarray:
            if slot in values:
                return values[slot]
            return _numbers(math.nan if self._first(slot) is UNBOUND else self._first(slot))

        either = partial(choose, condition, build=blend)
        return {slot: _mapped(either, side(yes, slot), side(no, slot)) for slot in yes | no}

    def _learn_kinds(self, after: _Values) -> bool:
        """Give each slot that changed its variables. Returns whether anything is new."""
        is_new = False
        for slot in (slot for slot in after if slot != _GOES_ON):
            first = after[slot] if self._first(slot) is UNBOUND else _numbers(self._first(slot))
            kinds = _mapped(lambda *values: all(map(is_boolean, values)), first, after[slot])
            kinds = kinds & self._kinds.get(slot, True)
            if slot not in self._variables:
                self._variables[slot] = _mapped(lambda _: self._variable(), kinds)
            is_new |= slot not in self._kinds or not np.array_equal(kinds, self._kinds[slot])
            self._kinds[slot] = kinds
        return is_new


def _refusal(what: str) -> UntraceableError:
    return UntraceableError(
        f"a loop whose length changes from trial to trial cannot {what}. Keep numbers, or arrays "
        "of a fixed shape"
    )


def _mapped(function: Any, *arrays: Any) -> np.ndarray:
    return np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def _like(graph: Node, is_truth: bool) -> Any:
    return as_boolean(graph > 0) if is_truth else wrap(graph)


def _numbers(value: Any, before: Any = UNBOUND) -> np.ndarray:
    """A copy of a number, or of an array or a list of them, that has kept its shape."""
    if isinstance(value, Node | WholeArray):
        raise NeedsElementsError("a change inside a loop whose length varies")
    numbers = np.array(value, dtype=object)
    if not all(map(joining.is_number, numbers.flat)):
        raise _refusal("change anything but numbers")
    if before is not UNBOUND and numbers.shape != np.shape(before):
        raise _refusal("change a variable's shape")
    return numbers


def _last_value(rules: dict[Node, tuple[Node, Node]], wanted: Node) -> Node:
    """Of one variable, given each one's start and next value, and the first saying to go on."""

    def read_by(variable: Node) -> set[Node]:
        return rules.keys() & set(leaves([rules[variable][1]], "variable"))

    # One loop serves all that other variables read. What is only set, and seldom used afterwards,
    # gets a loop of its own.
    shared = {each for variable in rules for each in read_by(variable) - {variable}}
    needed = {next(iter(rules)), wanted} | (shared if wanted in shared else set())
    while more := set().union(*map(read_by, needed)) - needed:
        needed |= more
    variables = [each for each in rules if each in needed]
    last = repeated(variables, *zip(*map(rules.__getitem__, variables), strict=True))
    return last[variables.index(wanted)]
