"""What differs from plain Python only on some trials is made right, or refused."""

import contextlib
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from language.plain_python import assert_as_python, bandit, model_of
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.optimize import minimize_scalar
from scipy.stats import norm

import dmpy_core as dm

START = [0.5] * 3
RATES = {"gain_0": 0.1}
PHI, WIDE = norm.cdf, norm(0, 2)


@pytest.fixture(scope="module")
def data():
    """The test phase is one late row of a subject in the middle."""
    table = bandit(3, trials=30, subjects=20).assign(phase="train", p=0.5)
    table.loc[325, ["phase", "choice", "p"]] = "test", 1, 0.15
    return table


def mask_set_to_0(o, t, choice, q, alpha, phase):
    others = np.ones(3, dtype=bool)
    others[choice] = 0
    q[others] *= 0.8 if phase == "test" else alpha
    out = q[choice] = q[choice] + o
    return q, out


def round_to_tenths(o, t, choice, q, alpha, p):
    out = round(p, 1) + round(t / 20, 1) + np.round(p, 1)
    return q * alpha + out, out


def delta(o, t, choice, q, alpha):
    q[choice] += alpha * (o - q[choice])
    out = q[choice]
    return q, out


class Rule(ABC):
    scale = np.ones(3)

    @abstractmethod
    def target(self, o): ...

    def change(self, q, choice, o):
        step = np.zeros(3)
        step[choice] = self.target(o) - q[choice]
        return step * self.scale[choice]


@dataclass(frozen=True)
class Curved(Rule):
    power: float = 0.5

    def target(self, o):
        return math.pow(o + 1, self.power)

    def change(self, q, choice, o):
        return super().change(q, choice, o) * self.half

    @property
    def half(self):
        return self.squash(0)

    @staticmethod
    def squash(x):
        return 1 / (1 + math.exp(-x))


CURVED, SETTINGS = Curved(2), SimpleNamespace(weights=np.array([1, 0.5, 0.2]))


def methods(o, t, choice, q, alpha):
    out = Curved.squash(q[choice]) * SETTINGS.weights[choice] + isinstance(CURVED, Rule)
    return q + alpha * (Curved().change(q, choice, o) + CURVED.change(q, choice, o)), out


def catches_a_missing_key(o, t, choice, q, alpha, cue):
    try:
        out = {"gain": 1}[cue]
    except KeyError:
        out = ["loss"].count(cue)
    return q + alpha * out, out


@pytest.mark.parametrize(
    "learning", [mask_set_to_0, round_to_tenths, methods, catches_a_missing_key]
)
def test_made_right(learning, data):
    assert_as_python(learning, START, data)


@given(st.lists(st.integers(-4000, 4000), min_size=1, max_size=30), st.integers(1, 2))
def test_round_is_pythons(numerators, decimals):
    values = [n * 5 / 10 ** (decimals + 1) for n in numerators]
    model = dm.Model(None, lambda x: (0.5, [round(x, decimals)]))
    table = dm.evaluate(model, pd.DataFrame({"subject": 1, "x": values}), {})
    assert table.observation_output_1.tolist() == [round(x, decimals) for x in values]


def integer_array(o, t, choice, q, alpha, phase):
    bonus = np.array([0, 0, 0])
    if phase == "test":
        bonus[choice] = 0.5
    return q * alpha + bonus


def integers_at_a_late_state(o, t, choice, q, alpha):
    bonus = np.array([0, 0, 0])
    if q.sum() > 25:
        bonus[choice] = alpha
    return q + 1 / 3 + bonus


def integers_at_a_high_rate(o, t, choice, q, alpha):
    bonus = np.array([0, 0, 0])
    bonus[choice] = 0.5 if alpha > 0.8 else 0
    return q + bonus


def key_from_a_number(o, t, choice, q, alpha, phase):
    return q * alpha + {"test_1": 0.1}.get(f"{phase}_{choice}", 0)


def sum_of_numpys_truths(o, t, choice, q, alpha):
    return q * alpha + ((q[0] > 0) + (q[1] > 0))


def outside_key(o, t, choice, q, alpha, cue):
    return q * alpha + RATES.get(f"{cue}_{choice}", 0)


def missing_key(o, t, choice, q, alpha):
    return q * alpha + {"a0": 1, "a1": 1, "a2": 0}[f"a{choice}"]


def except_exception(o, t, pair, q, alpha):
    try:
        return q * alpha + 1 / pair
    except Exception:
        return q


def except_value_error(o, t, pair, q, alpha):
    try:
        return q * alpha + math.log(pair)
    except (KeyError, ValueError):
        return q


def bare_except(o, t, q, alpha):
    try:
        return q * stats.beta.cdf(alpha, 2, 2)
    except:  # noqa: E722
        return q


def suppressed(o, t, pair, q, alpha):
    with contextlib.suppress(ZeroDivisionError):
        q = q * alpha + 1 / pair
    return q


class Agent:
    seen = 0

    def __call__(self, o, t, q, alpha):
        self.seen += 1
        return q * (alpha if self.seen < 10_000 else 0)


@pytest.mark.parametrize(
    ("learning", "message"),
    [
        (integer_array, "(?s)as plain Python.*subject s10, trial 26.*array of integers"),
        (integers_at_a_late_state, "(?s)as plain Python.*array of integers"),
        (integers_at_a_high_rate, "(?s)as plain Python.*array of integers"),
        (key_from_a_number, "(?s)as plain Python.*subject s10, trial 26.*made into text"),
        (sum_of_numpys_truths, r"(?s)as plain Python.*int\(a > 0\)"),
        (outside_key, "turned into text"),
        (missing_key, "turned into text"),
        (except_exception, "(?s)never raises.*except Exception"),
        (except_value_error, "(?s)never raises.*ValueError"),
        (bare_except, "(?s)never raises.*except:"),
        (suppressed, "(?s)never raises.*suppress"),
        (Agent(), r"changes Agent\.seen.*in a state"),
        (Agent().__call__, r"changes Agent\.seen.*in a state"),
    ],
)
def test_refused(learning, message, data):
    with pytest.raises(dm.ModelError, match=message):
        dm.trace(model_of(learning, START), data)


@pytest.mark.parametrize("size", [1, 10, 30, 1000])
def test_rounding_at_ties_and_in_tails_is_no_disagreement(size, data, capsys):
    def choose(q, beta):
        print("noise")
        p = np.exp(beta * q) / np.exp(beta * q).sum()
        odds, is_flat = np.log(p[0] / (1 - p[0])), p[0] >= 1 / 3
        return p, odds, is_flat, np.dot(p, q) > q.mean()

    scaled = data.assign(outcome=size * data.outcome)
    model = model_of(delta, START, choose)
    table = dm.evaluate(model, scaled, {"alpha": 0.3, "beta": 1 / size})
    assert_allclose(
        table.prediction_0, special.softmax(table.filter(regex=r"^q_\d") / size, 1)[:, 0]
    )
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    "probit",
    [
        lambda z: norm.cdf(z),
        lambda z: PHI(z),
        lambda z: WIDE.cdf(2 * z),
        lambda z: stats.norm(loc=-z).sf(0 * z) * -1 + 1,
        lambda z: special.ndtr(z),
        lambda z: 1 - norm.cdf(-z),
        lambda z: norm.sf(0, loc=z),
        lambda z: 0.5 * (1 + math.erf(z / math.sqrt(2))),
        lambda z: 0.5 + special.erf(z / 2**0.5) / 2,
        lambda z: 1 - 0.5 * math.erfc(z / math.sqrt(2)),
        lambda z: [1 - PHI(z), PHI(z)],
        lambda z: np.array([PHI(-z), PHI(z)]),
        lambda z: [(1 - math.erf(z / 2**0.5)) / 2, (1 + math.erf(z / 2**0.5)) / 2],
        lambda z: PHI(z) if z > 1 else 1 - PHI(-z),
    ],
)
def test_a_probit_keeps_both_tails(probit):
    z = np.tile([-200, -40, -30.5, -29, -9, -1, 0, 0.3, 8, 9, 40, 200], 2)
    table = pd.DataFrame({"subject": 1, "z": z, "choice": np.repeat([0, 1], 12)})
    found = dm.evaluate(dm.Model(None, probit), table, {}).log_lik
    assert_allclose(found, norm.logcdf(z * (2 * table.choice - 1)), rtol=1e-11, atol=1e-14)


def test_logs_of_the_normal_distribution_and_a_tanh():
    def observe(z):
        a, b, c = norm.logcdf(z), special.log_ndtr(z), norm.logsf(-z, 0, 1)
        return 0.5 * (1 + np.tanh(z / 2)), a, b, c

    z = np.array([-100, -31, -3, 0, 2, 12, 100])
    table = pd.DataFrame({"subject": 1, "z": z, "choice": 1 * (z < 0)})
    table = dm.evaluate(dm.Model(None, observe), table, {})
    assert_allclose(table[["a", "b", "c"]].T, [norm.logcdf(z)] * 3, rtol=1e-11)
    assert_allclose(table.log_lik, special.log_expit(-abs(z)), rtol=1e-11)


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_probits_estimate_is_the_same_with_the_options_swapped(is_swapped):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(0, 0.5, 1000), [0, 5])
    choice = np.append(rng.random(1001) < norm.cdf(3 * x[:-1]), 0) * 1
    exact = minimize_scalar(lambda w: -norm.logcdf(w * x * (2 * choice - 1)).sum(), bounds=(0, 20))
    table = pd.DataFrame({"subject": 1, "x": x, "choice": choice})
    table = table.assign(x=-x, choice=1 - choice) if is_swapped else table
    model = dm.Model(None, lambda x, w: norm.cdf(w * x), parameters={"w": dm.Parameter(0, 20)})
    fit = dm.fit(model, table, "mle", cores=1, seed=0)
    assert fit.parameters.estimate.item() == pytest.approx(exact.x, abs=1e-4)


@pytest.mark.parametrize(
    ("observation", "name"),
    [
        (lambda x: stats.t.cdf(x, 3), "scipy.stats.t.cdf"),
        (lambda x: stats.beta(2, 2).pdf(x), "scipy.stats.beta.pdf"),
        (lambda x: stats.entropy([x, 1 - x]), "entropy"),
        (lambda x: special.digamma(x), "digamma"),
        (lambda x: np.linalg.det(np.array([[x, 1], [0, 1]])), "det"),
        (lambda x: np.interp(x, [0, 1], [0, 1]), "interp"),
    ],
)
def test_a_function_that_needs_plain_numbers_is_named(observation, name):
    with pytest.raises(dm.ModelError, match=f"{name} is not among the functions.*formula"):
        dm.evaluate(dm.Model(None, observation), pd.DataFrame({"subject": 1, "x": [0.3]}), {})
