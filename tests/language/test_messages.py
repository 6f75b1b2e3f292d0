"""Each mistake is refused with a message that says where it is and what to do."""

import math
import random

import numpy as np
import pandas as pd
import pytest
from language.plain_python import bandit, model_of

import dmpy_core as dm

P = dm.Parameter
HISTORY, MEMORY, COUNT, SHARED = [], {"v": 0}, 0, np.zeros(2)
DATA = pd.DataFrame({"subject": "s7", "choice": [0, 1, 1], "outcome": [1.0, 0, 1]})


def learn(o, t, v, alpha):
    pe = o - v
    return v + alpha * pe, pe


def swapped(o, t, v, alpha):
    pe = o - v
    return (
        pe,
        v,
    )


def evaluate(data=DATA, values=None, **changes):
    declared = {"learning": learn, "states": {"v": 0.5}, "parameters": {"alpha": P(0, 1)}}
    return dm.evaluate(dm.Model(**declared | changes), data, values or {"alpha": 0.5})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {"alpha": 1, "beta": P()}}, "'beta' is declared, but neither"),
        ({"parameters": {"alpha": 1, "v": P()}}, "'v' is declared twice, as a state and a param"),
        ({"states": {"v": 0, "w": 0}}, "state 'w' is not an argument"),
        ({"parameters": {}}, "learn needs 'alpha', which is not .* Declare it"),
        ({"learning": lambda o, v, alpha: v}, "outcome first and the trial number second"),
        ({"learning": swapped}, "'v' in position 2.*Write: return v, pe"),
        ({"learning": lambda o, t, v, alpha: ([v, v], o)}, r"'v' has shape \(\)"),
        ({"learning": lambda o, t, v, alpha: None}, "without returning anything"),
        ({"observation": lambda v, outcome: v * outcome}, "this trial's 'outcome'"),
        ({"observation": lambda v, pe: v + pe}, "this trial's 'outcome'"),
        ({"observation": lambda v, choice: [v, 1 - v][choice]}, "this trial's 'choice'"),
        (
            {
                "observation": lambda v, b: (v * b, v),
                "responses": ["choice", "b"],
                "data": DATA.assign(b=1),
            },
            "'choice' depends on this trial's 'b'",
        ),
        ({"bind": {"bta": "alpha"}}, "bind names 'bta'"),
        ({"responses": {"choice": "gauss"}}, "'gauss' is not a likelihood"),
        ({"data": DATA.assign(run=[1, 1, 2])}, r"reset_on=\['run'\].*reset_on=\[\]"),
        ({"data": DATA.assign(session=list("aab"))}, "more than one session"),
        ({"data": DATA.assign(block=[1, None, 2])}, "more than one block"),
        ({"data": DATA.assign(choice=[1, 2, 1])}, "'choice' is 2 at subject s7, trial 2"),
        ({"data": DATA.assign(choice=[1, 0, 0.5])}, "'choice' is 0.5 at subject s7, trial 3"),
        ({"data": DATA.drop(columns="outcome")}, "no column 'outcome'"),
        ({"data": DATA.assign(scored=2)}, "'scored' is 2 .* 0 or 1"),
        ({"data": DATA.assign(r=9), "responses": {"r": "beta"}}, "'r' is 9 .* 0 to 1"),
        ({"observation": lambda v: 3 * v - 1}, "subject s7, trial 2.*\n.*not a probability"),
        ({"observation": lambda v: [v, v]}, "trial 2.*\n.*do not sum to 1"),
        ({"observation": lambda v, t: [v, v][t]}, "(?s)trial 3.*IndexError.*test_messages.py"),
        ({"observation": lambda v, t: np.full(2, v)[t - 1]}, "(?s)trial 1.*from 0 to 1"),
        ({"observation": lambda v, t: v / (1 + (t ^ 1))}, "(?s)trial 3.*only 0 and 1"),
        (
            {"learning": lambda o, t, v, alpha: np.sqrt(o - v) * alpha},
            r"nan at subject s7, trial 3 .*alpha = 0.5\. 'v(_next)?' first becomes nan",
        ),
        ({"values": {"alpha": 2}}, "'alpha' is 2 .* bounds of 0 to 1"),
        ({"values": {"alhpa": 0.1}}, "Did you mean 'alpha'"),
    ],
)
def test_mistake(changes, message):
    with pytest.raises(dm.DmpyError, match=message):
        evaluate(**changes)


def loops_on_a_value(v):
    while v > 0.1:
        v = v / 2
    else:
        return v


def appends(v):
    HISTORY.append(v)
    return v


def stores(v):
    MEMORY["v"] = v
    return v


def writes(v):
    SHARED[0] = v
    return v


def counts(v):
    global COUNT
    COUNT += 1
    return v


def catches(v):
    try:
        return 1 / v
    except ZeroDivisionError:
        return 0.5


def uses_pytensor(v):
    import pytensor.tensor as pt

    return pt.sigmoid(v)


@pytest.mark.parametrize(
    ("observation", "message", "line"),
    [
        (loops_on_a_value, "fixed length", "while v > 0.1"),
        (lambda v, t: sum(v for _ in range(t)), "fixed length", "range(t)"),
        (lambda v: v * random.random(), "random numbers", "random.random()"),
        (lambda v: v * np.random.default_rng().random(), "random numbers", "default_rng"),
        (appends, "Keep memory in a state", "HISTORY.append(v)"),
        (stores, "Keep memory in a state", 'MEMORY["v"] = v'),
        (writes, "read-only", "SHARED[0] = v"),
        (counts, "changes 'COUNT'", "COUNT += 1"),
        (catches, "never raises", "except ZeroDivisionError"),
        (lambda v: 0.9 if (v > 0) is True else 0.1, "`is` cannot test", "is True"),
        (lambda v: 0.9 if v is np.nan else 0.1, "`is` cannot test", "is np.nan"),
        (lambda v: 0.9 if v == "a" else 0.1, "compared or combined with 'a'", 'v == "a"'),
        (lambda v, t: {0: v}[t], "Use a list", "{0: v}[t]"),
        (lambda v: math.remainder(v, 2), "not among the functions", "math.remainder"),
        (lambda v, cue: v * cue, "holds text", "v * cue"),
        (lambda v, cue: v * (cue == "gian"), "Did you mean 'gain'", "gian"),
        (lambda v: dm.tensor.swich(v), "Did you mean 'switch'", "swich"),
        (lambda v: dm.observation.softmax_over([v, v], among=[0, 5]), "IndexError", "[0, 5]"),
        (lambda v, t: sum([v] * t), "a list is multiplied", "[v] * t"),
        (lambda v, t: v * (str(t) == "30"), "Compare the number", "str(t)"),
        (lambda v, t: v * isinstance(t, int), "Test the value", "isinstance"),
        (uses_pytensor, "dm.tensor", "pt.sigmoid(v)"),
    ],
)
def test_what_cannot_be_traced_shows_its_line(observation, message, line):
    with pytest.raises(dm.ModelError, match=message) as raised:
        evaluate(DATA.assign(cue="gain"), observation=observation)
    assert "test_messages.py, line" in str(raised.value)
    assert line in str(raised.value)


def test_memory_hidden_in_an_object_is_found_out():
    class Counter:
        count = 0

    def observe(v):
        Counter.count += 1
        return v / Counter.count

    with pytest.raises(dm.ModelError, match=r"changes Counter\.count.*in a state"):
        evaluate(observation=observe)


def test_too_many_paths(monkeypatch):
    def masked(o, t, q, alpha):
        return q * alpha, q[q > o].sum()

    monkeypatch.setattr("dmpy_core.language.tracer.calls.MAX_PATHS", 100)
    with pytest.raises(dm.ModelError, match=r"np\.where"):
        dm.trace(model_of(masked, [0.5] * 12), bandit(12))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lower": 1, "upper": 0}, "must be below"),
        ({"prior": "Gama(2, 1)"}, "Did you mean 'Gamma'"),
        ({"prior": "Gamma(2)"}, r"Write Gamma\(alpha, beta\)"),
        ({"prior": "Normal(0, -1)"}, "above 0"),
        ({"prior": "Normal(print(1), 1)"}, "plain numbers"),
        ({"upper": 0, "prior": "Gamma(2, 1)"}, "allows no value"),
    ],
)
def test_wrong_parameter(arguments, message):
    with pytest.raises(dm.ModelError, match=message):
        P(**arguments)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ([0.3], "`parameters` is a list. Give a dict"),
        ({"alpha": "high"}, "values of 'alpha' must be numbers"),
        (pd.DataFrame({"parameter": ["alpha"], "estimate": [0.3]}), r"fit.parameter_values\(\)"),
    ],
)
def test_parameter_values_in_the_wrong_form(parameters, message):
    model = dm.Model(learn, None, {"v": 0.5}, {"alpha": P(0, 1)})
    with pytest.raises(dm.errors.ConfigError, match=message):
        dm.evaluate(model, DATA, parameters)


def test_a_function_in_place_of_a_model():
    with pytest.raises(dm.errors.ModelError, match=r"Wrap functions in dm.Model"):
        dm.evaluate(learn, DATA, {"alpha": 0.3})


@pytest.mark.parametrize("seed", range(4))
def test_a_negative_probability_in_a_part_of_the_posterior(seed):
    """On the last trial, the option not chosen is below 0 in about a fifth of the draws."""

    def shares(a, b, x):
        return [a, b * x, 1 - a - b * x]

    model = dm.Model(None, shares, parameters={"a": P(0, 1), "b": P(0, 1)})
    choices = [0] * 16 + [1] * 10 + [2] * 14 + [0]
    data = pd.DataFrame({"subject": 1, "x": [0.5] * 40 + [1], "choice": choices})
    with pytest.raises(dm.errors.DataError, match=r"(?s)trial 41.*not a probability"):
        dm.fit(model, data, seed=seed, cores=1)


def test_a_tuple_of_both_options_probabilities_is_refused():
    def both(p):
        return 1 - p, p

    def with_an_output(p):
        other = 1 - p
        return p, [other]

    data = pd.DataFrame({"subject": 1, "choice": [1]})
    declared = {"p": dm.Parameter(0, 1)}
    with pytest.raises(dm.ModelError, match=r"sum to 1.*\[p0, p1\]"):
        dm.evaluate(dm.Model(None, both, parameters=declared), data, {"p": 0.8})
    table = dm.evaluate(dm.Model(None, with_an_output, parameters=declared), data, {"p": 0.8})
    assert table.log_lik[0] == pytest.approx(np.log(0.8))


def test_the_trial_number_before_the_outcome_is_refused():
    def learn(trial, outcome, v):
        return v + 0.3 * (outcome - v)

    with pytest.raises(dm.ModelError, match=r"starts with \(trial, outcome.*outcome first"):
        dm.Model(learn, states={"v": 0.5})
