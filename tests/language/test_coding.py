"""Which odd values in a column stop a fit, and under which message."""

import numpy as np
import pytest
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.inference.preparation.subsample import sample_of_subjects
from dmpy_core.language.inputs import Trials

TASK = dm.tasks.reversal_bandit()
DATA = dm.simulate(dm.models.delta_rule, TASK.design(40, 40), {"alpha": 0.4, "beta": 3}, TASK)
# The option that was hinted at, and 9 where there was no hint.
HINTED = DATA.assign(hint=np.where(DATA.trial % 10, DATA.trial % 2, 9))


def with_hints(observation):
    return dm.Model(None, observation, parameters={"trust": dm.Parameter()})


def test_a_code_that_matches_no_option_is_read_as_written():
    def choose(hint, trust):
        return dm.observation.softmax_over(trust * (np.arange(2) == hint))

    table = dm.evaluate(with_hints(choose), HINTED, {"trust": 1})
    expected = HINTED.hint.map({0: expit(-1), 1: expit(1), 9: 0.5})
    np.testing.assert_allclose(table.prediction_1, expected)


@pytest.mark.parametrize(
    "choose",
    [
        lambda hint, trust: expit(trust if hint == 1 else -trust),
        lambda hint, trust: expit(trust * ((hint == 1) - (hint == 0)) + hint),
        lambda hint, trust: expit([-trust, trust][hint]),
    ],
)
def test_a_code_that_would_count_as_an_option_is_refused(choose):
    with pytest.raises(dm.DataError, match="would take 9 for one of them"):
        dm.trace(with_hints(choose), HINTED)


def test_a_rare_minus_one_is_another_coding_only_if_it_replaces_the_zeros():
    theirs = DATA.outcome.mask(DATA.subject == "sub-03", 2 * DATA.outcome - 1)
    with pytest.raises(dm.DataError, match="-1 and 1 for subjects sub-03,"):
        dm.trace(dm.models.delta_rule, DATA.assign(outcome=theirs))
    scattered = DATA.outcome.mask(DATA.index % 97 == 5, -1)
    with pytest.raises(dm.DataError, match="would take -1 for one of them"):
        dm.trace(dm.models.delta_rule, DATA.assign(outcome=scattered))


def test_the_order_of_subjects_does_not_change_what_is_found():
    flipped = DATA.assign(outcome=1 - DATA.outcome)
    shuffled = flipped.sort_values("subject", ascending=False, kind="stable")
    messages = []
    for data in (flipped, shuffled):
        with pytest.raises(dm.ModelError, match="of the 32 subjects tried") as error:
            dm.trace(dm.models.delta_rule, data)
        messages.append(str(error.value))
    assert messages[0] == messages[1]
    assert len(sample_of_subjects(Trials.of(DATA), 200, fewest=2).subjects) == 5
