"""Derivatives of graphs, as further graphs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace

import numpy as np

from dmpy_core.graph import arrays
from dmpy_core.graph.array_operations import ARRAY_OPERATIONS, decoded
from dmpy_core.graph.functions import add_up, any_of
from dmpy_core.graph.loops import repeated
from dmpy_core.graph.nodes import (
    ONE,
    ZERO,
    Node,
    Operand,
    apply,
    equal,
    leaf,
    node,
    ordered,
    substitute,
    turn_of,
    where,
)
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


def holds_infinity(each: Node) -> bool:
    """Whether it is a constant, or a constant array, that is infinite anywhere."""
    if each.op == "numbers":
        return bool(np.isinf(decoded(each.key)).any())
    return each.is_constant and math.isinf(each.key)


def tangents(roots: Sequence[Node], seeds: Mapping[Node, Node]) -> list[Node]:
    """How `roots` change as the inputs change by `seeds` (forward mode).

    A choice picks the tangent of the side taken, so a NaN on the other side never reaches it.
    """
    change = dict(seeds)
    may_be_infinite: set[Node] = set()
    for each in ordered(roots, seeds):
        if holds_infinity(each) or (not each.is_truth and may_be_infinite.intersection(each.args)):
            may_be_infinite.add(each)
        moved = [change[arg] for arg in each.args]
        if all(one is ZERO for one in moved):
            change[each] = ZERO
        elif each.op == "repeat":
            change[each] = _loop_tangent(each, moved[1:])
        elif each.op in ARRAY_OPERATIONS:
            change[each] = _array_tangent(each, moved)
        elif not (slopes := _slopes(each)):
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


def _array_tangent(each: Node, moved: list[Node]) -> Node:
    """ZERO stands for an array of zeros too."""
    args = each.args

    def whole(i: int) -> Node:
        return arrays.tabulated(ZERO, args[i].shape) if moved[i] is ZERO else moved[i]

    match each.op:
        case "element" if args[0].op == "repeat":
            return arrays.element(moved[0], args[1:])
        case "array" | "element":
            return ZERO if moved[0] is ZERO else apply(each.op, moved[0], *args[1:])
        case "stack":
            return apply("stack", *map(whole, range(len(args))))
        case "put":
            return apply("put", whole(0), whole(1), *args[2:])
        case "reset":
            return apply("reset", args[0], moved[1], moved[2])
        case "dot":
            pairs = [(moved[0], args[1]), (args[0], moved[1])]
            return add_up(arrays.loop("dot", x, args[2:]) for x in pairs if ZERO not in x)
    # The largest element's change; at a tie, the mean of those that tie.
    is_largest = equal(args[0], each)
    total = arrays.loop("dot", [where(is_largest, moved[0], 0), ONE], args[1:])
    return total / arrays.loop("dot", [is_largest, ONE], args[1:])


def _loop_tangent(repeat: Node, moved: list[Node]) -> Node:
    """From a loop that also has the change of each variable which can move."""
    arguments, following = turn_of(repeat)
    count, partners = len(following), [leaf("change", each.key) for each in arguments]
    seeds = {
        x: new for x, new, by in zip(arguments, partners, moved, strict=True) if by is not ZERO
    }
    while True:
        changes = tangents(following, seeds)
        reached = {arguments[i]: partners[i] for i, x in enumerate(changes) if x is not ZERO}
        if reached.keys() <= seeds.keys():
            break
        seeds |= reached
    moving = [i for i in range(count) if arguments[i] in seeds]
    variables = [*arguments[:count], *(partners[i] for i in moving)]
    last = repeated(variables, variables, [*following, *(changes[i] for i in moving)])
    by_variable = dict(zip(moving, last[count:], strict=True))
    slopes = apply("stack", *(by_variable.get(i, ZERO) for i in range(count)))
    given = dict(zip([*arguments, *partners], [*repeat.args[1:], *moved], strict=True))
    return substitute([slopes], given)[0]


def adjoints(objective: Node, inputs: Iterable[Node]) -> dict[Node, tuple[Node, Node]]:
    """For each input that moves `objective`: where it does, and the slope there (reverse mode).

    Elsewhere the slope may be NaN, as on the side of a choice that is not taken.
    """
    flows, inputs = {objective: {ONE: ONE}}, set(inputs)  # slopes, by where each applies

    def gathered(each: Node) -> tuple[Node, Node]:
        if len(flows[each]) == 1:
            return next(iter(flows[each].items()))
        return any_of(flows[each]), add_up(where(x, slope, 0) for x, slope in flows[each].items())

    for each in reversed(ordered([objective], inputs)):
        if each not in flows or not (slopes := _slopes(each)):
            continue
        applies, weight = gathered(each)
        if each.op == "where":
            condition, yes, no = each.args
            parts = [(yes, applies & condition, weight), (no, applies & ~condition, weight)]
        else:
            pairs = zip(each.args, slopes, strict=True)
            parts = [(arg, applies, _scaled(each, slope, weight)) for arg, slope in pairs]
        for arg, condition, part in parts:
            own = flows.setdefault(arg, {})
            own[condition] = own.get(condition, ZERO) + part
    return {each: gathered(each) for each in flows if each in inputs}


def gradient(objective: Node, inputs: Sequence[Node]) -> list[Node]:
    """The slope in each input."""
    found = adjoints(objective, inputs)
    return [where(*found[each], 0) if each in found else ZERO for each in inputs]
