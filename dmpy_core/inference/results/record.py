"""What a fit is made of, and what its file holds. `Fit` makes the tables from this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dmpy_core.inference.hierarchy import Hierarchy
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results import summaries
from dmpy_core.inference.results.summaries import GroupQuantity
from dmpy_core.inference.settings import POINT_METHODS, Settings
from dmpy_core.support.status import Verdict

# The moves of the default sampler, in the order of `move_counts`.
SUBJECT_MOVES, GROUP_MOVES = ("split_hmc", "independence"), ("noncentred", "centred")


@dataclass(frozen=True, eq=False)
class SubjectDetails:
    """What a method finds besides the estimates, or None. The first axis is always the subjects."""

    convergence: np.ndarray | None = None  # (subjects, quantities, 2): R-hat and bulk ESS
    move_counts: np.ndarray | None = None  # (subjects, moves, 3): proposed, accepted, divergent
    covariance: np.ndarray | None = None  # (subjects, coordinates, coordinates), of a point fit
    at_bound: np.ndarray | None = None  # (subjects, coordinates), 1 or 0
    log_marginal: np.ndarray | None = None  # of `em`: with the subject's parameters integrated out
    pareto_k: np.ndarray | None = None  # of the importance weights that check `vi` and `em`
    prior_shift: np.ndarray | None = None  # (subjects, coordinates), in posterior SDs


@dataclass(frozen=True, eq=False)
class GroupDetails:
    """The same for the group level of a hierarchy."""

    move_counts: np.ndarray | None = None  # (moves, 3)
    diverging: np.ndarray | None = None  # (chains, draws), of NUTS: 1 or 0
    covariance: np.ndarray | None = None  # (hypers, hypers), of `em`
    prior_shift: np.ndarray | None = None  # (hypers,), in posterior SDs


@dataclass(frozen=True)
class FitSummary:
    """Single facts about a whole fit, or None where its method has no such thing."""

    sampler: str | None = None  # "sweeps" or "nuts": which one made the draws
    sweeps: list[int] | None = None  # after warm-up, by chain of a hierarchy
    chain: int | None = None  # the number of a chain that was run alone
    r_hat: float | None = None  # the worst of a hierarchy
    ess_bulk: float | None = None
    log_marginal: float | None = None  # of `em`, summed over subjects
    log_marginal_se: float | None = None
    ibic: float | None = None
    group_shift: float | None = None  # of `vi`: the group's worst error, in SDs
    group_ratio: float | None = None  # of `vi`: how many times too small its worst SD is
    key: str | None = None  # the workflow's hash of all that the fit depends on


def present(details: SubjectDetails | GroupDetails | FitSummary) -> dict[str, Any]:
    """The fields that are not None, by name."""
    return {name: value for name, value in vars(details).items() if value is not None}


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord:
    """Estimates or draws of a model's parameters, with the model and the data.

    `positions` is (coordinates, subjects, chains, draws) and `hypers`, the group's unknowns, is
    (hypers, chains, draws). Both are on unbounded scales, and a point fit has one chain of one
    draw. `verdicts` are by subject position; one that is left out is "ok".
    """

    space: ParameterSpace
    settings: Settings
    positions: np.ndarray
    hypers: np.ndarray | None = None
    verdicts: Mapping[int, Verdict] = field(default_factory=dict)
    group_verdict: Verdict = field(default_factory=Verdict)
    subject_details: SubjectDetails = field(default_factory=SubjectDetails)
    group_details: GroupDetails = field(default_factory=GroupDetails)
    summary: FitSummary = field(default_factory=FitSummary)

    @property
    def is_point(self) -> bool:
        """Whether there is one estimate of each parameter, instead of draws."""
        return self.positions.shape[2:] == (1, 1) and self.settings.method in POINT_METHODS

    @cached_property
    def hierarchy(self) -> Hierarchy:
        """The structure of the group level."""
        return Hierarchy.of(self.space, self.settings.correlated)

    @property
    def hyper_draws(self) -> np.ndarray:
        """(hypers, draws). In a point fit the estimate comes first, then draws of its error."""
        assert self.hypers is not None
        flat, covariance = self.hypers.reshape(len(self.hypers), -1), self.group_details.covariance
        return flat if covariance is None else summaries.around(flat[:, 0], covariance)

    @cached_property
    def group_quantities(self) -> list[GroupQuantity]:
        """The rows of `Fit.group`, at each of `hyper_draws`."""
        if self.hypers is None or not len(self.hypers):
            return []
        return list(summaries.group_quantities(self.space, self.hierarchy, self.hyper_draws))

    @property
    def notes(self) -> dict[str, Any]:
        """The fields of `summary` that this fit has, such as `notes["ibic"]`."""
        return present(self.summary)
