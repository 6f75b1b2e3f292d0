"""Derivatives of graphs, as further graphs."""

import math
from collections.abc import Callable, Mapping, Sequence

from dmpy_core.graph.functions import add_up, exp, expit, log, sign, sqrt
from dmpy_core.graph.nodes import (
    COMPARISONS,
    LOGIC,
    ONE,
    ZERO,
    Node,
    Operand,
    apply,
    equal,
    node,
    ordered,
    where,
)

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_FLAT = COMPARISONS | LOGIC | {"floor", "ceil", "rint", "trunc", "detach"}


def _power_slopes(y: Node, base: Node, exponent: Node) -> tuple[Node, Node]:
    at_zero = where(exponent > 1, 0, where(equal(exponent, 1), 1, math.inf))
    return (
        where(equal(base, 0), at_zero, exponent * y / base),
        where(equal(base, 0), 0, y * log(base)),
    )


# Each gives the slope of the result `y` in each argument.
_SLOPES: dict[str, Callable[..., Sequence[Operand]]] = {
    "add": lambda y, a, b: (1, 1),
    "subtract": lambda y, a, b: (1, -1),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (1 / b, -y * (1 / b)),
    "negative": lambda y, x: (-1,),
    "absolute": lambda y, x: (sign(x),),
    "power": _power_slopes,
    "exp": lambda y, x: (y,),
    "expm1": lambda y, x: (y + 1,),
    "log": lambda y, x: (1 / x,),
    "log1p": lambda y, x: (1 / (1 + x),),
    "sqrt": lambda y, x: (0.5 / y,),
    "expit": lambda y, x: (y * (1 - y),),
    "softplus": lambda y, x: (expit(x),),
    "tanh": lambda y, x: (1 - y * y,),
    "sin": lambda y, x: (apply("cos", x),),
    "cos": lambda y, x: (-apply("sin", x),),
    "tan": lambda y, x: (1 + y * y,),
    "arcsin": lambda y, x: (1 / sqrt(1 - x * x),),
    "arccos": lambda y, x: (-1 / sqrt(1 - x * x),),
    "arctan": lambda y, x: (1 / (1 + x * x),),
    "arctan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "erf": lambda y, x: (_ERF_SLOPE * exp(-x * x),),
    "erfc": lambda y, x: (-_ERF_SLOPE * exp(-x * x),),
    "erfcx": lambda y, x: (2 * x * y - _ERF_SLOPE,),
    "erfinv": lambda y, x: (exp(y * y) / _ERF_SLOPE,),
    "i0": lambda y, x: (apply("i1", x),),
    "i1": lambda y, x: (where(equal(x, 0), 0.5, apply("i0", x) - y / x),),
}
PRIMITIVES = frozenset(_SLOPES) | _FLAT | {"where"}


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
        if each.op in _FLAT or all(one is ZERO for one in moved):
            change[each] = ZERO
        elif each.op == "where":
            change[each] = where(each.args[0], moved[1], moved[2])
        elif each.op in ("add", "subtract"):
            change[each] = apply(each.op, *moved)
        else:
            slopes = _SLOPES[each.op](each, *each.args)
            change[each] = add_up(_scaled(each, *pair) for pair in zip(slopes, moved, strict=True))
            if each.op in ("exp", "expit", "softplus") and each in may_be_infinite:
                # An option ruled out with -inf has no weight, however fast -inf changes.
                change[each] = where(equal(slopes[0], 0), 0, change[each])
    return [change[root] for root in roots]


def gradient(objective: Node, inputs: Sequence[Node]) -> list[Node]:
    """The slope in each input (reverse mode), for graphs that are finite on every side."""
    pull = {objective: ONE}
    for each in reversed(ordered([objective], dict.fromkeys(inputs))):
        weight = pull.get(each, ZERO)
        if weight is ZERO or not each.args or each.op in _FLAT:
            continue
        if each.op == "where":
            parts = [ZERO, where(each.args[0], weight, 0), where(each.args[0], 0, weight)]
        else:
            parts = [_scaled(each, slope, weight) for slope in _SLOPES[each.op](each, *each.args)]
        for arg, part in zip(each.args, parts, strict=True):
            pull[arg] = pull.get(arg, ZERO) + part
    return [pull.get(one, ZERO) for one in inputs]
