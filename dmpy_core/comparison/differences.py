"""Whether one model's lead over another is more than noise."""

import math

import numpy as np
from scipy.special import stdtrit

from dmpy_core.comparison.matching import BIC_LIKE
from dmpy_core.comparison.stored_score import Score

# Under this, a standard error of a difference in elpd is not to be trusted, as ArviZ also warns.
SMALLEST_DIFFERENCE = 4
# The chance that a normal variable is under its mean plus two SDs.
_LEVEL = 0.977
# LOO leaves a choice out of the likelihood, but later predictions still see it. On coin flips,
# that gave a choice kernel 0.085 per effective parameter over a rival that predicts no worse.
_HISTORY_ALLOWANCE = 0.1
# With so few subjects a t test has hardly any power, so their trials also get a say.
FEW_SUBJECTS, _TRIAL_ERRORS = 5, 3


def difference_column(criterion: str) -> str:
    """The column of a comparison that holds each model's `criterion` less the first model's."""
    return "bic_diff" if criterion in BIC_LIKE else "elpd_diff"


def standard_error(units: np.ndarray) -> float:
    """The standard error of the sum of independent `units`; NaN if there is only one."""
    return math.sqrt(len(units) * units.var(ddof=1)) if len(units) > 1 else math.nan


def _exposure(score: Score) -> float:
    """The effective number of parameters that can gain from having seen a left-out response."""
    is_exposed = score.criterion == "elpd_loo" and score.reads_past_responses
    return float(score.subjects.p_loo.sum()) if is_exposed else 0.0


def is_distinguishable(
    first: Score, rival: Score, subjects: np.ndarray, trials: np.ndarray | None
) -> bool:
    """Whether the lead of `first` over `rival` is more than noise; see docs/comparing-models.md.

    `subjects` (subjects, 2) and `trials` (trials, 2) hold the log scores of `first` and of `rival`.
    `trials` is None if there are many subjects, or if the criterion has no value by trial.
    """
    leads = subjects[:, 0] - subjects[:, 1]
    lead, count = leads.sum(), len(leads)
    if lead < SMALLEST_DIFFERENCE:
        return False
    lead -= _HISTORY_ALLOWANCE * max(_exposure(first) - _exposure(rival), 0)
    if count > 1 and lead >= stdtrit(count - 1, _LEVEL) * standard_error(leads):
        return True
    if trials is None:
        return count == 1
    errors = 2 if count == 1 else _TRIAL_ERRORS
    is_clear = lead >= errors * standard_error(trials[:, 0] - trials[:, 1])
    return bool(count <= FEW_SUBJECTS and is_clear and (leads > 0).all())
