"""Functions built from the graph's operations, in forms that neither overflow nor round away."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

from dmpy_core.graph.nodes import (
    NAN,
    ONE,
    ZERO,
    Node,
    Operand,
    apply,
    equal,
    node,
    ordered,
    substitute,
    where,
)
from dmpy_core.graph.operations import OPERATIONS
from dmpy_core.graph.probit import as_sigmoid

exp, log, log1p = partial(apply, "exp"), partial(apply, "log"), partial(apply, "log1p")
sqrt, floor = partial(apply, "sqrt"), partial(apply, "floor")
expit, softplus = partial(apply, "expit"), partial(apply, "softplus")
HALF_LOG_TAU = 0.5 * math.log(math.tau)


def add_up(terms: Iterable[Operand]) -> Node:
    """The sum, from left to right; 0 of no terms."""
    return reduce(Node.__add__, terms, ZERO)


def all_of(conditions: Iterable[Node]) -> Node:
    """Whether every condition holds."""
    return reduce(Node.__and__, conditions, ONE)


def any_of(conditions: Iterable[Node]) -> Node:
    """Whether a condition holds."""
    return reduce(Node.__or__, conditions, ZERO)


def is_present(x: Node) -> Node:
    """Whether x is not NaN, which marks a missing value."""
    return equal(x, x)


def is_finite(x: Node) -> Node:
    """Whether x is neither NaN nor infinite."""
    return abs(x) < math.inf


def maximum(a: Node, b: Operand) -> Node:
    """The larger value, or NaN if either is."""
    return where((a < b) | ~is_present(node(b)), b, a)


def minimum(a: Node, b: Operand) -> Node:
    """The smaller value, or NaN if either is."""
    return where((a > b) | ~is_present(node(b)), b, a)


def sign(x: Node) -> Node:
    """-1, 0 or 1; NaN stays NaN."""
    return where(x > 0, 1, where(x < 0, -1, x))


def logsumexp(terms: Sequence[Node]) -> Node:
    """log(sum(exp(terms))), without overflow."""
    if len(terms) == 1:
        return terms[0]
    largest, total = _shifted_sum(terms)
    return largest + log(total)


def _shifted_sum(terms: Sequence[Node]) -> tuple[Node, Node]:
    largest = apply("detach", reduce(lambda a, b: where(a < b, b, a), terms))
    return largest, add_up(exp(term - largest) for term in terms)


def _is_shifted_sum(total: Node) -> bool:
    """Whether it is a softmax's denominator after the shift, and so at least 1."""
    term = total.args[-1] if total.op == "add" else total
    shift = term.args[0] if term.op == "exp" else term
    return term.op == "exp" and bool(shift.args) and shift.args[-1].op == "detach"


def share(own: Node, terms: Sequence[Node]) -> Node:
    """exp(own) as a share of the sum of exp(terms), of which it is one: a softmax."""
    if len(terms) == 2:
        return expit(own - terms[terms[0] is own])
    # In this order, large terms that are nearly equal lose no digits.
    largest, total = _shifted_sum(terms)
    return exp(own - largest) / total


def gammaln(x: Node) -> Node:
    """Stirling's series at x + 10, brought back by the recurrence; defined for positive x."""
    shifted = x + 10
    inverse_square = 1 / (shifted * shifted)
    series = ZERO
    for coefficient in (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = series * inverse_square + coefficient
    rising = reduce(Node.__mul__, [x + step for step in range(10)])
    stirling = (shifted - 0.5) * log(shifted) - shifted + HALF_LOG_TAU + series / shifted
    return where(x > 0, stirling - log(rising), where(equal(x, 0), math.inf, NAN))


def log_ndtr(z: Node) -> Node:
    """The log of the normal distribution function, with a series where that underflows."""
    # Not abs(z), whose slope at 0 is taken as 0.
    tail = 0.5 * apply("erfc", where(z > 0, z, -z) / math.sqrt(2))
    inverse_square, series = 1 / (z * z), ZERO
    for coefficient in (-945, 105, -15, 3, -1, 1):
        series = series * inverse_square + coefficient
    is_far = z < -30
    lower = log(where(is_far, series / -z, tail)) - where(is_far, z * z / 2 + HALF_LOG_TAU, 0)
    return where(z > 0, log1p(-tail), lower)


def round_decimal(x: Node, decimals: int) -> Node:
    """Python's round, in which 0.15 is a little under 0.15, though 0.15 * 10 is 1.5."""
    scale = node(10.0**decimals)
    scaled = x * scale
    lost = _lost_in_product(x, scale)
    is_false_tie = equal(scaled - floor(scaled), 0.5) & ~equal(lost, 0)
    return where(is_false_tie, floor(scaled) + (lost > 0), apply("rint", scaled)) / scale


def power(base: Node, exponent: Node) -> Node:
    """Small whole powers become products, which are quicker and exact."""
    if exponent.is_constant and exponent.key in (-2, -1, 0, 2, 3, 4):
        product = reduce(Node.__mul__, [base] * abs(int(exponent.key)), ONE)
        return product if exponent.key >= 0 else 1 / product
    if exponent.is_constant and exponent.key == 0.5:
        return sqrt(base)
    if base is node(math.e):
        return exp(exponent)
    return apply("power", base, exponent)


def floor_divide(a: Node, b: Node) -> Node:
    """Python's, in which 1 // 0.1 is 9: the quotient may have been rounded up to a whole number."""
    whole = floor(a / b)
    if b.is_constant and b.key.is_integer():
        return whole
    return whole - ((a - whole * b - _lost_in_product(whole, b)) * b < 0)


def _lost_in_product(a: Node, b: Node) -> Node:
    (high, low), (b_high, b_low) = _halves(a), _halves(b)
    return high * b_high - a * b + high * b_low + low * b_high + low * b_low


def _halves(x: Node) -> tuple[Node, Node]:
    """Dekker's split into two parts whose products are exact."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def divide(top: Node, bottom: Node) -> Node:
    """A quotient. A softmax or logistic written out with `exp` becomes its stable form."""
    exponents = [_exponent(term) for term in _terms(bottom)]
    known = [exponent for exponent in exponents if exponent is not None]
    if len(known) < 2 or len(known) < len(exponents):
        return top / bottom

    def stable(part: Node) -> Node | None:
        own = _exponent(part)
        if own is not None and own in known:
            return share(own, known)
        if part.op == "where":
            yes, no = stable(part.args[1]), stable(part.args[2])
            return None if yes is None or no is None else blend(part.args[0], yes, no)
        if part.op == "multiply":
            for factor, other in (part.args, part.args[::-1]):
                if (found := stable(factor)) is not None:
                    return other * found
        return None

    if (found := stable(top)) is not None:
        return found
    return top * share(ZERO, known) if ZERO in known else top / bottom


def _terms(total: Node, most: int = 2000) -> list[Node]:
    terms: list[Node] = []
    stack = [total]
    while stack and len(terms) < most:
        current = stack.pop()
        if current.op == "add":
            stack.extend(reversed(current.args))
        else:
            terms.append(current)
    return [total] if stack else terms


def _exponent(term: Node) -> Node | None:
    if term.op == "exp":
        return term.args[0]
    return log(term) if term.is_constant and term.key > 0 else None


def blend(condition: Node, yes: Node, no: Node) -> Node:
    """`where`, moved inside whatever the two sides have in common, which is then computed once."""
    if yes.op == no.op and yes.op in OPERATIONS and yes.op != "position":
        different = [
            i for i, (a, b) in enumerate(zip(yes.args, no.args, strict=True)) if a is not b
        ]
        if len(different) == 1:
            args, (i,) = list(yes.args), different
            args[i] = blend(condition, yes.args[i], no.args[i])
            return apply(yes.op, *args)
    if yes.op == "add" and no in yes.args:
        return no + where(condition, yes.args[yes.args[0] is no], 0)
    return where(condition, yes, no)


def take(
    elements: Sequence[Node], index: Node, choose: Callable[[Node, Node, Node], Node] = where
) -> Node:
    """elements[index], for an index that is in range."""
    # Elements that differ only in which position they test for are one function of the index.
    general = {_as_function_of(element, k, index) for k, element in enumerate(elements)}
    if len(general) == 1:
        return general.pop()
    result = elements[-1]
    for k in reversed(range(len(elements) - 1)):
        result = choose(equal(index, k), elements[k], result)
    return result


def _as_function_of(element: Node, position: int, index: Node) -> Node:
    if element.op != "where" or element.args[0].op != "equal":
        return element
    tests = [
        each for each in ordered([element]) if each.op == "equal" and each.args[1] is node(position)
    ]
    return substitute([element], {test: equal(test.args[0], index) for test in tests})[0]


def complement(p: Node) -> Node:
    """1 - p, without the rounding that turns a very likely event's opposite into 0."""
    if p.op == "expit":
        return expit(-p.args[0])
    if p.op == "subtract" and p.args[0] is ONE:
        return p.args[1]
    if p.op == "where":
        return where(p.args[0], complement(p.args[1]), complement(p.args[2]))
    return 1 - p


def log_probability(p: Node) -> Node:
    """log(p), exact where p underflows, and NaN where p is no probability."""
    possible, positive = _without_zeros(p)
    result = _log_positive(positive)
    is_logistic = result.op == "negative" and result.args[0].op == "softplus"
    is_sure = is_logistic or softmax_total(result) is not None
    checked = result if is_sure else where(_is_at_most_one(result), result, NAN)
    return where(possible, checked, -math.inf)


def softmax_total(log_p: Node) -> Node | None:
    """The denominator, if this is the log of a softmax; else None."""
    is_quotient = log_p.op == "subtract" and log_p.args[1].op == "log"
    return log_p.args[1].args[0] if is_quotient and _is_shifted_sum(log_p.args[1].args[0]) else None


def _is_at_most_one(log_p: Node) -> Node:
    return log_p.args[0] <= 1 + 1e-9 if log_p.op == "log" else log_p <= 1e-9


def _without_zeros(p: Node) -> tuple[Node, Node]:
    if p.op != "where":
        return (ZERO if p is ZERO else ONE), p
    condition = p.args[0]
    (yes_possible, yes), (no_possible, no) = map(_without_zeros, p.args[1:])
    positive = no if yes is ZERO else yes if no is ZERO else where(condition, yes, no)
    return where(condition, yes_possible, no_possible), positive


def _log_positive(p: Node) -> Node:
    if (sigmoid := as_sigmoid(p)) is not None:
        return log_ndtr(sigmoid.z) if sigmoid.curve == "ndtr" else -softplus(-sigmoid.z)
    if p.op == "subtract" and p.args[0] is ONE and p.args[1].op in ("expit", "where"):
        p = complement(p.args[1])
    if p.op == "where":
        return blend(p.args[0], _log_positive(p.args[1]), _log_positive(p.args[2]))
    if p.op == "expit":
        return -softplus(-p.args[0])
    if p.op == "divide" and p.args[0].op == "exp" and _is_shifted_sum(p.args[1]):
        return p.args[0].args[0] - log(p.args[1])
    return p.args[0] if p.op == "exp" else log(p)


COMPOSITES: dict[str, Callable[..., Node]] = {
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "bitwise_and": Node.__and__,
    "bitwise_or": Node.__or__,
    "invert": Node.__invert__,
    "logical_xor": lambda a, b: (a | b) & ~(a & b),
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "divide": divide,
    "power": power,
    "float_power": power,
    "floor_divide": floor_divide,
    "remainder": lambda a, b: a - b * floor_divide(a, b),
    "maximum": maximum,
    "minimum": minimum,
    "fmax": lambda a, b: where((a < b) | ~is_present(a), b, a),
    "fmin": lambda a, b: where((a > b) | ~is_present(a), b, a),
    "sign": sign,
    "copysign": lambda a, b: where(b < 0, -abs(a), abs(a)),
    "heaviside": lambda x, at_zero: where(equal(x, 0), at_zero, maximum(sign(x), 0)),
    "isnan": lambda x: ~is_present(x),
    "isinf": lambda x: equal(abs(x), math.inf),
    "isfinite": is_finite,
    "exp2": lambda x: exp(x * math.log(2)),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "logaddexp": lambda a, b: where(is_finite(a + b), logsumexp([a, b]), maximum(a, b)),
    "hypot": lambda a, b: sqrt(a * a + b * b),
    "sinh": lambda x: (apply("expm1", x) - apply("expm1", -x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "arcsinh": lambda x: where(x < 0, -log(sqrt(x * x + 1) - x), log(sqrt(x * x + 1) + x)),
    "arctanh": lambda x: (log1p(x) - log1p(-x)) / 2,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "logit": lambda p: log(p / (1 - p)),
    "log_expit": lambda x: -softplus(-x),
    "xlogy": lambda x, y: where(equal(x, 0), 0, x * log(y)),
    "ndtr": lambda x: 0.5 * apply("erfc", -x / math.sqrt(2)),
    "log_ndtr": log_ndtr,
    "ndtri": lambda p: math.sqrt(2) * apply("erfinv", 2 * p - 1),
    "gammaln": gammaln,
    "gamma": lambda x: exp(gammaln(x)),
    "betaln": lambda a, b: gammaln(a) + gammaln(b) - gammaln(a + b),
}
