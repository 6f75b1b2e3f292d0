"""Units never decide: what has no unit comes out the same, however the data and model are put."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from models.test_equations import LOOPS, likely_values, random_trials
from scipy.special import expit

import dmpy_core as dm

SUBJECTS = 2
# The trials are random, and no learner's. So the number of options is stated.
MODELS = {
    name: model.replace(options=3) if LOOPS[name][1] in ("three", "signed") else model
    for name, model in dm.models.catalogue().items()
}
FACTORS = (0.0037, 0.41, 7.3, 260.0)
AMOUNTS = {
    "signed": ["outcome"],
    "three": ["outcome"],
    "two": ["outcome"],
    "feedback": ["outcome", "outcome_0", "outcome_1"],
    "stages": ["outcome"],
    "numbers": ["outcome", "estimate"],
    "decks": ["gain", "loss"],
    "delays": ["amount_sooner", "amount_later"],
    "gambles": ["gain", "loss", "certain"],
}
# The others state their outcomes' coding, and refuse any other.
ANY_UNIT = [n for n in MODELS if LOOPS[n][1] in AMOUNTS and "outcome" not in MODELS[n].coding]
ANY_ORIGIN = [n for n in ANY_UNIT if "outcome" in AMOUNTS[LOOPS[n][1]]]
# These predict a number, and so have no options to swap.
NO_OPTIONS = [name for name in MODELS if LOOPS[name][1] == "numbers"]
# These are the pull towards option 1, so a swap changes their sign.
TOWARDS_OPTION_1 = ("go_bias", "pavlovian_bias")


def exchanged(data, *pairs):
    return data.rename(columns={a: b for pair in pairs for a, b in (pair, pair[::-1])})


def swapped(name, data):
    """The model and the same behaviour, with the options numbered the other way round."""
    model, kind = MODELS[name], LOOPS[name][1]
    other = data.assign(choice=data.choice.max() - data.choice)
    if kind == "stages":  # choice1 = k commonly leads to state k, so the states swap too
        other = data.assign(**{c: 1 - data[c] for c in ("choice1", "state", "choice2")})
    elif kind == "cues":
        other["cue"] = 3 - data.cue
    elif kind in ("sides", "stimuli"):
        other = other.assign(left=5 - data.right, right=5 - data.left)
    elif kind == "feedback":
        other = exchanged(other, ("outcome_0", "outcome_1"))
    elif kind == "delays":
        other = exchanged(other, ("amount_sooner", "amount_later"), ("delay_sooner", "delay_later"))
    elif kind == "gambles":  # the columns cannot say that option 0 is the gamble, so the model does

        def refuse(gain, loss, certain, curvature, loss_aversion, beta):
            return 1 - gamble(gain, loss, certain, curvature, loss_aversion, beta)[0]

        gamble, model = model.observation, model.replace(observation=refuse)
    elif "choice" not in model.arguments(model.learning) and name != "biased_random":
        other["outcome"] = 1 - data.outcome  # it says whether option 1 was right
    if name == "dual_rate":  # a positive error for one option is a negative one for the other
        model = model.replace(bind=model.bind | {"alpha_p": "alpha_neg", "alpha_n": "alpha_pos"})
    return model, other


def played(name):
    """Two subjects' responses under the model, to trials that do not depend on them."""
    model, kind = MODELS[name], LOOPS[name][1]
    parts = [random_trials(kind, seed, 100).assign(subject=f"s{seed}") for seed in range(SUBJECTS)]
    design = pd.concat(parts, ignore_index=True)
    if kind == "numbers":
        noise = np.random.default_rng(0).normal(0, 5, len(design))
        return design.assign(estimate=design.outcome.ewm(alpha=0.4).mean().shift().bfill() + noise)
    values = likely_values(model, design, 3)
    return dm.simulate(model, design, values, dm.tasks.recorded).drop(columns=list(values))


def assert_same(fit, first, second, hierarchical=False):
    """Each trial's log-likelihood and each bounded parameter: within 0.1 posterior SD, beyond
    four Monte Carlo errors. Each argument is a model and its data."""
    one, other = (fit(*each, hierarchical=hierarchical, draws=2000) for each in (first, second))
    assert "failed" not in (one.status, other.status)
    bounded = [name for name, p in one.traced.parameters.items() if p.bounds.link == "logit"]
    a, b = (x[x.parameter.isin(bounded)] for x in (one.parameters, other.parameters))
    error = np.sqrt(1 / a.ess_bulk + 1 / b.ess_bulk)
    assert (np.abs(a.estimate - b.estimate) / a.sd <= 0.1 + 4 * error).all()
    if one.traced.responses[0].options:
        totals = [each.trials().groupby("subject").log_lik.sum() for each in (one, other)]
        np.testing.assert_allclose(*totals, atol=0.3)  # their posterior SD is at least 1


@pytest.mark.parametrize("name", ANY_UNIT)
def test_rescaling_amounts(fit, name):
    factor = FACTORS[len(name) % len(FACTORS)]
    data, columns = played(name), AMOUNTS[LOOPS[name][1]]
    scaled = data.assign(**{column: factor * data[column] for column in columns})
    assert_same(fit, (MODELS[name], data), (MODELS[name], scaled))


@pytest.mark.parametrize("name", ANY_ORIGIN)
def test_shifting_outcomes(fit, name):
    data, columns = played(name), AMOUNTS[LOOPS[name][1]]
    shifted = data.assign(**{column: 45 + 7.3 * data[column] for column in columns})
    assert_same(fit, (MODELS[name], data), (MODELS[name], shifted))


@pytest.mark.parametrize("name", [name for name in MODELS if name not in NO_OPTIONS])
def test_swapping_the_options(fit, name):
    first = MODELS[name], played(name)
    second = swapped(name, first[1])
    one, other = dm.trace(*first), dm.trace(*second)
    pd.testing.assert_frame_equal(one.priors, other.priors)
    values = likely_values(*first, 5)
    mirrored = {key: -x if key in TOWARDS_OPTION_1 else x for key, x in values.items()}
    np.testing.assert_allclose(
        dm.evaluate(*first, values).log_lik, dm.evaluate(*second, mirrored).log_lik, atol=1e-9
    )
    assert_same(fit, first, second)


def test_every_built_in_is_tried():
    """Each has options or amounts. One that states its outcomes' coding refuses another unit."""
    assert set(NO_OPTIONS) <= set(ANY_UNIT)
    assert all("outcome" in MODELS[name].coding for name in MODELS.keys() - ANY_UNIT)


@pytest.mark.parametrize("name", ["prospect_theory", "hyperbolic_discounting", "kalman_filter"])
def test_rescaling_in_a_hierarchy(fit, name):
    data = played(name)
    columns = [*AMOUNTS[LOOPS[name][1]], *data.filter(like="delay")]
    scaled = data.assign(**{column: 73 * data[column] for column in columns})
    assert_same(fit, (MODELS[name], data), (MODELS[name], scaled), hierarchical=True)


SHARPENINGS = {
    "inverse temperature": (dm.Parameter(0), lambda x, sharpness: sharpness * x),
    "temperature": (dm.Parameter(0), lambda x, sharpness: x / sharpness),
    "signed weight": (dm.Parameter(), lambda x, sharpness: sharpness * x),
    "its logarithm": (dm.Parameter(), lambda x, sharpness: np.exp(sharpness) * x),
}


def generated(sharpening, is_curved, has_bias, divisor=1.0, sign=1):
    """A learner of utilities who also sees a cost. It divides all amounts by `divisor`."""
    parameter, sharpen = SHARPENINGS[sharpening]

    def utility(amount, curvature):
        return (amount / divisor) ** curvature

    def learn(o, t, choice, q, alpha, curvature):
        q[choice] += alpha * (utility(o, curvature) - q[choice])
        return q

    def choose(q, cost, sharpness, thrift, bias, curvature):
        difference = q[1] - q[0] - sign * thrift * utility(cost, curvature)
        return expit(sharpen(difference, sharpness) + sign * bias)

    parameters = {"alpha": dm.Parameter(0, 1), "sharpness": parameter, "thrift": dm.Parameter(0, 1)}
    parameters["curvature"] = dm.Parameter(0.2, 1.5) if is_curved else 1
    parameters["bias"] = dm.Parameter() if has_bias else 0
    return dm.Model(learn, choose, {"q": [0, 0]}, parameters)


@pytest.mark.parametrize("sharpening", SHARPENINGS)
@settings(max_examples=3, phases=[Phase.generate])
@given(
    is_curved=st.booleans(),
    has_bias=st.booleans(),
    factor=st.sampled_from(FACTORS),
    seed=st.integers(0, 99),
)
def test_generated_models(fit, sharpening, is_curved, has_bias, factor, seed):
    form, rng = (sharpening, is_curved, has_bias), np.random.default_rng(seed)
    columns = {name: rng.integers(1, 10, 200) for name in ("outcome_0", "outcome_1", "cost")}
    design = pd.DataFrame({"subject": np.repeat(["a", "b"], 100), **columns})
    values = {"alpha": 0.4, "sharpness": 0.8, "thrift": 0.3, "curvature": 0.8, "bias": 0.5}
    model = generated(*form)
    values = {
        name: x for name, x in values.items() if isinstance(model.parameters[name], dm.Parameter)
    }
    data = dm.simulate(model, design, values, seed=seed)[["subject", "choice", "outcome", "cost"]]
    scaled = data.assign(outcome=factor * data.outcome, cost=factor * data.cost)
    assert_same(fit, (model, data), (model, scaled))
    assert_same(fit, (model, data), (generated(*form, divisor=factor), data))
    assert_same(
        fit, (model, data), (generated(*form, sign=-1), data.assign(choice=1 - data.choice))
    )


def test_a_variance_behind_a_temperature(fit):
    def learn(o, t, choice, m, v, noise):
        gain = v[choice] / (v[choice] + noise)
        m[choice] += gain * (o - m[choice])
        v[choice] *= 1 - gain
        return m, v

    def choose(m, v, bonus, temperature):
        return expit((m[1] - m[0] + bonus * (np.sqrt(v[1]) - np.sqrt(v[0]))) / temperature)

    def in_unit(unit):
        free = {"noise": dm.Parameter(0), "bonus": dm.Parameter(), "temperature": dm.Parameter(0)}
        states = {"m": [0, 0], "v": [100 * unit**2] * 2}
        return dm.Model(learn, choose, states, free, reset_on=["run"])

    task = dm.tasks.stationary_bandit(means=[-4, 4], sd=6)
    values = {"noise": 10, "bonus": 0.7, "temperature": 3}
    data = dm.simulate(in_unit(1), task.design(2, 10, runs=20), values, task)
    one, other = (
        fit(in_unit(unit), data.assign(outcome=unit * data.outcome)).parameters.query(
            "parameter == 'bonus'"
        )
        for unit in (1, 370)
    )
    assert (abs(one.estimate - other.estimate) < 0.2 * one.sd).all()
