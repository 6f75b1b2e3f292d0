"""Arguments and returns that could mean another model are refused, and the advice is right."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import dmpy_core as dm

RNG, ROWS = np.random.default_rng(0), 60
DATA = pd.DataFrame(
    {
        "subject": "a",
        "choice": RNG.integers(2, size=ROWS),
        "outcome": RNG.integers(2, size=ROWS),
        "cue": RNG.integers(2, size=ROWS),
        "points": RNG.integers(9, size=ROWS),
        "trial": np.arange(ROWS) + 1,
    }
)
Q, QK, V = {"q": [0, 0]}, {"q": [0, 0], "k": [0, 0]}, {"v": 0.5}
FREE = {"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0)}


def log_lik(learning, observation, states=Q, data=DATA, **options):
    model = dm.Model(learning, observation, states, FREE, **options)
    return dm.evaluate(model, data, {"alpha": 0.3, "beta": 3}).log_lik.sum()


def by_hand(outcomes=DATA.outcome, kernel=0, bias=0, cues=0 * DATA.cue):
    q, k, total = np.zeros((2, 2)), np.zeros(2), 0
    for choice, outcome, cue in zip(DATA.choice, outcomes, cues, strict=True):
        total += np.log(softmax(3 * q[cue] + kernel * k + [0, bias])[choice])
        q[cue, choice] += 0.3 * (outcome - q[cue, choice])
        k = 0.5 * k + (np.arange(2) == choice)
    return pytest.approx(total)


def delta(o, t, choice, q, alpha):
    q[choice] += alpha * (o - q[choice])
    return q


def soft(q, beta):
    return softmax(beta * q)


def first(q, beta):
    return expit(beta * (q[0] - q[1]))


def logistic(v, beta):
    return expit(beta * (2 * v - 1))


@pytest.mark.parametrize(
    "observation",
    [
        lambda q, beta: (first(q, beta), 1 - first(q, beta)),
        lambda q, beta: (1 - first(q, beta), first(q, beta)),
        lambda q, beta: (first(q, beta), first(q, -beta), q[0]),
        lambda q, beta: tuple(soft(q, beta) + 1e-10),
        lambda q, beta: tuple(np.clip(soft(q, beta), 0.2, 0.8)),
        lambda q, beta: tuple(np.maximum(soft(q, beta), 0.001)),
        lambda q, beta, cue: tuple(soft(q, beta * 500 * (cue == 1))),
        lambda q, beta: tuple(softmax(beta * np.append(q, 0))),
    ],
)
def test_a_tuple_of_probabilities(observation):
    with pytest.raises(dm.ModelError, match=r"sum to 1.*a list: \[p0, p1"):
        log_lik(delta, observation)


@pytest.mark.parametrize(
    "observation",
    [
        lambda q, beta: [first(q, beta), 1 - first(q, beta)],
        lambda q, beta: (1 - first(q, beta), [first(q, beta)]),
        lambda q, beta: (1 - first(q, beta), q[0], 0.5),
        lambda q, beta: {1: 1 - first(q, beta), 0: first(q, beta)},
        lambda q, beta: (dict(enumerate(soft(q, beta))), q[0]),
        lambda values, beta: soft(values, beta),
    ],
)
def test_forms_that_say_which_option_is_which(observation):
    assert log_lik(delta, observation) == by_hand()


@pytest.mark.parametrize("keys", [("left", "right"), (1, 2)])
def test_a_dictionary_of_anything_but_options(keys):
    with pytest.raises(dm.ModelError, match=r"dictionary.*list or array, from option 0"):
        log_lik(delta, lambda q, beta: dict(zip(keys, soft(q, beta), strict=True)))


def action_indexes(a, r, q, alpha):
    q[a] += alpha * (r - q[a])
    return q


def action_branches(r, a, q, alpha):
    if a == 0:
        return q + alpha * (r - q) * [1, 0]
    return q + alpha * (r - q) * [0, 1]


def action_second(r, a, q, alpha):
    q[a] += alpha * (r - q[a])
    return q


def reward_is_tested(a, won, q, alpha):
    q[a] += alpha * ((1 if won > 0 else -1) - q[a])
    return q


def cue_second(outcome, cue, choice, q, alpha):
    return delta(outcome, 0, choice, q, alpha / (1 + cue))


@pytest.mark.parametrize(
    "learning", [action_indexes, action_branches, action_second, reward_is_tested, cue_second]
)
def test_something_else_in_the_place_of_the_trial_number(learning):
    with pytest.raises(dm.ModelError, match=r"the trial number, but .*Write \(outcome, t, "):
        log_lik(learning, soft)


@pytest.mark.parametrize(
    ("learning", "bind"),
    [
        (lambda o, trial, choice, q, alpha: delta(o, 0, choice, q, alpha * (trial > 0)), {}),
        (lambda o, nth, choice, q, alpha: delta(o, 0, choice, q, alpha * (nth > 0)), {"nth": "t"}),
        (lambda o, cue, choice, q, alpha: delta(o, 0, choice, q, alpha * (cue > 0)), {"cue": "t"}),
    ],
)
def test_the_trial_number_under_other_names(learning, bind):
    expected = by_hand(DATA.outcome * (DATA.trial > 1))
    assert log_lik(learning, soft, bind=bind) == expected


def test_the_trial_number_used_as_one_needs_no_word():
    def learn(o, runde, choice, q, seen, alpha):
        seen[choice] = runde
        return delta(o, 0, choice, q, alpha), seen / (1 + 0 * np.exp(-runde))

    assert log_lik(learn, soft, Q | {"seen": [0, 0]}) == by_hand()
    assert (
        log_lik(lambda o, cue, choice, q, alpha: delta(o, 0, choice, q, alpha), soft) == by_hand()
    )


def test_a_columns_name_in_the_place_of_the_outcome():
    def learn(points, t, choice, q, alpha):
        return delta(points, t, choice, q, alpha)

    with pytest.raises(dm.ModelError, match=r"'points': 'points'.*'points': 'outcome'"):
        log_lik(learn, soft)
    assert log_lik(learn, soft, bind={"points": "points"}) == by_hand(DATA.points)
    assert log_lik(learn, soft, bind={"points": "outcome"}) == by_hand()
    assert log_lik(learn, soft, data=DATA.assign(points=DATA.outcome)) == by_hand()


def test_the_outcome_taken_twice():
    with pytest.raises(dm.ModelError, match="outcome twice"):
        log_lik(lambda action, t, outcome, q, alpha: delta(outcome, t, action, q, alpha), soft)


def test_a_column_named_like_an_argument_with_a_default():
    def choose(q, beta, bias=0):
        return expit(beta * (q[1] - q[0]) + bias)

    data = DATA.assign(Bias=2.0)
    with pytest.raises(dm.ModelError, match=r"'bias': 'Bias'.*partial\(choose, bias=0\)"):
        log_lik(delta, choose, data=data)
    assert log_lik(delta, choose, data=data, bind={"bias": "Bias"}) == by_hand(bias=2)
    assert log_lik(delta, partial(choose, bias=0), data=data) == by_hand()
    assert log_lik(delta, choose, data=DATA.assign(bias=0)) == by_hand()


def kernel(o, t, choice, k, q, alpha):
    new_q, new_k = delta(o, t, choice, q, alpha), 0.5 * k + (np.arange(2) == choice)
    return new_k, new_q


def both(q, k, beta):
    return softmax(beta * q + k)


def test_a_misspelt_state():
    with pytest.raises(dm.ModelError, match=r"takes 'Q'.*also passed as 'k'"):
        log_lik(kernel, lambda Q, k, beta: both(Q, k, beta), QK)
    with pytest.raises(dm.ModelError, match=r"takes 'bta'.*also passed as 'q'"):
        log_lik(delta, lambda bta, q, beta: soft(q, beta * bta))
    assert log_lik(kernel, both, QK) == by_hand(kernel=1)


def test_an_unknown_name_among_several_states():
    def choose(values, beta):
        return soft(values, beta)

    with pytest.raises(dm.ModelError, match=r"never see 'q'.*'observation.values': 'q'"):
        log_lik(kernel, choose, QK)
    assert log_lik(kernel, choose, QK, bind={"observation.values": "q"}) == by_hand()
    assert log_lik(kernel, soft, QK) == by_hand()


def test_a_column_named_like_a_state():
    def choose(value, beta):
        return soft(value * np.ones(2), beta)

    data = DATA.assign(value=10)
    with pytest.raises(dm.ModelError, match="the state 'q' or the data's column 'value'"):
        log_lik(delta, choose, data=data)
    assert log_lik(delta, choose, data=data, bind={"value": "q"}) == by_hand()


def named_and_swapped(o, t, choice, k, q, alpha):
    new_k, new_q = kernel(o, t, choice, k, q, alpha)
    return new_q, new_k


def error_first(o, t, v, alpha):
    pe = o - v
    value = v + alpha * pe
    return pe, value


def mean_last(o, t, v, w, alpha):
    gain = w / (w + alpha)
    return (1 - gain) * w, v + gain * (o - v)


def rate_first(o, t, v, w, alpha):
    return w + alpha * (abs(o - v) - w), v + w * (o - v)


@pytest.mark.parametrize(
    ("learning", "observation", "states"),
    [
        (named_and_swapped, both, QK),
        (lambda o, t, choice, k, q, alpha: kernel(o, t, choice, k, q, alpha)[::-1], both, QK),
        (error_first, logistic, V),
        (lambda o, t, v, alpha: (v - o, v + alpha * (o - v)), logistic, V),
        (lambda o, t, v, alpha: (alpha * (o - v), v + alpha * (o - v)), logistic, V),
        (lambda o, t, v, alpha: (v, v + alpha * (o - v)), logistic, V),
        (mean_last, logistic, V | {"w": 1}),
        (rate_first, logistic, V | {"w": 1}),
    ],
)
def test_swapped_returns(learning, observation, states):
    with pytest.raises(dm.ModelError, match=r"(?s)behaves as its next value.*Write: return"):
        log_lik(learning, observation, states)


def test_states_that_forget_or_shift_are_not_swapped():
    def remember(o, t, last, v, alpha):
        return o, last * 1, v - o, alpha * last

    def named(o, t, v, alpha):
        new_v = o
        return new_v, v + alpha * (o - v)

    for learning, states, lag in ((remember, V | {"last": 0.5}, 2), (named, V, 1)):
        p = logistic(DATA.outcome.shift(lag, fill_value=0).where(DATA.trial > lag, 0.5), 3)
        expected = np.log(np.where(DATA.choice, p, 1 - p)).sum()
        assert log_lik(learning, logistic, states) == pytest.approx(expected)


def test_an_output_before_the_prediction():
    def choose(v, beta):
        p = logistic(v, beta)
        return v, p

    with pytest.raises(dm.ModelError, match=r"beta would have no effect.*return p, v"):
        log_lik(dm.learning.rescorla_wagner, choose, V)


@pytest.mark.parametrize("data", [DATA, DATA.drop(columns="cue")])
def test_bind_reaches_both_functions(data):
    def learn(o, t, choice, cue, q, alpha):
        q[cue, choice] += alpha * (o - q[cue, choice])
        return q

    data, states = data.assign(picture=DATA.points % 2), {"q": np.zeros((2, 2))}
    found = log_lik(
        learn, lambda q, cue, beta: soft(q[cue], beta), states, data, bind={"cue": "picture"}
    )
    assert found == by_hand(cues=data.picture)


def test_one_name_for_two_parameters():
    def choose(q, alpha):
        return soft(q, alpha)

    with pytest.raises(dm.ModelError, match=r"Both functions.*'observation.alpha': 'beta'"):
        log_lik(delta, choose, bind={"alpha": "beta"})
    assert log_lik(delta, choose, bind={"observation.alpha": "beta"}) == by_hand()


def test_a_state_keeps_its_name_where_a_parameter_is_bound_to_it():
    def learn(o, t, choice, q, b, alpha):
        return delta(o, t, choice, q, alpha), b + 1

    assert log_lik(learn, lambda q, b: soft(q, b), Q | {"b": 0}, bind={"b": "beta"}) == by_hand()


def kalman(o, t, m, v, alpha):
    gain = (v + alpha) / (v + alpha + 1)
    return m + gain * (o - m), (1 - gain) * (v + alpha)


def adaptive(o, t, m, v, alpha):
    return m + v * (o - m), v + alpha * ((o - m) ** 2 - v)


@pytest.mark.parametrize("learning", [kalman, adaptive])
@pytest.mark.parametrize("observation", [dm.observation.softmax, lambda v, b: logistic(v, b)])
def test_dmpys_first_state(learning, observation):
    model = dm.Model(learning, observation, {"m": 0.5, "v": 1}, FREE, bind={"b": "beta"})
    with pytest.raises(dm.ModelError, match=r"'observation.v': 'm'.*'observation.v': 'v'"):
        dm.evaluate(model, DATA, {"alpha": 0.3, "beta": 3})
    for state in ("m", "v"):
        settled = model.replace(bind={"b": "beta", "observation.v": state})
        table = dm.evaluate(settled, DATA, {"alpha": 0.3, "beta": 3})
        assert_allclose(table.prediction, logistic(table[state], 3))


def whole_loop(choice, outcome, alpha, beta):
    q, total = np.zeros(2), 0
    for i in range(len(choice)):
        total -= np.log(soft(q, beta)[choice[i]])
        q[choice[i]] += alpha * (outcome[i] - q[choice[i]])
    return total


def loop_with_a_state(outcomes, choices, q, alpha, beta):
    for choice, outcome in zip(choices, outcomes, strict=True):
        q[choice] += alpha * beta * (outcome - q[choice])
    return q


@pytest.mark.parametrize("function", [whole_loop, lambda x, data: whole_loop(*data, *x)])
@pytest.mark.parametrize("step", [1, -1])
def test_a_likelihood_written_as_one_loop(function, step):
    with pytest.raises(dm.DmpyError, match=r"(?s)two functions of one trial.*def choose"):
        log_lik(*(function, None)[::step], {})


def test_a_loop_over_trials_beside_a_declared_state():
    with pytest.raises(dm.ModelError, match="two functions of one trial"):
        log_lik(loop_with_a_state, None)


def test_an_output_that_is_a_step_of_the_update():
    def infer(o, t, v, alpha):
        likelihood = 0.8 if o else 0.2
        v_post = likelihood * v / (likelihood * v + (1 - likelihood) * (1 - v))
        prior = v_post * (1 - alpha) + (1 - v_post) * alpha
        return prior, v_post

    model = dm.Model(infer, logistic, V, FREE)
    table = dm.evaluate(model, DATA.assign(outcome=1), {"alpha": 0.25, "beta": 1})
    assert_allclose(table.v[:2], [0.5, 0.65])
