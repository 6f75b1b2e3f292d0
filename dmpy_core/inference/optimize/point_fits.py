"""Each subject's optima from many starts, and the point fits that they give."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dmpy_core.engine.evaluation import explain
from dmpy_core.engine.kernel import point_leaves
from dmpy_core.engine.program import WIDTH
from dmpy_core.graph.functions import add_up
from dmpy_core.graph.nodes import ZERO, Node
from dmpy_core.inference.optimize.bfgs import Objective, Optima, climb, stratified
from dmpy_core.inference.optimize.discontinuities import explore, has_steps
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.record import (
    SubjectDetails,
)
from dmpy_core.inference.settings import Settings
from dmpy_core.language.parameters import Distribution
from dmpy_core.support.parallel import Work, generator
from dmpy_core.support.status import Status, Verdict

# On ds002543 one start in ten reaches one subject's main mode. In a hierarchy, which searches more
# widely and lets subjects jump to where others are, half as many serve.
STARTS = 80
GROUP_STARTS = STARTS // 2
_REACH = 4  # in prior SDs
_SPARE_STARTS = 20
_SUBJECTS_AT_ONCE = 64


def prior_moments(priors: Sequence[Distribution]) -> tuple[np.ndarray, np.ndarray]:
    centres, widths = np.reshape([prior.centre_and_width for prior in priors], (-1, 2)).T
    return centres, widths


def individual_objective(space: ParameterSpace, method: str) -> Objective:
    """The likelihood ("mle"), or the posterior on the natural ("map") or unbounded scale."""

    def term(prior: Distribution, x: Node) -> Node:
        if method == "map":
            return prior.prior.log_density(prior.bounds.natural(x))
        return ZERO if method == "mle" else prior.log_density(x)

    penalty = add_up(map(term, space.priors, point_leaves(space.size)))
    widths = prior_moments(space.priors)[1]
    if method == "mle":
        # A narrow prior must not narrow the search for the likelihood's maximum.
        links = [space.bounds(each.parameter).link for each in space.coordinates]
        widths = np.where(np.equal(links, "identity"), widths, widths.clip(1.5))
    return Objective(space.kernel, penalty, widths)


def level_sets(size: int, starts: int, seed: int) -> list[np.ndarray]:
    """Quantile levels for the starts, and spare sets. Every subject gets the same."""
    rng, count = generator(seed, "starts"), starts + -starts % WIDTH
    # The even starts and the odd ones each cover the range by themselves.
    halves = stratified(2 * size * _SPARE_STARTS, count // 2, rng)
    return list(halves.reshape(_SPARE_STARTS, size, 2, count // 2).mT.reshape(-1, size, count))


def widened(near: np.ndarray, levels: np.ndarray, centres: Any, widths: Any) -> np.ndarray:
    """Starts `near` the prior, with every other one moved to a far wider box.

    A mode in which a rate is almost 0 is real and common, and few starts from a prior reach it.
    """
    far = centres + widths * _REACH * (2 * levels - 1)
    return np.where(np.arange(near.shape[-1]) % 2, far, near)


def individual_starts(
    space: ParameterSpace, objective: Objective, starts: int, seed: int
) -> np.ndarray:
    """(sets, coordinates, starts)."""
    levels = np.array(level_sets(space.size, starts, seed))
    for row, (each, prior) in enumerate(zip(space.coordinates, space.priors, strict=True)):
        free, centre = prior.quantile(levels[:, row]), prior.centre_and_width[0]
        bounds = prior.bounds if each.slope else space.bounds(each.parameter)
        if bounds != prior.bounds:
            free = bounds.to_free(prior.bounds.to_natural(free))
            centre = float(bounds.to_free(prior.bounds.to_natural(centre)))
        reach = _REACH * objective.widths[row]
        near = free.clip(centre - reach, centre + reach)
        levels[:, row] = widened(near, levels[:, row], centre, objective.widths[row])
    return levels


def search(
    objective: Objective, starts: np.ndarray, work: Work, tolerance: float, most_steps: int
) -> Optima:
    """`climb` for every subject, in pieces that share the cores."""
    count = len(objective.kernel.trials.subjects)
    pieces = np.array_split(
        np.arange(count), min(count, max(work.cores, count // _SUBJECTS_AT_ONCE))
    )
    work.expect(count)

    def one(subjects: np.ndarray) -> Optima:
        found = climb(objective, subjects, list(starts), tolerance, most_steps)
        work.advance(len(subjects))
        return found

    parts = work.map(one, pieces)
    return Optima(np.hstack([p.points for p in parts]), np.vstack([p.values for p in parts]))


def impossible(space: ParameterSpace, optima: Optima, start: np.ndarray) -> dict[int, Verdict]:
    """Why, for each subject that has no finite likelihood from any start."""
    return {
        subject: Verdict(Status.FAILED, str(explain(space.kernel, subject, start)))
        for subject in np.flatnonzero(~np.isfinite(optima.values[:, 0])).tolist()
    }


def fit_points(space: ParameterSpace, settings: Settings, work: Work) -> Fit:
    objective = individual_objective(space, settings.method)
    starts = individual_starts(space, objective, settings.starts or STARTS, settings.seed)
    optima = search(objective, starts, work, tolerance=1e-8, most_steps=400)
    best, subjects = optima.points[:, :, 0], np.arange(len(space.subjects))
    at_bound = _at_bound(objective, subjects, best)
    covariance = _covariance(_curvature(objective, best, at_bound), at_bound, objective.widths)
    is_stepped = has_steps(objective, best) & np.isfinite(optima.values[:, 0])
    for subject in np.flatnonzero(is_stepped).tolist():
        best[:, subject], square = explore(objective, subject, best[:, subject].copy())
        is_lost = at_bound[:, subject]
        covariance[subject] = np.where(is_lost[:, None] | is_lost, np.nan, square)
    verdicts = {}
    for subject in np.flatnonzero(np.isnan(covariance).any(axis=(1, 2))).tolist():
        is_lost = np.isnan(covariance[subject].diagonal())
        names = ", ".join(c.parameter for c, x in zip(space.coordinates, is_lost, strict=True) if x)
        verdicts[subject] = Verdict(Status.FLAGGED, f"At a bound, or not identified: {names}.")
    verdicts |= impossible(space, optima, starts[0, :, 0])
    best = np.where(np.isfinite(optima.values[:, 0]), best, np.nan)
    details = SubjectDetails(covariance=covariance, at_bound=at_bound.T.astype(float))
    return Fit(space, settings, best[:, :, None, None], verdicts=verdicts, subject_details=details)


def _at_bound(objective: Objective, subjects: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Whether going far further in a coordinate costs nothing, as (coordinates, subjects)."""
    blocks = objective.kernel.blocks(subjects)
    floor = objective.at(blocks, best)[0] - 1e-4
    return np.array(
        [
            np.fmax(*(objective.at(blocks, best + s * far[:, None])[0] for s in (-1, 1))) > floor
            for far in np.diag(3 * objective.widths)
        ]
    )


def _curvature(objective: Objective, best: np.ndarray, at_bound: np.ndarray) -> np.ndarray:
    """At each subject's optimum. One on a kink, as absolute errors make, curves without limit
    there, so its curvature is taken over the distance in which the objective falls by a half."""
    subjects, widths = np.arange(best.shape[1]), objective.widths[:, None]
    curvature, blocks = objective.curvature(subjects, best), objective.kernel.blocks(subjects)
    top = objective.at(blocks, best)[0]

    def falls(steps: np.ndarray) -> np.ndarray:
        axes = np.eye(len(best))[:, :, None]
        sides = [[objective.at(blocks, best + s * a * steps)[0] for a in axes] for s in (-1, 1)]
        with np.errstate(invalid="ignore"):  # a subject may have no finite likelihood
            return top - np.mean(sides, axis=0)

    steps = np.minimum(curvature.diagonal(axis1=1, axis2=2).T.clip(1e-300) ** -0.5, widths)
    is_kinked = ((falls(steps) < 0.3) & (steps < widths) & ~at_bound).any(axis=0)
    if is_kinked.any():
        for _ in range(12):
            steps = np.fmin(steps * np.sqrt(0.5 / falls(steps).clip(1e-3, 1e3)), widths)
        curvature[is_kinked] = objective.curvature(subjects, best, steps)[is_kinked]
    return curvature


def _covariance(curvature: np.ndarray, at_bound: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The inverse curvature of the interior coordinates; NaN for the others and for ridges."""
    units, is_fixed = np.outer(widths, widths), at_bound.T
    is_pair_fixed = is_fixed[:, :, None] | is_fixed[:, None, :]
    scaled = np.where(is_pair_fixed, np.eye(len(widths)), np.nan_to_num(curvature * units))
    values, vectors = np.linalg.eigh(scaled)
    covariance = (vectors / values.clip(1e-12)[:, None]) @ vectors.mT
    is_lost = is_fixed | (covariance.diagonal(axis1=1, axis2=2) > 1e4)
    return np.where(is_lost[:, :, None] | is_lost[:, None, :], np.nan, covariance * units)
