"""Every built-in is simulated in its own task, and a fit finds the values that made the data."""

import numpy as np
import pandas as pd
import pytest

import dmpy_core as dm

MODELS = dm.models.catalogue()
SUBJECTS, TRIALS = 24, 2400


def ready(task):
    return lambda rng: (task.design(SUBJECTS, TRIALS, seed=1), task)


def one_design(rng, **columns):
    """The same trials for everyone, each column drawn from its listed values."""
    drawn = {name: rng.choice(values, TRIALS) for name, values in columns.items()}
    return pd.DataFrame({"trial": range(TRIALS), **drawn})


def full_feedback(rng):
    better = np.where(np.arange(TRIALS) // 20 % 2, 0.75, 0.25)
    outcomes = {f"outcome_{k}": rng.binomial(1, p) for k, p in enumerate([1 - better, better])}
    return pd.DataFrame(outcomes), None


def right_option(rng):
    """Stable and volatile stretches, in which the outcome says whether option 1 was right."""
    lengths = np.tile([60, 15, 15, 15, 15], TRIALS // 120)
    probability = np.repeat(np.resize([0.85, 0.15], len(lengths)), lengths)
    return pd.DataFrame({"outcome": rng.binomial(1, probability)}), None


def rewards_for_right_option(rng):
    right = right_option(rng)[0]["outcome"]
    return pd.DataFrame({"outcome_0": 1 - right, "outcome_1": right}), None


def change_points(rng):
    means = np.repeat(rng.uniform(50, 250, TRIALS // 20), 20)
    first = np.where(np.arange(TRIALS) == 0, 150, np.nan)
    return pd.DataFrame({"outcome": rng.normal(means, 20), "estimate": first}), None


def in_blocks(make, length):
    def blocks(rng):
        design, task = make(rng)
        return design.assign(block=np.arange(len(design)) // length), task

    return blocks


def selection(by_side):
    def reward(row, responses, rng):
        choice = int(responses["choice"])
        stimulus = int(row[["left", "right"][choice]]) if by_side else choice
        return {"outcome": int(rng.random() < [0.8, 0.2, 0.7, 0.3, 0.6, 0.4][stimulus])}

    def make(rng):
        design = one_design(rng, left=range(6))
        return design.assign(right=design["left"] ^ 1), reward

    return in_blocks(make, 120)


def iowa(rng):
    def card(row, responses, rng):
        deck = int(responses["choice"])
        loses = rng.random() < [0.5, 0.1, 0.5, 0.1][deck]
        return {"gain": [100, 100, 50, 50][deck], "loss": -loses * [250, 1250, 50, 250][deck]}

    return one_design(rng), card


def delays(rng):
    offers = {"amount_later": range(11, 50), "delay_later": [7, 15, 30, 60, 120, 180]}
    return one_design(rng, amount_sooner=[10], delay_sooner=[0, 2], **offers), None


def gambles(rng):
    design = one_design(rng, gain=range(2, 25), loss=range(-12, 0), certain=range(1, 10))
    is_mixed = np.arange(TRIALS) % 2
    design["loss"] *= is_mixed
    design["certain"] *= 1 - is_mixed
    return design, None


REVERSAL = ready(dm.tasks.reversal_bandit())
THREE_ARMS = ready(dm.tasks.reversal_bandit([0.8, 0.4, 0.2]))
POINTS = ready(dm.tasks.drifting_bandit(4, sd=4))
GO_NOGO = in_blocks(ready(dm.tasks.go_nogo()), 120)
IOWA = in_blocks(iowa, 100)

RATE, BETA, LAPSE = (0.1, 0.8), (2, 7), (0.01, 0.4)
DELTA = {"alpha": RATE, "beta": BETA}
TWO_RATES = {"alpha_pos": RATE, "alpha_neg": RATE, "beta": BETA}
BELIEF = {"beta": (1.5, 5)}
HGF = {"omega2": (-5, -2), "omega3": -6, **BELIEF}
GO = {"alpha": (0.05, 0.5), "lapse": LAPSE}
BIASES = {"go_bias": (-1, 1.5), "pavlovian_bias": (-0.2, 0.8)}
PVL = {"curvature": (0.2, 0.9), "loss_aversion": (0.3, 2.5)}
DISCOUNTING = {"k": (0.005, 0.05), "beta": (0.2, 1)}

# A pair is the range of a parameter that must be recovered. A single number is the true value of
# one that the task hardly constrains: it is still fitted, and must not spoil the others.
CASES = {
    "biased_random": (THREE_ARMS, {"bias": (0.1, 0.9)}),
    "win_stay_lose_shift": (THREE_ARMS, {"epsilon": (0.05, 0.9)}),
    "delta_rule": (THREE_ARMS, DELTA),
    "delta_rule_free_start": (
        in_blocks(POINTS, 30),
        {"alpha": RATE, "beta": (0.05, 0.2), "q_start": (30, 70)},
    ),
    "delta_rule_two_rates": (THREE_ARMS, TWO_RATES),
    "delta_rule_forgetting": (THREE_ARMS, {**DELTA, "forgetting": (0.02, 0.6)}),
    "delta_rule_choice_kernel": (
        THREE_ARMS,
        {**DELTA, "alpha_kernel": (0.1, 0.9), "beta_kernel": (1, 3)},
    ),
    "delta_rule_lapse": (THREE_ARMS, {"alpha": RATE, "beta": (4, 12), "lapse": LAPSE}),
    "delta_rule_counterfactual": (REVERSAL, {"alpha": RATE, **BELIEF}),
    "delta_rule_full_feedback": (full_feedback, {**DELTA, "alpha_forgone": RATE}),
    "pearce_hall": (
        in_blocks(THREE_ARMS, 60),
        {"alpha": (0.2, 0.9), "beta": (3, 9), "eta": (0.02, 0.9)},
    ),
    "experience_weighted_attraction": (
        in_blocks(THREE_ARMS, 20),
        {"phi": (0.2, 0.9), "rho": (0.05, 0.9), "beta": BETA},
    ),
    "kalman_filter": (
        in_blocks(POINTS, 30),
        {"drift": (0.05, 1), "beta": (0.05, 0.2), "bonus": (-0.5, 1), "q_start": (30, 70)},
    ),
    "volatile_kalman_filter": (
        in_blocks(rewards_for_right_option, 30),
        {"volatility_start": (0.05, 2), "volatility_rate": 0.2, "omega": 0.5, **BELIEF},
    ),
    "hgf_bandit": (rewards_for_right_option, HGF),
    "rescorla_wagner": (right_option, {"alpha": RATE, **BELIEF}),
    "dual_rate": (right_option, {**TWO_RATES, **BELIEF}),
    "metalearning": (
        in_blocks(right_option, 30),
        {"alpha": (0.05, 0.5), "m": (0.05, 0.95), "alpha_confidence": 0.5, "beta": (1, 4)},
    ),
    "sutton_k1": (right_option, {"mu": (0.1, 4), **BELIEF}),
    "squared_error_rate": (
        in_blocks(right_option, 20),
        {"alpha": RATE, "eta": (0.02, 0.6), **BELIEF},
    ),
    "hgf_two_level": (right_option, {"omega2": (-4, 0), **BELIEF}),
    "hgf_three_level": (right_option, HGF),
    "delta_rule_continuous": (change_points, {"alpha": RATE, "estimate_sd": (3, 20)}),
    "volatile_kalman_filter_continuous": (
        change_points,
        {"volatility_rate": RATE, "noise": (10, 60), "volatility_start": 1, "estimate_sd": (3, 10)},
    ),
    "go_nogo": (GO_NOGO, {**GO, "rho": (3, 12)}),
    "go_nogo_bias": (GO_NOGO, {**GO, "rho": (3, 12), "go_bias": (-1, 1.5)}),
    "go_nogo_pavlovian": (GO_NOGO, {**GO, "rho": (3, 12), **BIASES}),
    "go_nogo_two_sensitivities": (
        GO_NOGO,
        {**GO, "rho_reward": (3, 12), "rho_punishment": (3, 12), **BIASES},
    ),
    "probabilistic_selection": (selection(by_side=False), TWO_RATES),
    "probabilistic_selection_by_side": (selection(by_side=True), TWO_RATES),
    "iowa_pvl_delta": (IOWA, {"alpha": (0.05, 0.5), "consistency": (0.8, 1.8), **PVL}),
    "iowa_pvl_decay": (IOWA, {"retention": (0.3, 0.9), "consistency": (0.3, 0.9), **PVL}),
    "iowa_orl": (
        IOWA,
        {
            "alpha_gain": (0.05, 0.5),
            "alpha_loss": (0.02, 0.3),
            "decay": (0.1, 1),
            "beta_frequency": (0, 3),
            "beta_recency": (1, 4),
        },
    ),
    "two_step_hybrid": (
        ready(dm.tasks.two_step()),
        {
            **dict.fromkeys(["alpha1", "alpha2"], RATE),
            **dict.fromkeys(["eligibility", "w"], (0.05, 0.95)),
            **dict.fromkeys(["beta1", "beta2"], (3, 10)),
            "perseveration": (-0.5, 1),
        },
    ),
    "hyperbolic_discounting": (delays, DISCOUNTING),
    "exponential_discounting": (delays, DISCOUNTING),
    "prospect_theory": (
        gambles,
        {"curvature": (0.6, 1.1), "loss_aversion": (0.7, 3), "beta": (0.5, 3)},
    ),
}


def simulated(name):
    """The model as it is fitted, its simulated data, and the true values."""
    make, ranges = CASES[name]
    rng = np.random.default_rng(0)
    design, task = make(rng)
    model = MODELS[name].replace(reset_on=["block"]) if "block" in design else MODELS[name]
    truth = pd.DataFrame(
        {
            parameter: rng.permutation(np.linspace(*np.broadcast_to(ends, 2), SUBJECTS))
            for parameter, ends in ranges.items()
        },
        index=[f"sub-{number + 1:02d}" for number in range(SUBJECTS)],
    )
    return model, dm.simulate(model, design, truth, task=task, seed=0), truth


@pytest.mark.filterwarnings("ignore:.*At a bound, or not identified")
@pytest.mark.parametrize("name", MODELS)
def test_recovery(name):
    model, data, truth = simulated(name)
    fit = dm.fit(model, data, method="map", seed=0, cores=1)
    found = fit.parameters.pivot(index="subject", columns="parameter", values="estimate")
    assert set(found) == set(truth)
    for parameter, ends in CASES[name][1].items():
        if isinstance(ends, tuple):
            error = found[parameter] - truth[parameter]
            assert found[parameter].corr(truth[parameter], method="spearman") > 0.7, parameter
            assert abs(error.median()) < 0.15 * (ends[1] - ends[0]), parameter
