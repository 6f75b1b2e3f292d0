"""Graphs of arithmetic, the form in which every model is held and compiled.

`operations.py` and `array_operations.py` list the operations. Equal expressions are one object, so
`is` compares graphs and common terms are computed once.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from dmpy_core.graph.array_operations import (
    ARRAY_OPERATIONS,
    LOOPS,
    MOST_AXES,
    array_value,
    shape_of,
    with_axes,
)
from dmpy_core.graph.operations import COMPARISONS, LOGIC, numeric


class Node:
    """An operation on other nodes, or a leaf: a constant, or an input that `key` names."""

    __slots__ = ("__weakref__", "args", "free", "key", "op", "shape")
    op: str
    args: tuple[Node, ...]
    key: Any
    shape: tuple[int, ...]  # () for one number
    free: frozenset[Node]  # the indices of the loops that it lies inside, and depends on

    @property
    def is_constant(self) -> bool:
        """Whether it is a plain number, which `key` holds."""
        return self.op == "constant"

    @property
    def is_truth(self) -> bool:
        """Whether it is the result of a comparison or of logic."""
        return self.op in COMPARISONS or self.op in LOGIC

    def __repr__(self) -> str:
        return f"<{self.op} {self.key}>" if not self.args else f"<{self.op}>"

    def __bool__(self) -> bool:
        raise TypeError("A node has no truth value; use where().")

    def _binary(self, op: str, left: Any, right: Any) -> Node:
        if any(isinstance(x, np.ndarray) or getattr(x, "ndim", 0) for x in (left, right)):
            return NotImplemented
        return apply(op, left, right)

    def __add__(self, other: Any) -> Node:
        return self._binary("add", self, other)

    def __radd__(self, other: Any) -> Node:
        return self._binary("add", other, self)

    def __sub__(self, other: Any) -> Node:
        return self._binary("subtract", self, other)

    def __rsub__(self, other: Any) -> Node:
        return self._binary("subtract", other, self)

    def __mul__(self, other: Any) -> Node:
        return self._binary("multiply", self, other)

    def __rmul__(self, other: Any) -> Node:
        return self._binary("multiply", other, self)

    def __truediv__(self, other: Any) -> Node:
        return self._binary("divide", self, other)

    def __rtruediv__(self, other: Any) -> Node:
        return self._binary("divide", other, self)

    def __neg__(self) -> Node:
        return apply("negative", self)

    def __abs__(self) -> Node:
        return apply("absolute", self)

    def __lt__(self, other: Operand) -> Node:
        return apply("less", self, other)

    def __le__(self, other: Operand) -> Node:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Node:
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> Node:
        return apply("less_equal", other, self)

    def __and__(self, other: Operand) -> Node:
        return apply("logical_and", self, other)

    def __or__(self, other: Operand) -> Node:
        return apply("logical_or", self, other)

    def __invert__(self) -> Node:
        return apply("logical_not", self)


type Operand = Node | float

_NODES: WeakValueDictionary[tuple, Node] = WeakValueDictionary()
_NO_INPUTS = ("constant", "numbers", "index", "body")
_OUTSIDE: frozenset[Node] = frozenset()
_INTERNING = threading.RLock()


def intern(op: str, args: tuple[Node, ...] = (), key: Any = None) -> Node:
    """The one node with this operation, arguments and key, unsimplified."""
    identity = (op, args, repr(key) if op == "constant" else key)
    found = _NODES.get(identity)
    if found is None:
        found = Node()
        found.op, found.args, found.key = op, args, key
        found.shape, found.free = shape_of(op, args, key), _OUTSIDE
        if op == "index":
            found.free = frozenset([found])
        elif inside := [arg.free for arg in args if arg.free]:
            found.free = _OUTSIDE.union(*inside).difference(args[LOOPS.get(op, len(args)) :])
        with _INTERNING:
            found = _NODES.setdefault(identity, found)
    return found


def leaf(kind: str, key: Any) -> Node:
    """An input of a graph, such as leaf("column", ...)."""
    return intern(kind, key=key)


def node(value: Operand) -> Node:
    """A number as a constant; a node as it is."""
    return value if isinstance(value, Node) else intern("constant", key=float(value) + 0.0)


ZERO, ONE, NAN = node(0), node(1), node(np.nan)


def apply(op: str, *operands: Operand) -> Node:
    """The node for an operation, with constants folded and identities removed."""
    args = tuple([node(operand) for operand in operands])
    if op in ARRAY_OPERATIONS:
        return intern(op, args)
    if op in LOGIC:
        args = tuple([truth(arg) for arg in args])
    if all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return node(numeric(op)(*[arg.key for arg in args]))
    simpler = _simplified(op, args)
    return intern(op, args) if simpler is None else simpler


def truth(value: Node) -> Node:
    """Python's `bool` of a value."""
    return value if value.is_truth else apply("not_equal", value, ZERO)


def _simplified(op: str, args: tuple[Node, ...]) -> Node | None:
    first, last = args[0], args[-1]
    match op:
        case "add" | "logical_or" if first is ZERO:
            return last
        case "add" | "subtract" | "logical_or" if last is ZERO:
            return first
        case "subtract" if first is ZERO:
            return -last
        case "multiply" | "logical_and" if first is ZERO or last is ZERO:
            return ZERO
        case "multiply" | "logical_and" if first is ONE:
            return last
        case "multiply" | "logical_and" | "divide" | "power" if last is ONE:
            return first
        case "logical_or" if first is ONE or last is ONE:
            return ONE
        case "logical_and" | "logical_or" if first is last:
            return first
        case "negative" | "logical_not" if first.op == op:
            return first.args[0]
        case "where":
            return _simplified_choice(*args)
    return None


def _simplified_choice(condition: Node, yes: Node, no: Node) -> Node | None:
    if yes is no:
        return yes
    if condition.is_constant:
        return yes if condition.key else no
    if not condition.is_truth:
        return where(truth(condition), yes, no)
    if condition.op == "logical_not":
        return where(condition.args[0], no, yes)
    if yes.op == "where" and yes.args[0] is condition:
        return where(condition, yes.args[1], no)
    if no.op == "where" and no.args[0] is condition:
        return where(condition, yes, no.args[2])
    if yes.op == "where" and yes.args[2] is no:
        return where(condition & yes.args[0], yes.args[1], no)
    if all(arm.is_truth or arm is ZERO or arm is ONE for arm in (yes, no)):
        return (condition & yes) | (~condition & no)
    return None


def where(condition: Operand, yes: Operand, no: Operand) -> Node:
    """`yes` where the condition holds, and `no` elsewhere."""
    return apply("where", condition, yes, no)


def equal(left: Operand, right: Operand) -> Node:
    """The test `left == right`, since `==` compares the nodes themselves."""
    return apply("equal", left, right)


def ordered(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The nodes that `roots` need, each after its arguments, going no further than `known`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        current, is_ready = stack.pop()
        if is_ready:
            order.append(current)
        elif current not in seen and current not in known:
            seen.add(current)
            stack.append((current, True))
            stack.extend([(arg, False) for arg in reversed(current.args)])
    return order


def leaves(roots: Iterable[Node], kind: str | None = None) -> list[Node]:
    """The inputs on which `roots` depend, of one kind or of all."""
    inputs = [each for each in ordered(roots) if not each.args and each.op not in _NO_INPUTS]
    return [each for each in inputs if kind in (None, each.op)]


def reached_from(nodes: Iterable[Node], kinds: Container[str]) -> set[Node]:
    """Those of the `ordered` nodes that are leaves of these kinds, or depend on one."""
    reached: set[Node] = set()
    for each in nodes:
        if each.op in kinds or not reached.isdisjoint(each.args):
            reached.add(each)
    return reached


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The graphs with some nodes replaced, and simplified again."""
    new = dict(replacements)
    for each in ordered(roots, replacements):
        args = tuple([new[arg] for arg in each.args])
        new[each] = each if args == each.args else apply(each.op, *args)
    return [new[root] for root in roots]


def as_records(nodes: Sequence[Node]) -> list[list]:
    """`ordered` nodes in a form for JSON: each one's operation, arguments by place, and key."""
    places = {each: place for place, each in enumerate(nodes)}
    # JSON has no NaN or infinity.
    keys = [repr(each.key) if each.is_constant else each.key for each in nodes]
    return [[x.op, [places[a] for a in x.args], key] for x, key in zip(nodes, keys, strict=True)]


def from_records(records: Iterable[Sequence]) -> list[Node]:
    """The reverse of `as_records`."""
    nodes: list[Node] = []
    for op, args, stored in records:
        key = float(stored) if op == "constant" else stored
        parts = tuple(nodes[arg] for arg in args)
        nodes.append(intern(op, parts, tuple(key) if isinstance(key, list) else key))
    return nodes


@lru_cache(maxsize=256)
def turn_of(repeat: Node) -> tuple[list[Node], list[Node]]:
    """A "repeat" node's `argument` leaves, and as graphs of those its variables' next values."""
    records, roots = json.loads(repeat.args[0].key[0])
    nodes = from_records(records)
    arguments = [leaf("argument", (i, *arg.shape)) for i, arg in enumerate(repeat.args[1:])]
    return arguments, [nodes[root] for root in roots]


def _repeated(repeat: Node, values: list[Any]) -> np.ndarray:
    arguments, following = turn_of(repeat)
    while np.any(goes_on := values[0] > 0):
        new = compute(following, dict(zip(arguments, values, strict=True)))
        values[: len(new)] = [np.where(goes_on, *pair) for pair in zip(new, values, strict=False)]
    return np.stack(np.broadcast_arrays(*values[: len(following)]), axis=-1)


def compute(roots: Sequence[Node], values: dict[Node, Any]) -> list[Any]:
    """Evaluate with NumPy. `values` holds the inputs, and keeps every intermediate result."""

    def number(each: Node) -> Any:
        return np.multiply(values[each], 1.0) if each.is_truth else values[each]

    with np.errstate(all="ignore"):
        for each in ordered(roots, values):
            if each.op in ("constant", "body"):
                values[each] = each.key
            elif each.op == "repeat":
                values[each] = _repeated(each, [number(arg) for arg in each.args[1:]])
            elif each.op in ARRAY_OPERATIONS:
                values[each] = array_value(each, [number(arg) for arg in each.args])
            else:
                # Truth values stay boolean, which is far quicker, until arithmetic needs them.
                tests = len(each.args) if each.op in LOGIC else int(each.op == "where")
                args = [values[a] if i < tests else number(a) for i, a in enumerate(each.args)]
                if each.free:
                    pairs = zip(each.args, args, strict=True)
                    args = [x if arg.free else with_axes(x, MOST_AXES) for arg, x in pairs]
                values[each] = numeric(each.op)(*args)
    return [number(root) for root in roots]
