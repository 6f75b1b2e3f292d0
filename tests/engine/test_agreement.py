"""The kernel and plain Python agree, and gradients are those of finite differences."""

import itertools
import linecache
import math
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from language.plain_python import (
    assert_as_python,
    assert_gradient,
    bandit,
    softmax,
)
from scipy import special

import dmpy_core as dm
from dmpy_core.engine.kernel import Kernel
from dmpy_core.language.inputs import Trials

HELPERS = """
def root(a):
    if a > 0.01:
        return math.sqrt(a)
    return math.log(1 - a)

def nudge(values, i, a):
    if a < values[i] - 0.0123:
        values[i] = 0.5 * (values[i] + a)
    return values[i]
"""
indices = st.sampled_from(["choice", "pair", "2 - choice", "(choice + 1) % 3", "0", "-1"])
atoms = st.sampled_from(["o", "x", "alpha", "out", "0.37", "t / 9"]) | indices.map("q[{}]".format)


def _formatted(templates, *parts):
    return st.builds(str.format, st.sampled_from(templates), *parts)


def _conditions(numbers):
    # The offsets keep comparisons away from ties, where there is no derivative to compare.
    simple = _formatted(["{} > {} + 0.0137", "-0.213 < {} <= {} + 0.0171"], numbers, numbers)
    simple |= st.sampled_from(["o == 1", "choice != pair", "choice in (0, 2)", "cue == 'loss'"])
    return simple | _formatted(["({} and {})", "({} or not {})"], simple, simple)


def _larger(inner):
    unary = ["math.tanh({})", "np.exp(-({}) ** 2)", "root({})", "np.clip({}, -0.513, 0.817)"]
    binary = [
        "({} + {})",
        "({} - {})",
        "({} * {})",
        "({} / (1 + ({}) ** 2))",
        "max({}, {} + 0.011)",
    ]
    choices = ["({1} if {0} else {2})", "float(np.where({0}, {1}, {2}))"]
    return (
        _formatted(unary, inner)
        | _formatted(binary, inner, inner)
        | _formatted(choices, _conditions(atoms), inner, inner)
    )


def _indented(lines):
    return "".join(f"\n    {line}" for block in lines for line in block.splitlines())


numbers = st.recursive(atoms, _larger, max_leaves=4)
assignments = _formatted(
    [
        "q[{0}] += alpha * (math.tanh({1}) - q[{0}])",
        "out = math.tanh({1})",
        "out = nudge(q, {0}, math.tanh({1}))",
        "q = 0.9 * q + 0.1 * math.tanh({1})",
        "q[:2] *= math.tanh({1})",
    ],
    indices,
    numbers,
)


def _compound(inner):
    block = st.lists(inner, min_size=1, max_size=2).map(_indented)
    templates = [
        "if {0}:{1}",
        "if {0}:{1}\nelse:{2}",
        "if {0}:{1}\nelif x > 0:{2}",
        "if {0}:{1}\n    return q, out",
        "for i in range(2):\n    if q[i] > x:\n        continue{1}",
    ]
    return _formatted(templates, _conditions(numbers), block, block)


statements = st.recursive(assignments, _compound, max_leaves=3)
bodies = st.lists(statements, min_size=1, max_size=3).map(_indented)
_files = itertools.count()


def define(body):
    source = f"{HELPERS}\ndef learn(o, t, choice, pair, x, cue, q, alpha):\n    out = alpha"
    source += f"{body}\n    return q, out\n"
    file, names = f"<generated-{next(_files)}>", {"math": math, "np": np}
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    return names["learn"]


DATA, START = bandit(3, trials=12).iloc[:-3], [0.1, 0.52, -0.3]


# A generated model may have a branch that no trial takes, for which a study would be refused.
any_branches = mock.patch("dmpy_core.language.checked_graph.check_meaning", lambda *args: None)


@any_branches
@settings(max_examples=52)
@given(bodies)
def test_generated_models_on_the_kernel(body):
    assert_as_python(define(body), START, DATA)
    assert_gradient(define(body), START, DATA)


@any_branches
@mock.patch("dmpy_core.language.tracer.large_arrays.MOST_UNROLLED", 1)
@mock.patch("dmpy_core.language.tracer.calls.MOST_ELEMENTS", 0)
@settings(max_examples=25)
@given(bodies)
def test_generated_models_with_their_state_as_a_whole_array(body):
    def observe(q, beta):
        return dm.observation.softmax_over(beta * q)

    traced = assert_as_python(define(body), START, DATA, observe)
    assert [carry.leaf.shape for carry in traced.carries] == [(3,)]
    assert_gradient(define(body), START, DATA, observe)


def test_gradient_ignores_nan_on_the_side_not_taken():
    def learn(o, t, choice, x, q, alpha):
        out = np.log(alpha * x) if x > 0 else (-alpha * x) ** 0.3
        q[choice] += alpha * out / o if o else np.sqrt(alpha - 2 * o)
        return q, out

    assert_gradient(learn, START, DATA)


@pytest.mark.parametrize("options", [2, 3])
def test_options_ruled_out_by_minus_infinity(options):
    def learn(o, t, choice, q, alpha):
        out = o - q[choice]
        q[choice] += alpha * out
        return q, out

    def observe(q, absent, beta):
        return softmax(np.where(np.arange(options) == absent, -np.inf, q), beta)

    data = bandit(options)
    data["absent"] = np.where(data.pair, (data.choice + 1) % options, options)
    assert_as_python(learn, START[:options], data, observe)
    assert_gradient(learn, START[:options], data, observe)


def test_a_special_function_from_scipy():
    def observe(x, k):
        return 1 / special.i0(k * x) if x > 0 else 0.5

    data = pd.DataFrame({"subject": 1, "choice": [1, np.nan, 1, 0], "x": [1, 2, np.nan, -1]})
    traced = dm.trace(dm.Model(None, observe, parameters={"k": dm.Parameter(0)}), data)
    kernel = Kernel(traced, Trials.of(data))
    value, slope = kernel.log_lik_and_gradient(kernel.blocks(np.arange(1)), np.array([[2.0]]))
    assert value[0] == pytest.approx(-np.log(2 * special.i0(2)))
    assert slope[0, 0] == pytest.approx(-special.i1(2) / special.i0(2))


def test_ds002543_gives_the_authors_prediction_errors(reference):
    def q_learning(o, t, choice, q, gain, loss):
        pe = o - q[choice]
        if o > 0:
            q[choice] += gain * pe
        else:
            q[choice] += loss * pe
        return q, pe

    def pick(q, left, right, beta):
        return dm.observation.softmax_over(beta * q, among=[left, right])

    files = sorted((reference / "data/ds002543").glob("sub-*/func/*events.tsv"))
    raw = pd.concat(pd.read_csv(f, sep="\t").assign(subject=f.parts[-3]) for f in files)
    options = dict(zip("ABCDEF", range(6), strict=True))
    data = raw[["subject", "RPE"]].assign(
        choice=raw.Choice.map(options),
        outcome=raw.Balance.map({1: 1, -1: 0}),
        left=raw.Pair.str[0].map(options),
        right=raw.Pair.str[1].map(options),
    )
    values = raw.groupby("subject")[["alpha_gain", "alpha_loss", "Beta_Q"]].first()
    free = {"gain": dm.Parameter(0, 1), "loss": dm.Parameter(0, 1), "beta": dm.Parameter(0)}
    model = dm.Model(q_learning, pick, {"q": [0.5] * 6}, free, reset_on=[])
    table = dm.evaluate(model, data, values.set_axis(list(free), axis=1))
    answered = table[table.pe.notna()]
    assert len(answered) == 13174 - 98
    np.testing.assert_allclose(answered.pe, answered.RPE, atol=1e-3)
    assert table.log_lik.sum() == pytest.approx(-6569.52, abs=0.005)


@pytest.mark.parametrize("reset_on", [["run"], []])
def test_a_start_may_differ_between_conditions(reset_on):
    def keep(o, t, v):
        return v

    model = dm.Model(keep, None, {"v": dm.Parameter(0, 1)}, reset_on=reset_on)
    choices = [1, 0, 0, 0, 1, 1, 1, 0]
    data = pd.DataFrame({"subject": 1, "run": np.repeat([1, 2], 4), "choice": choices})
    fit = dm.fit(model, data.assign(outcome=0), "map", effects={"v_start": "run"}, cores=1)
    first, second = fit.parameters.estimate
    expected = np.repeat([first, second if reset_on else first], 4)
    np.testing.assert_allclose(fit.trials().v, expected)
    if reset_on:
        best = dm.fit(model, fit.data, "mle", effects={"v_start": "run"}, cores=1)
        np.testing.assert_allclose(best.parameters.estimate, [0.25, 0.75], atol=1e-4)
