"""Derivatives of graphs, as further graphs."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace

from dmpy_core.graph.functions import add_up
from dmpy_core.graph.nodes import ONE, ZERO, Node, Operand, apply, equal, node, ordered, where
from dmpy_core.graph.operations import OPERATIONS

_BY_NAME = SimpleNamespace(**{name: partial(apply, name) for name in OPERATIONS})


def _slopes(each: Node) -> Sequence[Operand]:
    """The derivative of a node in each of its arguments; none for a leaf or a step function."""
    rule = OPERATIONS[each.op].slopes if each.args else None
    return rule(_BY_NAME, each, *each.args) if rule else ()


def _scaled(each: Node, slope: Operand, change: Node) -> Node:
    if node(slope) is node(-1):
        return -change
    if each.op in ("sqrt", "power"):
        # The slope is infinite at 0, where states often start and do not yet move.
        return where(equal(change, 0), 0, change * slope)
    return change * slope


def tangents(roots: Sequence[Node], seeds: Mapping[Node, Node]) -> list[Node]:
    """How `roots` change as the inputs change by `seeds` (forward mode).

    A choice picks the tangent of the side taken, so a NaN on the other side never reaches it.
    """
    change = dict(seeds)
    may_be_infinite: set[Node] = set()
    for each in ordered(roots, seeds):
        is_infinite = each.is_constant and math.isinf(each.key)
        if is_infinite or (not each.is_truth and may_be_infinite.intersection(each.args)):
            may_be_infinite.add(each)
        moved = [change[arg] for arg in each.args]
        if all(one is ZERO for one in moved) or not (slopes := _slopes(each)):
            change[each] = ZERO
        elif each.op == "where":
            change[each] = where(each.args[0], moved[1], moved[2])
        elif each.op in ("add", "subtract"):
            change[each] = apply(each.op, *moved)
        else:
            change[each] = add_up(_scaled(each, *pair) for pair in zip(slopes, moved, strict=True))
            if each.op in ("exp", "expit", "softplus") and each in may_be_infinite:
                # An option ruled out with -inf has no weight, however fast -inf changes.
                change[each] = where(equal(slopes[0], 0), 0, change[each])
    return [change[root] for root in roots]


def gradient(objective: Node, inputs: Sequence[Node]) -> list[Node]:
    """The slope in each input (reverse mode), for graphs that are finite on every side."""
    adjoint = {objective: ONE}
    for each in reversed(ordered([objective], set(inputs))):
        weight = adjoint.get(each, ZERO)
        if weight is ZERO or not (slopes := _slopes(each)):
            continue
        if each.op == "where":
            parts = [ZERO, where(each.args[0], weight, 0), where(each.args[0], 0, weight)]
        else:
            parts = [_scaled(each, slope, weight) for slope in slopes]
        for arg, part in zip(each.args, parts, strict=True):
            adjoint[arg] = adjoint.get(arg, ZERO) + part
    return [adjoint.get(one, ZERO) for one in inputs]
