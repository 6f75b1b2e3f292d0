"""Sums a log-likelihood over trials with one logarithm in all, instead of one a trial."""

import math

from dmpy_core.graph.functions import exp, log, softmax_total
from dmpy_core.graph.nodes import NAN, ONE, ZERO, Node, leaf, where
from dmpy_core.language.traced_model import Carry

_STEP = 2.0**256


def summing_carries(log_lik: Node) -> tuple[list[Carry], Node]:
    """Carries that add up `log_lik`, and their total after the last trial."""
    plain, *factors = _split(log_lik)
    running = leaf("carry", ("sum", None))
    carries, total = [], running
    for sign, factor in zip((1, -1), factors, strict=True):
        if factor is ONE:
            continue
        held = leaf("carry", ("product", sign))
        product = held * factor
        # Powers of two move from the product to the sum, so that it stays in range.
        is_far = product < 1 / _STEP if sign > 0 else product > _STEP
        carries.append(Carry(held, ONE, where(is_far, product * _STEP**sign, product)))
        plain = plain + where(is_far, -math.log(_STEP), 0)
        total = total + sign * log(held)
    return [*carries, Carry(running, ZERO, running + plain)], total


def _split(term: Node) -> tuple[Node, Node, Node]:
    """(a, b, c) with term = a + log(b) - log(c), where b <= 1 <= c up to rounding."""
    if term.op == "where":
        condition, yes, no = term.args
        if yes.op == "log" and no is NAN and _bounds_from_above(condition, yes.args[0]):
            is_valid = condition & (yes.args[0] >= 0)
            return where(is_valid, 0, NAN), yes.args[0], ONE
        a, b, c = (where(condition, *pair) for pair in zip(_split(yes), _split(no), strict=True))
        return a, b, c
    if term.op == "add":
        left, right = map(_split, term.args)
        return left[0] + right[0], left[1] * right[1], left[2] * right[2]
    if term.op == "negative" and term.args[0].op == "softplus":
        (x,) = term.args[0].args
        return where(x > 0, -x, 0), ONE, exp(-abs(x)) + 1
    if (total := softmax_total(term)) is not None:
        return term.args[0], ONE, total
    return term, ONE, ONE


def _bounds_from_above(condition: Node, p: Node) -> bool:
    is_bound = condition.op == "less_equal" and condition.args[0] is p
    return is_bound and condition.args[1].is_constant and condition.args[1].key < 1.001
