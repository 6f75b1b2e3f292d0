"""The search that every method of fitting a hierarchy starts from."""

from dataclasses import dataclass

import numpy as np

from dmpy_core.engine.kernel import point_leaves
from dmpy_core.errors import FitError
from dmpy_core.graph.functions import add_up
from dmpy_core.graph.nodes import ZERO
from dmpy_core.inference.hierarchy import Hierarchy
from dmpy_core.inference.mcmc import sweeps
from dmpy_core.inference.optimize.bfgs import Objective, Optima
from dmpy_core.inference.optimize.point_fits import (
    GROUP_STARTS,
    impossible,
    level_sets,
    search,
    widened,
)
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.settings import Settings
from dmpy_core.support.parallel import Work


@dataclass(frozen=True)
class Pilot:
    """What a search under the widest group distribution finds, for every chain to start from."""

    optima: Optima
    widths: np.ndarray
    precision: np.ndarray  # of each subject's site: (subjects, coordinates, coordinates)
    shift: np.ndarray


def pilot_search(
    space: ParameterSpace, hierarchy: Hierarchy, settings: Settings, work: Work
) -> Pilot:
    centres, variances = np.zeros((2, space.size))
    for hyper in hierarchy.hypers:
        low, middle, high = hyper.prior.bounds.to_natural(hyper.prior.quantile([0.16, 0.5, 0.84]))
        if hyper.role == "mean":
            centres[hyper.coordinate] = middle
        variances[hyper.coordinate] += {"mean": (high - low) / 2, "sd": middle}.get(
            hyper.role, 0
        ) ** 2
    widths = np.sqrt(variances)
    scores = [
        (x - c) * (1 / w)
        for x, c, w in zip(point_leaves(space.size), centres.tolist(), widths.tolist(), strict=True)
    ]
    objective = Objective(space.kernel, -0.5 * add_up(z * z for z in scores), widths)
    levels = np.array(level_sets(space.size, settings.starts or GROUP_STARTS, settings.seed))
    near = centres[:, None] + 0.6 * widths[:, None] * np.log(levels / (1 - levels))
    starts = widened(near, levels, centres[:, None], widths[:, None])
    optima = search(objective, starts, work, tolerance=1e-2, most_steps=48)
    for _, why in impossible(space, optima, starts[0, :, 0]).values():
        raise FitError(why)
    best = optima.points[:, :, 0]
    curvature = Objective(space.kernel, ZERO, widths).curvature(np.arange(best.shape[1]), best)
    precision = sweeps.clip_eigenvalues(curvature, widths, 0)
    shift = np.matvec(precision, best.T) + (best.T - centres) / variances
    return Pilot(optima, widths, precision, shift)
