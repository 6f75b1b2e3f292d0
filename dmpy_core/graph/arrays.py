"""Builds graphs of arrays. `array_operations.py` lists the operations."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dmpy_core.graph.array_operations import LOOPS, decoded, encoded
from dmpy_core.graph.functions import all_of, blend
from dmpy_core.graph.nodes import (
    ONE,
    Node,
    Operand,
    apply,
    compute,
    equal,
    intern,
    leaf,
    leaves,
    node,
    ordered,
    where,
)
from dmpy_core.graph.operations import OPERATIONS

# An array is not stored if each element takes no more quick instructions than this to make again.
_CHEAP = 8


def indices(shape: Sequence[int]) -> list[Node]:
    """The counters of the loops over a shape."""
    return [leaf("index", (axis, length)) for axis, length in enumerate(shape)]


def carried(name: str, shape: Sequence[int]) -> Node:
    """The leaf of an array that is passed from trial to trial."""
    return leaf("carry", ("array", name, *shape))


def tabulated(body: Operand, shape: Sequence[int]) -> Node:
    """The array of a graph of `indices(shape)`; with no shape, the graph itself."""
    body, own = node(body), indices(shape)
    if body.op == "element" and body.args[0].shape == tuple(shape) and list(body.args[1:]) == own:
        return body.args[0]
    return intern("array", (body, *own)) if shape else body


def constant(values: np.ndarray) -> Node:
    """An array of plain numbers. One that is uniform or the identity needs no memory."""
    if (values == values.flat[0]).all():
        return tabulated(float(values.flat[0]), values.shape)
    if values.ndim == 2 and np.array_equal(values, np.eye(*values.shape)):
        return tabulated(equal(*indices(values.shape)), values.shape)
    return leaf("numbers", encoded(values))


def stacked(parts: Any) -> Node:
    """The array of nested lists or an array of nodes, which may themselves be arrays."""
    if isinstance(parts, Node):
        return parts
    rows = [stacked(part) for part in parts]
    if len(set(rows)) == 1 and not rows[0].shape:
        return tabulated(rows[0], [len(rows)])
    if len(set(rows)) == 1 and rows[0].op == "array" and not rows[0].args[0].free:
        return tabulated(rows[0].args[0], [len(rows), *rows[0].shape])
    return folded(intern("stack", tuple(rows)))


def folded(root: Node) -> Node:
    """A graph that has no inputs, as a constant; any other as it is."""
    if leaves([root]):
        return root
    (value,) = compute([root], {})
    return constant(value) if root.shape else node(value)


def element(array: Node, positions: Sequence[Operand], is_reread: bool = False) -> Node:
    """One element, at positions that are in range. One number stands for an array filled with it.

    If the element `is_reread` many times, as in a matrix product, it is never computed again.
    """
    at = [node(position) for position in positions]
    if not array.shape:
        return array
    changes = []
    # A read looks past each change, so that none need be made until the trial ends. But a loop
    # over the whole array would repeat that for every element.
    while array.op == "put" and not at[0].free:
        base, value, condition, *lead = array.args
        is_hit = condition & all_of(
            ONE if a is b else equal(a, b) for a, b in zip(lead, at, strict=False)
        )
        changes.append((is_hit, value, len(lead)))
        array = base
        if is_hit is ONE:
            break
    found = _read(array, at, is_reread)
    for is_hit, value, count in reversed(changes):
        found = where(is_hit, element(value, at[count:], is_reread), found)
    return found


def elements(array: Node) -> np.ndarray:
    """A node for each element, read from the array once that has been made."""
    reads = [apply("element", array, *position) for position in np.ndindex(array.shape)]
    return np.array(reads, dtype=object).reshape(array.shape)


def _read(array: Node, at: list[Node], is_reread: bool) -> Node:
    if array.op == "numbers" and all(position.is_constant for position in at):
        return node(decoded(array.key)[tuple(int(position.key) for position in at)])
    if array.op == "stack" and at[0].is_constant:
        return element(array.args[int(at[0].key)], at[1:], is_reread)
    if array.op == "array":
        body, *own = array.args
        inside = inside_loop(body)
        is_once = not any(position.free for position in at)
        if not any(each.op in LOOPS for each in inside) and (
            is_once or _is_cheap(inside, is_reread)
        ):
            new = dict(zip(own, at, strict=True))
            for each in inside:
                args = [new.get(arg, arg) for arg in each.args]
                is_read = each.op == "element"
                new[each] = (
                    element(args[0], args[1:], is_reread) if is_read else apply(each.op, *args)
                )
            return new.get(body, body)
    return intern("element", (array, *at))


def inside_loop(body: Node) -> list[Node]:
    """The operations inside a loop, each after its arguments."""
    return [each for each in ordered([body], _Outside()) if each.args]


class _Outside:
    """Holds the nodes that depend on no index."""

    def __contains__(self, each: Any) -> bool:
        return not each.free


def _is_cheap(inside: list[Node], is_reread: bool) -> bool:
    arithmetic = [each.op for each in inside if each.op != "element"]
    is_quick = (
        op == "where" or OPERATIONS[op].instruction not in ("", "fdiv") for op in arithmetic
    )
    return len(arithmetic) <= (0 if is_reread else _CHEAP) and all(is_quick)


def put(array: Node, value: Node, positions: Sequence[Operand], condition: Node = ONE) -> Node:
    """With the element, or the row, at these first positions replaced."""
    if not positions:
        return merged(condition, value, array)
    if value.shape and value.op in ("carry", "reset"):
        # A copy, since carried arrays change in place.
        own = indices(value.shape)
        value = intern("array", (element(value, own), *own))
    return intern("put", (array, value, condition, *map(node, positions)))


def loop(op: str, terms: Sequence[Operand], over: Sequence[Node]) -> Node:
    """The "dot" of two terms, or the "largest" of one, over some indices."""
    return intern(op, (*map(node, terms), *over))


def reset(condition: Node, start: Node, array: Node) -> Node:
    """`start` where the condition holds, and else a carried number or array."""
    return (
        intern("reset", (condition, start, array))
        if array.shape
        else where(condition, start, array)
    )


def changes_of(array: Node) -> tuple[Node, list[Node]]:
    """The array that a chain of `put` began with, and the chain in order."""
    chain = []
    while array.op == "put":
        chain.append(array)
        array = array.args[0]
    return array, chain[::-1]


def merged(condition: Node, yes: Node, no: Node) -> Node:
    """`where` of two arrays of one shape. Changes to a few elements stay changes to a few."""
    if condition.is_constant or yes is no:
        return no if condition.is_constant and not condition.key else yes
    if not yes.shape:
        return blend(condition, yes, no)
    (first, by_yes), (second, by_no) = changes_of(yes), changes_of(no)
    result, own = first, indices(yes.shape)
    if first is not second:
        result = tabulated(where(condition, *(_body(x, own) for x in (first, second))), yes.shape)
    while by_yes and by_no and by_yes[0].args[2:] == by_no[0].args[2:]:
        (_, a, applies, *at), b = by_yes.pop(0).args, by_no.pop(0).args[1]
        result = put(result, merged(condition, a, b), at, applies)
    for side, chain in ((condition, by_yes), (~condition, by_no)):
        for _, value, applies, *at in (each.args for each in chain):
            result = put(result, value, at, side & applies)
    return result


def _body(array: Node, own: list[Node]) -> Node:
    return array.args[0] if array.op == "array" else element(array, own)


def operation_count(roots: Iterable[Node]) -> int:
    """The operations that computing the graphs takes, with every turn of a loop."""
    counted = (each for each in ordered(roots) if each.op != "negative")  # which costs nothing
    return sum(math.prod(index.key[1] for index in each.free) for each in counted)


def as_rows(roots: Sequence[Node], values: dict[Node, Any], count: int) -> np.ndarray:
    """`compute` for inputs of `count` values each, as (elements of all the roots, count)."""
    found = zip(roots, compute(roots, values), strict=True)
    rows = [np.broadcast_to(x, (count, *root.shape)).reshape(count, -1).T for root, x in found]
    return np.concatenate([np.empty((0, count)), *rows])
