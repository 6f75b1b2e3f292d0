"""Python as researchers write it gives, compiled, what it gives on floats and NumPy arrays."""

import copy
import math
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pytest
from language.plain_python import assert_as_python, bandit
from scipy import special
from scipy.stats import norm

from dmpy_core.language.tracer import calls

RATES = [0.1, 0.2, 0.3, 0.4]
BY_PAIR = {0: 0.5, 1: -1.5}
BY_CUE = {"gain": 1, "loss": 0.5, "gain_big": 0.1, "unused": 9}
TABLE = np.arange(8).reshape(2, 4) / 10
FOUR_OPTIONS, TWELVE_OPTIONS = [], []


def split_error(pe, rate):
    if pe > 0:
        return rate * pe, 1
    return rate * pe / 2, -1


def update_in_place(values, i, target, rate):
    pe = target - values[i]
    if pe > 0:
        values[i] += rate * pe
    return pe


@dataclass
class Rule:
    rate: float

    def step(self, target, value):
        return value + self.rate * max(target - value, -0.2)


@FOUR_OPTIONS.append
def alias_sees_the_update(o, t, choice, q, alpha):
    old = q
    q[choice] += alpha * (o - q[choice])
    out = old[choice]
    return q, out


@FOUR_OPTIONS.append
def copy_does_not(o, t, choice, q, alpha):
    old = q.copy()
    q[choice] += alpha * (o - q[choice])
    out = old[choice] + copy.deepcopy(q)[0]
    return q, out


@FOUR_OPTIONS.append
def slice_is_a_view(o, t, choice, pair, q, alpha):
    half = q[:2]
    half *= alpha
    half[pair] += o
    out = q[::-1][choice]
    return q, out


@FOUR_OPTIONS.append
def reshape_is_a_view(o, t, choice, pair, q, alpha):
    grid = q.reshape(2, 2)
    grid[pair][choice % 2] += alpha * o
    grid.T[pair, 0] *= 0.9
    out = grid[:, pair].sum()
    return q, out


@FOUR_OPTIONS.append
def slice_that_moves(o, t, pair, q, alpha):
    both = q[2 * pair : 2 * pair + 2]
    both += alpha * (o - both)
    out = both.max()
    return q, out


@FOUR_OPTIONS.append
def fancy_index_is_a_copy(o, t, choice, pair, q, alpha):
    some = q[[choice, pair]]
    some += 1
    q[[choice, pair]] += alpha * o
    out = some.sum()
    return q, out


@FOUR_OPTIONS.append
def swap(o, t, choice, pair, q, alpha):
    q[choice], q[pair] = q[pair] + alpha, q[choice] * o
    out = q[-1]
    return q, out


@FOUR_OPTIONS.append
def membership(o, t, choice, pair, q, alpha):
    if choice in (0, 3) and pair not in [1] and t in range(3, 30):
        q[choice] += alpha
    out = np.isin(choice, [1, 2])
    return q, out


@FOUR_OPTIONS.append
def chained_comparisons(o, t, choice, q, alpha):
    out = 0.2 < q[choice] <= 0.6 != o
    q[choice] += alpha * (o - q[choice]) * (1 + out)
    return q, out


@FOUR_OPTIONS.append
def boolean_operators(o, t, choice, pair, x, q, alpha):
    out = (o and x) or (not pair and alpha)
    q[choice] = out
    return q, out


@FOUR_OPTIONS.append
def comprehensions(o, t, choice, q, alpha):
    q = [v + alpha * (o - v) if i == choice else 0.9 * v for i, v in enumerate(q)]
    out = sum(v * v for v in q if v > 0.3) + any(v > 0.6 for v in q)
    return q, out


@FOUR_OPTIONS.append
def generator(o, t, choice, x, q, alpha):
    def steps():
        yield o - q[choice]
        if x > 0:
            yield x

    out = sum(steps())
    q[choice] += alpha * out
    return q, out


@FOUR_OPTIONS.append
def inner_closure(o, t, choice, pair, q, alpha):
    out = 0

    def bump(i):
        nonlocal out
        out += q[i]
        q[i] += alpha * (o - q[i])

    bump(choice)
    bump(pair)
    return q, out


@FOUR_OPTIONS.append
def lambda_and_partial(o, t, choice, q, alpha):
    step = partial(lambda rate, v: v + rate * (o - v), alpha)
    q[choice] = step(q[choice])
    out = reduce(max, map(step, q))
    return q, out


@FOUR_OPTIONS.append
def helper_of_numbers(o, t, choice, q, alpha):
    pe, out = split_error(o - q[choice], alpha)
    q[choice] += pe
    return q, out


@FOUR_OPTIONS.append
def helper_that_changes_its_argument(o, t, choice, q, alpha):
    out = update_in_place(q, choice, o, alpha)
    return q, out


@FOUR_OPTIONS.append
def import_inside(o, t, choice, x, q, alpha):
    import math as m
    from math import tanh

    from numpy import exp

    out = m.log(1 + exp(x)) + tanh(q[0])
    q[choice] += alpha * out
    return q, out


@FOUR_OPTIONS.append
def own_class(o, t, choice, q, alpha):
    out = Rule(alpha).step(o, q[choice])
    q[choice] = out
    return q, out


@FOUR_OPTIONS.append
def lookups(o, t, choice, pair, x, q, alpha):
    out = (
        RATES[choice] * BY_PAIR[pair]
        + TABLE[pair, choice]
        + [alpha, x][pair]
        + BY_PAIR.get(choice, 7)
    )
    q[choice] += alpha * (out - q[choice])
    return q, out


@FOUR_OPTIONS.append
def copy_of_a_constant(o, t, choice, pair, q, alpha):
    rates = copy.deepcopy(RATES)
    rates[choice] = alpha
    q += np.array(rates) * (o - q)
    out = rates[pair]
    return q, out


@FOUR_OPTIONS.append
def matrix_algebra(o, t, pair, x, q, alpha):
    m = q.reshape(2, 2)
    m = m + alpha * (np.outer([o, x], [1, pair]) - m @ m.T / 9)
    out = np.trace(m) + np.dot(m[0], m[1]) + np.diag(m).sum()
    q = m.ravel()
    return q, out


@FOUR_OPTIONS.append
def matrix_inverse(o, t, choice, pair, x, q, alpha):
    m = np.array([[pair, 2 + q[0] ** 2], [1, x * pair / 9]])
    out = np.linalg.inv(m)[0, 1] + np.linalg.solve(m, q[:2])[1]
    q[choice] += alpha * (o - q[choice])
    return q, out


@FOUR_OPTIONS.append
def masks(o, t, choice, x, q, alpha):
    q[np.arange(4) != choice] *= 1 - alpha
    q[choice] += x
    q[q < 0] = 0
    out = q[q > 0.5].sum() + np.count_nonzero(q)
    return q, out


@FOUR_OPTIONS.append
def mask_set_by_index(o, t, choice, q, alpha):
    others = np.ones(4, bool)
    others[choice] = False
    q[others] *= alpha
    chosen = np.zeros_like(q, dtype=bool)
    chosen[choice] = True
    q[chosen] += o
    out = q[~chosen].mean()
    return q, out


@FOUR_OPTIONS.append
def matrix_mask(o, t, pair, x, q, alpha):
    mask = np.full((2, 2), True)
    mask[0, pair] = False
    q.reshape(2, 2)[mask] += alpha * x
    out = mask.sum()
    return q, out


@FOUR_OPTIONS.append
def zeros_and_ones_are_indices(o, t, choice, x, q, alpha):
    q[choice] += alpha * x
    out = q[(q > 0.4) * 1].sum() + q[np.where(q > 0.3, 1, 0)].sum()
    return q, out


@FOUR_OPTIONS.append
def mask_from_a_column(o, t, x, flag, q, alpha):
    q[np.array([flag, flag, True, False])] += alpha * x
    out = flag + flag
    return q, out


@FOUR_OPTIONS.append
def text(o, t, choice, cue, side, q, alpha):
    out = (
        (cue == "gain")
        + 2 * (cue in {"loss", "none"})
        + 4 * cue.startswith("gain")
        + 8 * (cue == side)
        + 16 * ("big" in cue)
    )
    q[choice] += {"gain": alpha, "loss": -alpha, "gain_big": 1}[cue] * BY_CUE[cue]
    return q, out


@FOUR_OPTIONS.append
def matching(o, t, choice, x, q, alpha):
    match choice:
        case 0 | 1:
            out = x
        case 2 if o:
            out = 2
        case _:
            out = -o
    q[choice] += alpha * out
    return q, out


@FOUR_OPTIONS.append
def early_return_and_break(o, t, choice, x, q, alpha):
    out = 0
    for i in range(4):
        if q[i] > 0.7:
            break
        out += 1
    if x > 1:
        return q, out
    q[choice] += alpha * (o - q[choice])
    return q, out


@FOUR_OPTIONS.append
def guarded_raise(o, t, choice, x, q, alpha):
    if choice < 4:
        out = x
    else:
        raise NotImplementedError
    assert o >= 0
    q[choice] += alpha * x
    return q, out


@FOUR_OPTIONS.append
def ranking(o, t, choice, x, q, alpha):
    q[choice] += alpha * x
    out = (
        sorted(q)[1]
        + np.argmax(q)
        + q.argmin()
        + list(q).index(max(q))
        + max(range(4), key=lambda i: q[i])
    )
    return q, out


@FOUR_OPTIONS.append
def summaries(o, t, choice, x, q, alpha):
    q[choice] += alpha * x
    out = (
        q.std()
        + np.var(q, ddof=1)
        + np.median(q)
        + np.cumsum(q)[2]
        + q.max(initial=0.9)
        + np.average(q, weights=RATES)
        + np.linalg.norm(q)
        + np.ptp(q)
    )
    return q, out


@FOUR_OPTIONS.append
def building_arrays(o, t, choice, pair, x, q, alpha):
    trace = np.zeros(4, dtype=float)
    trace[choice] = 1
    q = np.concatenate([q[1:], [o]]) * alpha + np.roll(trace, 1) + np.eye(4)[pair]
    out = np.append(q, x).sum() + np.stack([q, trace]).max(axis=0)[1]
    return q, out


@FOUR_OPTIONS.append
def rounding(o, t, choice, x, q, alpha):
    out = (
        round(3 * x)
        + int(x * 2)
        + math.floor(x)
        + math.ceil(x)
        + x // 0.5
        + x % 0.5
        + divmod(t, 3)[1]
        + round(x, 1)
        + np.sign(x)
    )
    q[choice] += alpha * (o - q[choice])
    return q, out


@FOUR_OPTIONS.append
def special_functions(o, t, x, q, alpha):
    out = (
        norm.cdf(x, 0.2, 2)
        + norm.logpdf(x, scale=alpha)
        + special.expit(x)
        + math.erf(x)
        + math.lgamma(1 + x * x)
        + special.logsumexp(q)
        + math.isclose(o, 1)
        + math.atan2(x, alpha)
    )
    q += special.softmax(q * x) * np.clip(x, -0.5, 0.5)
    return q, out


@FOUR_OPTIONS.append
def bits(o, t, pair, x, flag, q, alpha):
    out = (pair ^ 1) + ((x > 0) & (o == 1)) + ((x > 1) | flag) + (6 & 3)
    q[pair ^ 1] += alpha * x
    return q, out


@FOUR_OPTIONS.append
def nan_on_the_side_not_taken(o, t, choice, x, q, alpha):
    out = math.sqrt(x * alpha) if x > 0 else math.log(-x * alpha)
    q[choice] += alpha * (out - q[choice])
    return q, out


@FOUR_OPTIONS.append
def masks_combined_by_arithmetic(o, t, choice, x, q, alpha):
    q[(q > 0.3) * (np.arange(4) != choice)] += alpha * x
    out = q[(q > 0.6) + (q < 0.2)].sum()
    return q, out


@FOUR_OPTIONS.append
def sets_and_picking(o, t, choice, pair, x, q, alpha):
    out = (choice in {0, 2}) + np.delete(q, choice).mean() + np.take(q, pair) + np.sort(q)[1]
    q[choice] += alpha * np.select([x > 1, x > 0], [1, math.asinh(x)], -0.5)
    np.clip(q, 0, 1, out=q)
    return q, out


@FOUR_OPTIONS.append
def floor_division_at_its_edges(o, t, x, q, alpha):
    out = t // 0.1 + t % 0.1 + (-t / 10) // 0.1 + t // -0.3 + x // alpha + t // 0.25
    return q, out


@TWELVE_OPTIONS.append
def many_ifs(o, t, choice, x, q, alpha):
    out = 0
    for i in range(12):
        if q[i] > x:
            step = alpha * (o - q[i])
            q[i] += step
            out += 1
        elif i == choice:
            q[i] -= alpha
        if q[i] < 0:
            q[i] = 0.1 * i
    return q, out


@TWELVE_OPTIONS.append
def many_expressions(o, t, choice, x, q, alpha):
    q = np.array([v * alpha if v > x else v + (o if v < 0.4 else -0.1) for v in q])
    out = q[choice]
    return q, out


@TWELVE_OPTIONS.append
def many_skipping(o, t, x, q, alpha):
    out = 0
    for i in range(12):
        if q[i] < x or q[i] > 2:
            continue
        q[i] += alpha * (o - q[i])
        out = i
    return q, out


@TWELVE_OPTIONS.append
def many_best_so_far(o, t, x, q, alpha):
    out, old = 0, q[:]
    for i in range(1, 12):
        if old[i] * x > old[out] * x:
            out = i
    q[out] += alpha * (o - q[out])
    return q, out


@TWELVE_OPTIONS.append
def many_helpers(o, t, x, q, alpha):
    out = 0
    for i in range(12):
        out += update_in_place(q, i, x, alpha)
    return q, out


@TWELVE_OPTIONS.append
def many_mask(o, t, choice, x, q, alpha):
    q[choice] += alpha * x
    q[q > 0.8] = 0.2
    out = max(q)
    return q, out


@pytest.mark.parametrize("learning", FOUR_OPTIONS)
def test_construct_means_what_it_does_in_python(learning):
    assert_as_python(learning, [0.1, 0.5, 0.35, 0.62], bandit())


@pytest.mark.parametrize("learning", TWELVE_OPTIONS)
def test_independent_conditions_do_not_multiply_paths(learning, monkeypatch):
    monkeypatch.setattr(calls, "MAX_PATHS", 100)
    assert_as_python(learning, np.linspace(0, 1, 12), bandit(12))
