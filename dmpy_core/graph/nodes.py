"""Graphs of scalar arithmetic, the form in which every model is held and compiled.

Operations carry the names of NumPy's and SciPy's ufuncs. Truth values are 0 and 1. Equal
expressions are one object, so `is` compares graphs and common terms are computed once.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
LOGIC = frozenset({"logical_and", "logical_or", "logical_not"})


class Node:
    """An operation on other nodes, or a leaf: a constant, or an input that `key` names."""

    __slots__ = ("__weakref__", "args", "key", "op")
    op: str
    args: tuple[Node, ...]
    key: Any

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def is_truth(self) -> bool:
        return self.op in COMPARISONS or self.op in LOGIC

    def __repr__(self) -> str:
        return f"<{self.op} {self.key}>" if not self.args else f"<{self.op}>"

    def __bool__(self) -> bool:
        raise TypeError("A node has no truth value; use where().")

    def _binary(self, op: str, left: Any, right: Any) -> Node:
        if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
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
_INTERNING = threading.RLock()


def intern(op: str, args: tuple[Node, ...] = (), key: Any = None) -> Node:
    """The one node with this operation, arguments and key, unsimplified."""
    identity = (op, args, repr(key) if op == "constant" else key)
    found = _NODES.get(identity)
    if found is None:
        found = Node()
        found.op, found.args, found.key = op, args, key
        with _INTERNING:
            found = _NODES.setdefault(identity, found)
    return found


def leaf(kind: str, key: Any) -> Node:
    return intern(kind, key=key)


def node(value: Operand) -> Node:
    return value if isinstance(value, Node) else intern("constant", key=float(value) + 0.0)


ZERO, ONE, NAN = node(0), node(1), node(np.nan)

_BEYOND_NUMPY: dict[str, Callable[..., Any]] = {
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0.0, x),
    "where": lambda condition, yes, no: np.where(condition, yes, no),
    "detach": lambda x: x,
}


@cache
def numeric(op: str) -> Callable[..., Any]:
    """The NumPy or SciPy function that computes an operation."""
    found = _BEYOND_NUMPY.get(op) or getattr(np, op, None)
    if found is None:
        import scipy.special

        found = getattr(scipy.special, op)
    return found


def apply(op: str, *operands: Operand) -> Node:
    """The node for an operation, with constants folded and identities removed."""
    args = tuple([node(operand) for operand in operands])
    if op in LOGIC:
        args = tuple([truth(arg) for arg in args])
    if op != "total" and all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return node(numeric(op)(*[arg.key for arg in args]))
    simpler = _simplified(op, args)
    return intern(op, args) if simpler is None else simpler


def truth(value: Node) -> Node:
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
    return apply("where", condition, yes, no)


def equal(left: Operand, right: Operand) -> Node:
    return apply("equal", left, right)


def ordered(roots: Iterable[Node], known: Mapping[Node, Any] | None = None) -> list[Node]:
    """The nodes that `roots` need, each after its arguments, going no further than `known`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        current, is_ready = stack.pop()
        if is_ready:
            order.append(current)
        elif current not in seen and not (known and current in known):
            seen.add(current)
            stack.append((current, True))
            stack.extend([(arg, False) for arg in reversed(current.args)])
    return order


def leaves(roots: Iterable[Node], kind: str | None = None) -> list[Node]:
    """The inputs on which `roots` depend, of one kind or of all."""
    inputs = [each for each in ordered(roots) if not each.args and not each.is_constant]
    return [each for each in inputs if kind in (None, each.op)]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    new = dict(replacements)
    for each in ordered(roots, replacements):
        args = tuple([new[arg] for arg in each.args])
        new[each] = each if args == each.args else apply(each.op, *args)
    return [new[root] for root in roots]


def compute(roots: Sequence[Node], values: dict[Node, Any]) -> list[Any]:
    """Evaluate with NumPy. `values` holds the inputs, and keeps every intermediate result."""

    def number(each: Node) -> Any:
        return values[each] * 1.0 if each.is_truth else values[each]

    with np.errstate(all="ignore"):
        for each in ordered(roots, values):
            if each.is_constant:
                values[each] = each.key
            else:
                # Truth values stay boolean, which is far quicker, until arithmetic needs them.
                tests = len(each.args) if each.op in LOGIC else each.op == "where"
                args = [values[a] if i < tests else number(a) for i, a in enumerate(each.args)]
                values[each] = numeric(each.op)(*args)
    return [number(root) for root in roots]
