"""Rewrites a trial so that it, and its gradient, take fewer operations."""

import math
from collections.abc import Sequence
from functools import cache

from dmpy_core.graph import arrays
from dmpy_core.graph.functions import add_up
from dmpy_core.graph.nodes import Node, apply, ordered, reached_from, substitute, where
from dmpy_core.graph.operations import OPERATIONS

# Each condition that is tried takes a pass over the graph. This is the most nodes in all passes.
_EFFORT = 100_000
_DEEPEST = 200  # well within Python's limit on recursion
_MOST_TERMS = 256


def shortened(roots: Sequence[Node]) -> list[Node]:
    """Graphs with the same values, but for the rounding of sums over arrays."""
    roots = _with_short_sums_written_out(roots)
    nodes = ordered(roots)
    # Inner choices come first, and may give an outer one like sides.
    conditions = dict.fromkeys(each.args[0] for each in nodes if each.op == "where")
    tries = _EFFORT // len(nodes)
    for condition in conditions:
        choices = [x for x in nodes if x.args[:1] == (condition,) and _has_like_sides(x)]
        if choices and (tries := tries - 1) >= 0:
            new = substitute(roots, _moved_inward(choices, _changing(nodes)))
            if _cost(ordered(new)) < _cost(nodes):
                roots, nodes = new, ordered(new)
    return roots


def _with_short_sums_written_out(roots: Sequence[Node]) -> list[Node]:
    """Of a vector of parameters, say. As a loop, it would run once more for each one's slope."""
    sums = {}
    for each in ordered(roots):
        if each.op == "dot" and not each.free and len(each.args) == 3:
            left, right, index = each.args
            inside = arrays.inside_loop(left * right)
            is_of_stack = any(x.op == "element" and x.args[0].op == "stack" for x in inside)
            if is_of_stack and (length := index.key[1]) <= _MOST_TERMS:
                terms = apply("array", left * right, index)
                sums[each] = add_up(arrays.element(terms, [i]) for i in range(length))
    return substitute(roots, sums)


def _has_like_sides(each: Node) -> bool:
    # A condition that differs from element to element cannot move inside a sum over them.
    return each.op == "where" and not each.args[0].free and _are_alike(*each.args[1:])


def _are_alike(yes: Node, no: Node) -> bool:
    """Whether one operation could serve both, given a choice of each argument."""
    if yes.op != no.op or len(yes.args) != len(no.args) or yes.free != no.free:
        return False
    different = [pair for pair in zip(yes.args, no.args, strict=True) if pair[0] is not pair[1]]
    if yes.op == "element":
        return not any(each.shape or each.free for pair in different for each in pair)
    if yes.op == "dot":
        return yes.args[2:] == no.args[2:]
    return yes.op in OPERATIONS and yes.op != "position"


def _moved_inward(choices: Sequence[Node], changing: set[Node]) -> dict[Node, Node]:
    """Choices on one condition, each moved as far towards the inputs as its sides are alike.

    The sides of an `if` often do the same to different cells, which is then done once.
    """

    @cache
    def either(yes: Node, no: Node, depth: int) -> Node:
        if yes is no or not depth or changing.isdisjoint((yes, no)) or not _are_alike(yes, no):
            return where(choices[0].args[0], yes, no)
        pairs = zip(yes.args, no.args, strict=True)
        return apply(yes.op, *(either(*pair, depth - 1) for pair in pairs))

    return {each: either(*each.args[1:], _DEEPEST) for each in choices}


def _changing(nodes: Sequence[Node]) -> set[Node]:
    return reached_from(nodes, ("column", "carry"))


def _cost(nodes: Sequence[Node]) -> int:
    """The operations on each trial. What the data alone, or the parameters, decide is free."""
    counted = _changing(nodes) & reached_from(nodes, ("lane", "carry", "index"))
    return sum(math.prod(index.key[1] for index in each.free) for each in counted)
