"""Slips that only the data show are refused, and poor learners and poor models are not."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import dmpy_core as dm

FREE = {"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0)}
# Each gives the logit of option 1 from the difference in value and the last choice, as -1 or 1.
PLAYERS = {
    "learner": lambda lead, last: 5 * lead,
    "poor learner": lambda lead, last: lead,
    "sticky learner": lambda lead, last: 2 * lead + 2 * last,
    "coin": lambda lead, last: 0 * lead,
    "biased": lambda lead, last: 0 * lead + 2,
    "perseverator": lambda lead, last: 2 * last,
    "alternator": lambda lead, last: -2 * last,
}


def study(player="learner", subjects=12, trials=120, block=20, chances=(0.8, 0.2)):
    rng, rows = np.random.default_rng(0), []
    q, choice, each = np.full((subjects, 2), 0.5), np.ones(subjects), np.arange(subjects)
    for t in range(trials):
        logit = PLAYERS[player](q[:, 1] - q[:, 0], 2 * choice - 1)
        choice = 1 * (rng.random(subjects) < expit(logit))
        outcome = 1 * (rng.random(subjects) < np.where(choice == t // block % 2, *chances))
        q[each, choice] += 0.35 * (outcome - q[each, choice])
        rows += zip(each, choice, outcome, strict=True)
    return pd.DataFrame(rows, columns=["subject", "choice", "outcome"])


def converted(data):
    return data.assign(outcome=np.where(data["choice"] == 1, data["outcome"], 1 - data["outcome"]))


def delta(o, t, choice, q, alpha):
    q[choice] += alpha * (o - q[choice])
    return q


def bandit_model(observation, learning=delta):
    return dm.Model(learning, observation, {"q": [0.5, 0.5]}, FREE)


def of_option_0(q, beta):
    return expit(beta * (q[0] - q[1]))


RIGHT = bandit_model(lambda q, beta: [of_option_0(q, beta), 1 - of_option_0(q, beta)])


def median_rate(model, data):
    found = dm.fit(model, data, "map", seed=0, cores=1).parameters
    return found.query("parameter == 'alpha'").estimate.median()


@pytest.mark.parametrize("subjects", [1, 12])
@pytest.mark.parametrize(
    "observation", [of_option_0, lambda q, beta: dm.observation.softmax_over(beta * q)[::-1]]
)
def test_the_probability_of_the_wrong_option(observation, subjects):
    with pytest.raises(dm.ModelError, match=r"(?s)other option's.*\[p, 1 - p\].*as_written"):
        dm.fit(bandit_model(observation), study(subjects=subjects))


def test_the_advice_on_the_wrong_option_gives_the_true_rate():
    assert median_rate(RIGHT, study()) == pytest.approx(0.35, abs=0.07)


def test_the_wrong_option_without_learning():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    data = pd.DataFrame({"subject": 1, "x": x, "choice": 1 * (rng.random(300) > expit(2 * x))})
    positive = dm.Model(None, lambda x, w: expit(w * x), parameters={"w": dm.Parameter(0)})
    with pytest.raises(dm.ModelError, match="other option's"):
        dm.trace(positive, data)
    fit = dm.fit(positive.replace(parameters={"w": dm.Parameter()}), data, "mle", cores=1)
    assert fit.parameters.estimate.item() == pytest.approx(-2, abs=0.5)


@pytest.mark.parametrize("name", ["rescorla_wagner", "dual_rate", "sutton_k1", "hgf_three_level"])
def test_rewards_for_a_model_of_which_option_was_right(name):
    model, data = getattr(dm.models, name), study()
    data.loc[::17, ["choice", "outcome"]] = np.nan
    with pytest.raises(dm.ModelError, match=r"(?s)holds the reward.*delta_rule.*np\.where"):
        dm.trace(model, data)
    assert dm.trace(model, converted(data)).name == name


def test_the_converse_and_its_advice():
    data = converted(study())
    with pytest.raises(dm.ModelError, match="holds whether option 1 was right") as raised:
        dm.trace(RIGHT, data)
    exec(str(raised.value).splitlines()[2].strip(), {"data": data, "np": np})
    assert median_rate(RIGHT, data) == pytest.approx(0.35, abs=0.07)


def test_exchanged_columns():
    data = study().rename(columns={"choice": "outcome", "outcome": "choice"})
    with pytest.raises(dm.ModelError, match="'outcome' and 'choice' are exchanged"):
        dm.trace(dm.models.delta_rule, data)


def test_outcome_and_choice_exchanged_inside_the_function():
    model = bandit_model(
        RIGHT.observation, lambda o, t, choice, q, alpha: delta(choice, t, o, q, alpha)
    )
    with pytest.raises(dm.ModelError, match="in each other's place"):
        dm.trace(model, study(subjects=24, chances=(0.6, 0.1)))


def test_a_model_can_be_meant_as_written():
    traced = dm.trace(bandit_model(of_option_0).replace(as_written=True), study())
    table = dm.evaluate(dm.trace(traced, study()), study(), {"alpha": 0.3, "beta": 2})
    np.testing.assert_allclose(table.prediction, expit(2 * (table.q_0 - table.q_1)))


@pytest.mark.parametrize("player", PLAYERS)
@pytest.mark.parametrize(
    "task", [{}, {"block": 999}, {"chances": (1, 0)}, {"chances": (0.3, 0.05)}, {"subjects": 2}]
)
def test_no_player_is_taken_for_a_slip(player, task):
    data = study(player, **task)
    for model in (RIGHT, dm.models.win_stay_lose_shift, dm.models.delta_rule_choice_kernel):
        assert dm.trace(model, data).name == model.name
    assert dm.trace(dm.models.rescorla_wagner, converted(data)).name == "rescorla_wagner"
