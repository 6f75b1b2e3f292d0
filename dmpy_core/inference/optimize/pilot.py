"""The first look at a hierarchy, which every method of fitting one starts from."""

import math
from dataclasses import dataclass

import numpy as np

from dmpy_core.errors import FitError
from dmpy_core.inference.hierarchy import Hierarchy
from dmpy_core.inference.optimize.bfgs import Optima
from dmpy_core.inference.optimize.search import search_under_normal
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.sites import Sites
from dmpy_core.support.parallel import Work

# One subject tells about this much of the log of an SD: the error is 1 / sqrt(2 n).
_ERROR_OF_LOG_SD = 0.7


@dataclass(frozen=True)
class Pilot:
    """Each subject's optima under the widest group distribution, and a site at the best."""

    hierarchy: Hierarchy
    widths: np.ndarray  # of that distribution
    optima: Optima
    sites: Sites


def pilot_search(space: ParameterSpace, settings: Settings, work: Work) -> Pilot:
    """Raises `FitError` if a subject has no finite likelihood from any start."""
    hierarchy = Hierarchy.of(space, settings.correlated)
    centres, variances = np.zeros((2, space.size))
    for role, row, _, prior in hierarchy.hypers:
        low, middle, high = prior.bounds.to_natural(prior.quantile([0.16, 0.5, 0.84]))
        if role == "mean":
            centres[row] = middle
            variances[row] += ((high - low) / 2) ** 2
        elif role == "sd":
            variances[row] += middle**2
    widths = np.sqrt(variances)
    _, optima, failures = search_under_normal(space, settings, centres, widths, work)
    for failure in failures.values():
        raise FitError(failure.message)
    return Pilot(hierarchy, widths, optima, Sites.at(space.kernel, optima.points[:, :, 0], widths))


def guess_group(
    hierarchy: Hierarchy, centre: np.ndarray, spread: np.ndarray, subjects: int
) -> tuple[np.ndarray, np.ndarray]:
    """Hypers near this mean and SD of each coordinate, with no effects; and their rough errors."""
    guesses = {"mean": centre, "sd": spread}
    hypers, errors = np.empty((2, len(hierarchy.hypers)))
    for i, (role, row, _, prior) in enumerate(hierarchy.hypers):
        guess = prior.bounds.to_free(guesses[role][row]) if role in guesses else np.nan
        low, middle, high = prior.quantile([1e-4, 0.5, 1 - 1e-4])
        hypers[i] = np.clip(guess, low, high) if np.isfinite(guess) else middle
        from_one = spread[row] if prior.bounds.link == "identity" else _ERROR_OF_LOG_SD
        errors[i] = min(from_one / math.sqrt(subjects), prior.centre_and_width[1])
    return hypers, errors
