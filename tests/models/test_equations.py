"""Every built-in against its published equations, written again as a loop over plain floats.

Each loop yields the likelihood of a trial's responses and its prediction error.
"""

import importlib
import pkgutil
from itertools import pairwise
from math import exp, log, nan, pi, sqrt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dmpy_core as dm

MODELS = dm.models.catalogue()


def logistic(x):
    return 1 / (1 + exp(-x))


def soft(logits, chosen):
    return 1 / sum(exp(x - logits[chosen]) for x in logits)


def normal(x, mean, sd):
    return exp(-(((x - mean) / sd) ** 2) / 2) / (sd * sqrt(2 * pi))


def biased(rows, bias):
    for r in rows:
        yield [(1 - bias) / 2, bias, (1 - bias) / 2][r.choice], None


def stay_or_shift(rows, epsilon):
    yield 1 / 3, None
    for before, r in pairwise(rows):
        stayed = r.choice == before.choice
        intended = stayed if before.outcome == 1 else (not stayed) / 2
        yield (1 - epsilon) * intended + epsilon / 3, None


def delta(
    rows, beta, alpha=None, alpha_pos=None, alpha_neg=None, q_start=0, forgetting=0,
    alpha_kernel=0, beta_kernel=0, lapse=0, eta=0,
):  # fmt: skip
    q, kernel, attention = [q_start] * 3, [0] * 3, [1] * 3
    for r in rows:
        p = soft([beta * q[i] + beta_kernel * kernel[i] for i in range(3)], r.choice)
        pe = r.outcome - q[r.choice]
        yield p * (1 - lapse) + lapse / 3, pe
        for i in range(3):
            kernel[i] = (1 - alpha_kernel) * kernel[i] + alpha_kernel * (i == r.choice)
            if i == r.choice:
                q[i] += (alpha or (alpha_pos if pe > 0 else alpha_neg)) * attention[i] * pe
                attention[i] = eta * abs(pe) + (1 - eta) * attention[i]
            else:
                q[i] *= 1 - forgetting


def both_options(rows, alpha, beta, alpha_forgone=None):
    q = [0.5, 0.5]  # between outcomes of 0 and 1, or of -1 and 2
    for r in rows:
        pe, other = r.outcome - q[r.choice], 1 - r.choice
        yield soft([beta * x for x in q], r.choice), pe
        q[r.choice] += alpha * pe
        forgone = getattr(r, f"outcome_{other}") if alpha_forgone else 1 - r.outcome
        if forgone == forgone:
            q[other] += (alpha_forgone or alpha) * (forgone - q[other])


def attraction(rows, phi, rho, beta):
    q, n = [0] * 3, [0] * 3
    for r in rows:
        c = r.choice
        yield soft([beta * x for x in q], c), r.outcome - q[c]
        q[c] = (q[c] * phi * n[c] + r.outcome) / (n[c] * rho + 1)
        n[c] = n[c] * rho + 1


def kalman(rows, drift, beta, bonus, q_start):
    """The textbook filter in matrix form, with an outcome SD of 4."""
    mean, covariance = np.full(3, q_start), 10 * 16 * np.eye(3)
    for r in rows:
        seen = np.eye(3)[r.choice]
        pe = r.outcome - seen @ mean
        yield soft(beta * mean + bonus * np.sqrt(np.diag(covariance)) / 4, r.choice), pe
        gain = covariance @ seen / (seen @ covariance @ seen + 16)
        mean = mean + gain * pe
        covariance = covariance - np.outer(gain, seen @ covariance) + drift * 16 * np.eye(3)


def between(v, beta, choice):
    return soft([beta * (1 - v), beta * v], choice)


def volatile(rows, volatility_rate, omega, volatility_start, beta):
    m, w, v = 0, omega, volatility_start
    for r in rows:
        p = logistic(m)
        yield between(p, beta, r.choice), r.outcome - [1 - p, p][r.choice]
        k = (w + v) / (w + v + omega)
        new_m, new_w = m + sqrt(w + v) * ((r.choice == r.outcome) - p), (1 - k) * (w + v)
        v += volatility_rate * ((new_m - m) ** 2 + w + new_w - 2 * (1 - k) * w - v)
        m, w = new_m, new_w


def volatile_numbers(rows, volatility_rate, noise, volatility_start, estimate_sd):
    m, w, v = rows[0].estimate, noise**2, volatility_start * noise**2
    for t, r in enumerate(rows):
        yield normal(r.estimate, m, estimate_sd) if t else nan, r.outcome - m
        k = (w + v) / (w + v + noise**2)
        new_m, new_w = m + k * (r.outcome - m), (1 - k) * (w + v)
        v += volatility_rate * ((new_m - m) ** 2 + w + new_w - 2 * (1 - k) * w - v)
        m, w = new_m, new_w


def delta_numbers(rows, alpha, estimate_sd):
    v = rows[0].estimate
    for t, r in enumerate(rows):
        yield normal(r.estimate, v, estimate_sd) if t else nan, r.outcome - v
        v = (1 - alpha) * v + alpha * r.outcome


def belief(rows, beta, alpha=None, alpha_pos=None, alpha_neg=None, eta=0):
    v = 0.5
    for r in rows:
        pe = r.outcome - v
        yield between(v, beta, r.choice), pe
        v += (alpha or (alpha_pos if r.outcome else alpha_neg)) * pe
        if eta:
            alpha += eta * (pe * pe - alpha)


def confident(rows, alpha, alpha_confidence, m, beta):
    v = c = 0.5
    for r in rows:
        pe = r.outcome - v
        yield between(v, beta / (1 - m * c), r.choice), pe
        c += alpha_confidence * ((2 - abs(pe)) / 2 - c)
        confirms = 0.5 if v == 0.5 else (v > 0.5) == r.outcome
        v += pe * (alpha + confirms * m * c) / (1 + m * c)


def k1(rows, mu, beta, noise=3.0):
    v, log_variance, h = 0.5, log(noise), 0
    for r in rows:
        pe = r.outcome - v
        yield between(v, beta, r.choice), pe
        log_variance += mu * pe * h
        gain = exp(log_variance) / (noise + exp(log_variance))
        v, h = v + gain * pe, (h + gain * pe) * max(0, 1 - gain)


def hgf(rows, omega2, beta, omega3=None, rewards=False):
    """In variances, as the 2011 paper has it."""
    mu2, sigma2, mu3, sigma3, kappa = 0, 0.1, 1, 1, omega3 is not None
    for r in rows:
        p = logistic(mu2)
        delta1 = (r.choice == r.outcome if rewards else r.outcome) - p
        yield between(p, beta, r.choice), -delta1 if rewards and r.choice == 0 else delta1
        e = exp(kappa * mu3 + omega2)
        w2, r2, predicted = e / (sigma2 + e), (e - sigma2) / (sigma2 + e), sigma2 + e
        sigma2 = 1 / (1 / predicted + p * (1 - p))
        mu2 += sigma2 * delta1
        if kappa:
            delta2 = (sigma2 + (sigma2 * delta1) ** 2) / predicted - 1
            sigma3 = 1 / (1 / (sigma3 + exp(omega3)) + w2 * (w2 + r2 * delta2) / 2)
            mu3 += sigma3 * w2 * delta2 / 2


def going(
    rows, alpha, lapse, rho=None, rho_reward=None, rho_punishment=None, go_bias=0, pavlovian_bias=0
):
    go, stay, stimulus = [0] * 4, [0] * 4, [0] * 4
    for r in rows:
        weights = [stay[r.cue], go[r.cue] + go_bias + pavlovian_bias * stimulus[r.cue]]
        reward = r.outcome * (rho or (rho_reward if r.outcome >= 0 else rho_punishment))
        taken = go if r.choice else stay
        yield soft(weights, r.choice) * (1 - lapse) + lapse / 2, reward - taken[r.cue]
        for values in (taken, stimulus):
            values[r.cue] += alpha * (reward - values[r.cue])


def selecting(rows, alpha_pos, alpha_neg, beta):
    q = [0.5] * 6
    for r in rows:
        taken = [r.left, r.right][r.side]
        yield soft([beta * q[r.left], beta * q[r.right]], r.side), r.outcome - q[taken]
        q[taken] += (alpha_pos if r.outcome else alpha_neg) * (r.outcome - q[taken])


def valence(rows, curvature, loss_aversion, consistency, alpha=None, retention=None):
    q = [0] * 4
    for r in rows:
        x, before = (r.gain + r.loss) / 100, q[r.choice]
        u = x**curvature if x >= 0 else -loss_aversion * (-x) ** curvature
        p = soft([(3**consistency - 1) * each for each in q], r.choice)
        if alpha:
            q[r.choice] += alpha * (u - before)
        else:
            q = [retention * q[i] + u * (i == r.choice) for i in range(4)]
        yield p, (q[r.choice] - before) / (alpha or 1)


def orl(rows, alpha_gain, alpha_loss, decay, beta_frequency, beta_recency):
    ev, ef, ps = [0] * 4, [0] * 4, [0] * 4
    for r in rows:
        x = (r.gain + r.loss) / 100
        sign = (x > 0) - (x < 0)
        logits = [ev[i] + beta_frequency * ef[i] + beta_recency * ps[i] for i in range(4)]
        yield soft(logits, r.choice), x - ev[r.choice]
        for i in range(4):
            if i == r.choice:
                ev[i] += (alpha_gain if x >= 0 else alpha_loss) * (x - ev[i])
                ef[i] += (alpha_gain if x >= 0 else alpha_loss) * (sign - ef[i])
                ps[i] = 1
            else:
                ef[i] += (alpha_loss if x >= 0 else alpha_gain) * (-sign / 3 - ef[i])
            ps[i] /= 1 + (3**decay - 1)


def hybrid(rows, alpha1, alpha2, eligibility, w, beta1, beta2, perseveration):
    first, second, last = [0.5, 0.5], [[0.5, 0.5], [0.5, 0.5]], None
    for r in rows:
        planned = [0.7 * max(second[a]) + 0.3 * max(second[1 - a]) for a in (0, 1)]
        net = [w * planned[a] + (1 - w) * first[a] for a in (0, 1)]
        p1 = soft([beta1 * net[a] + perseveration * (a == last) for a in (0, 1)], r.choice1)
        reached = second[r.state]
        pe = r.outcome - reached[r.choice2]
        yield p1 * soft([beta2 * x for x in reached], r.choice2), pe
        first[r.choice1] += alpha1 * (reached[r.choice2] - first[r.choice1])
        reached[r.choice2] += alpha2 * pe
        first[r.choice1] += alpha1 * eligibility * pe
        last = r.choice1


def discounting(factor):
    def loop(rows, k, beta):
        for r in rows:
            offers = [(r.amount_sooner, r.delay_sooner), (r.amount_later, r.delay_later)]
            yield soft([beta * x * factor(k * delay) for x, delay in offers], r.choice), None

    return loop


def prospects(rows, curvature, loss_aversion, beta):
    for r in rows:
        gamble = 0.5 * r.gain**curvature - 0.5 * loss_aversion * abs(r.loss) ** curvature
        yield soft([beta * r.certain**curvature, beta * gamble], r.choice), None


def random_trials(kind, seed, n=60):
    rng = np.random.default_rng(seed)

    def pick(*values):
        return rng.choice(values, n)

    side, pair = pick(0, 1), pick(0, 2, 4)
    left = pair + pick(0, 1)
    pairs = {"left": left, "right": 2 * pair + 1 - left, "side": side}
    feedback = {"outcome_0": pick(-1, 2, nan), "outcome_1": pick(-1, 2, nan)}
    columns = {
        "two": {},
        "three": {"choice": pick(0, 1, 2)},
        "signed": {"choice": pick(0, 1, 2), "outcome": pick(-1, 0, 1)},
        "feedback": {**feedback, "outcome": pick(-1, 2)},
        "numbers": {"outcome": rng.normal(150, 30, n), "estimate": rng.normal(150, 30, n)},
        "cues": {"cue": pick(0, 1, 2, 3), "outcome": pick(-1, 0, 1)},
        "sides": pairs,
        "stimuli": {**pairs, "choice": np.where(side, pairs["right"], left)},
        "decks": {"choice": pick(0, 1, 2, 3), "gain": pick(50, 100), "loss": pick(0, -50, -250)},
        "stages": {"choice1": side, "state": pick(0, 1), "choice2": pick(0, 1)},
        "delays": {
            "amount_sooner": pick(5, 10), "delay_sooner": pick(0, 7),
            "amount_later": pick(12, 30), "delay_later": pick(14, 90),
        },
        "gambles": {"gain": pick(2, 9), "loss": pick(0, -6, 3), "certain": pick(0, 4)},
    }  # fmt: skip
    return pd.DataFrame({"subject": "s1", "choice": side, "outcome": pick(0, 1), **columns[kind]})


LOOPS = {
    "biased_random": (biased, "three"),
    "win_stay_lose_shift": (stay_or_shift, "signed"),
    "delta_rule": (delta, "signed"),
    "delta_rule_free_start": (delta, "signed"),
    "delta_rule_two_rates": (delta, "signed"),
    "delta_rule_forgetting": (delta, "signed"),
    "delta_rule_choice_kernel": (delta, "signed"),
    "delta_rule_lapse": (delta, "signed"),
    "delta_rule_counterfactual": (both_options, "two"),
    "delta_rule_full_feedback": (both_options, "feedback"),
    "pearce_hall": (lambda rows, **values: delta(rows, **values, q_start=0.5), "three"),
    "experience_weighted_attraction": (attraction, "signed"),
    "kalman_filter": (kalman, "signed"),
    "volatile_kalman_filter": (volatile, "two"),
    "hgf_bandit": (lambda rows, **values: hgf(rows, **values, rewards=True), "two"),
    "rescorla_wagner": (belief, "two"),
    "dual_rate": (belief, "two"),
    "metalearning": (confident, "two"),
    "sutton_k1": (k1, "two"),
    "squared_error_rate": (belief, "two"),
    "hgf_two_level": (hgf, "two"),
    "hgf_three_level": (hgf, "two"),
    "delta_rule_continuous": (delta_numbers, "numbers"),
    "volatile_kalman_filter_continuous": (volatile_numbers, "numbers"),
    **dict.fromkeys([name for name in MODELS if name.startswith("go_nogo")], (going, "cues")),
    "probabilistic_selection": (selecting, "stimuli"),
    "probabilistic_selection_by_side": (selecting, "sides"),
    "iowa_pvl_delta": (valence, "decks"),
    "iowa_pvl_decay": (valence, "decks"),
    "iowa_orl": (orl, "decks"),
    "two_step_hybrid": (hybrid, "stages"),
    "hyperbolic_discounting": (discounting(lambda x: 1 / (1 + x)), "delays"),
    "exponential_discounting": (discounting(lambda x: exp(-x)), "delays"),
    "prospect_theory": (prospects, "gambles"),
}


def likely_values(model, data, seed):
    """A draw from the middle of each prior."""
    rng = np.random.default_rng(seed)
    priors = {name: p.individual for name, p in dm.trace(model, data).parameters.items()}
    return {
        name: float(prior.bounds.to_natural(prior.quantile(rng.uniform(0.15, 0.6))))
        for name, prior in priors.items()
    }


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=2)
@given(seed=st.integers(0, 10_000))
def test_the_kernel_agrees_with_a_plain_loop(name, seed):
    loop, kind = LOOPS[name]
    data = random_trials(kind, seed)
    values = likely_values(MODELS[name], data, seed)
    if "estimate_sd" in values:
        values["estimate_sd"] += 10  # the plain loop's density would underflow
    table = dm.evaluate(MODELS[name], data, values, engine="kernel")
    likelihood, pe = zip(*loop(list(data.itertuples()), **values), strict=True)
    assert_allclose(table["log_lik"], np.log(likelihood), rtol=1e-8, atol=1e-10)
    if pe[0] is not None:
        assert_allclose(table["pe"], pe, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_the_listed_columns_are_those_that_the_model_reads(name):
    entry = dm.models.describe(MODELS[name])
    data = random_trials(LOOPS[name][1], 0)[["subject", *entry.columns]]
    assert set(dm.trace(MODELS[name], data).data_columns) <= set(entry.columns)
    assert MODELS[name].name == name
    assert entry.summary.endswith(".") and len(entry.summary) < 100
    assert "(" in entry.source


@pytest.mark.parametrize("name", [n for n in MODELS if LOOPS[n][1] in ("signed", "feedback")])
def test_points_change_only_the_units_of_the_default_priors(name):
    model, data = MODELS[name], random_trials(LOOPS[name][1], 1)
    points = data.assign(**{column: 100 * data[column] for column in data.filter(like="outcome")})
    if "outcome" in model.coding:
        with pytest.raises(dm.DataError, match="needs it coded"):
            dm.trace(model, points)
        return
    plain, scaled = (
        dm.evaluate(model, each, likely_values(model, each, 2)) for each in (data, points)
    )
    assert_allclose(scaled["log_lik"], plain["log_lik"], rtol=1e-3)
    assert_allclose(scaled["pe"], 100 * plain["pe"], rtol=1e-3, atol=0.1)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in MODELS
        if LOOPS[name][1] in ("two", "sides", "stimuli") and name != "delta_rule_counterfactual"
    ],
)
def test_a_start_of_one_half_refuses_signed_outcomes(name):
    data = random_trials(LOOPS[name][1], 0)
    with pytest.raises(dm.DataError, match=rf"(?s)'outcome' is -1 .*{name} needs it coded"):
        dm.trace(MODELS[name], data.assign(outcome=2 * data["outcome"] - 1))


@pytest.mark.parametrize(
    ("name", "column", "change"),
    [
        ("go_nogo", "cue", lambda x: x + 1),
        ("go_nogo", "outcome", lambda x: x * 10),
        ("two_step_hybrid", "state", lambda x: x + 1),
        ("probabilistic_selection_by_side", "left", lambda x: x + 1),
        ("iowa_orl", "gain", lambda x: -x),
    ],
)
def test_other_codings_are_refused(name, column, change):
    data = random_trials(LOOPS[name][1], 0)
    with pytest.raises(dm.DataError, match=rf"(?s)'{column}' is .*needs it coded"):
        dm.trace(MODELS[name], data.assign(**{column: change(data[column])}))


def test_dmpys_functions_run_on_plain_floats():
    learning, observation = dm.learning, dm.observation
    assert learning.rescorla_wagner(1, 0, 0.5, 0.3) == pytest.approx((0.65, 0.5))
    assert learning.dual_lr_qlearning(0, 0, 0.5, 0.3, 0.1) == pytest.approx((0.45, -0.5, -0.05))
    assert learning.uncertainty_dlr(1, 0, 0.5, 0.3, 0.2) == pytest.approx((0.65, 0.29, 0.5))
    # Confidence becomes 0.5 + 0.5 * (0.9 - 0.5) = 0.7, so m * c is 0.35.
    assert learning.metalearning_pe(1, 0, 0.8, 0.5, 0.2, 0.5, 0.5) == pytest.approx(
        (0.8 + 0.2 * 0.55 / 1.35, 0.7, 0.55 / 1.35, 0.2 / 1.35, 0.2)
    )
    assert learning.sk1(1, 0, 0.5, 9, 0, 0.1, 2) == pytest.approx(
        (0.75, log(2), 0.125, 0.5, 0.5, 2)
    )
    assert observation.softmax(0.7, 3) == pytest.approx((between(0.7, 3, 1),))
    for function, b in [
        (observation.softmax_c, 3 / 0.8),
        (observation.softmax_ml, 3 / 0.8),
        (observation.softmax_ml2, 3 / (1 - 0.4 * np.tanh(0.5))),
    ]:
        probability, (sharpened,) = function(0.7, 0.5, 3, 0.4)
        assert (probability, sharpened) == pytest.approx((between(0.7, b, 1), b))


def test_an_hgf_whose_precision_turns_negative_gives_no_result():
    results = dm.learning.hgf_binary(0, 0, 0, 6, 0, 0.2, 0.1, 0, 0, 1, 0, 0.1)
    assert np.isnan(results[2]) and np.isnan(results[4])


def test_an_hgf_that_fails_just_before_the_end_has_no_likelihood():
    model = dm.models.hgf_three_level.replace(states={"mu2": 6, "mu3": 0, "pi2": 0.2, "pi3": 0.1})
    data = pd.DataFrame({"subject": "s1", "outcome": [0, 1], "choice": [1, 1]})
    with pytest.raises(dm.FitError, match="trial 2"):
        dm.evaluate(model, data, {"omega2": 0, "omega3": log(0.1), "beta": 1})


@pytest.mark.parametrize(
    ("for_rewards", "for_option_1"),
    [("delta_rule_counterfactual", "rescorla_wagner"), ("hgf_bandit", "hgf_three_level")],
)
def test_the_two_meanings_of_outcome_give_one_likelihood(for_rewards, for_option_1):
    rewards = random_trials("two", 3)
    right = rewards.assign(outcome=(rewards["choice"] == rewards["outcome"]).astype(int))
    values = likely_values(MODELS[for_rewards], rewards, 3)
    one = dm.evaluate(MODELS[for_rewards], rewards, values)
    other = dm.evaluate(MODELS[for_option_1], right, values)
    assert_allclose(one["log_lik"], other["log_lik"])
    assert_allclose(one["pe"], other["pe"] * (2 * rewards["choice"] - 1))


def test_a_file_that_is_named_as_a_model_does_not_hide_it():
    for file in pkgutil.iter_modules(dm.models.__path__):
        importlib.import_module(f"dmpy_core.models.{file.name}")
    assert all(isinstance(getattr(dm.models, name), dm.Model) for name in MODELS)
