"""The search for each subject's optima from many starts, which every method begins with."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmpy_core.engine.codegen.vector_math import WIDTH
from dmpy_core.engine.evaluation import explain
from dmpy_core.engine.program import point_leaves
from dmpy_core.graph.functions import add_up
from dmpy_core.graph.nodes import ZERO, Node
from dmpy_core.inference.optimize.bfgs import Objective, Optima, climb
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.settings import POINT_METHODS, Settings
from dmpy_core.inference.statistics.normals import stratified
from dmpy_core.language.parameters import Distribution
from dmpy_core.support.parallel import Work, generator
from dmpy_core.support.status import Status, Verdict

# On ds002543 one start in ten reaches one subject's main mode. In a hierarchy, which searches more
# widely and lets subjects jump to where others are, half as many serve.
_STARTS, _GROUP_STARTS = 80, 40
_REACH = 4  # in prior SDs
_SPARE_SETS = 20  # to replace starts with no finite likelihood
_SUBJECTS_AT_ONCE = 64
# The tolerance in log density, and the most steps. Only a point fit reports the optimum itself.
_EXACT, _ROUGH, _ROUGHER = (1e-8, 400), (1e-3, 60), (1e-2, 48)


class Search(NamedTuple):
    """What a search found. `failures` says why, for each subject with no finite likelihood."""

    objective: Objective
    optima: Optima
    failures: dict[int, Verdict]

    @property
    def possible(self) -> np.ndarray:
        """The positions of the other subjects."""
        return np.flatnonzero(np.isfinite(self.optima.values[:, 0]))


def prior_moments(priors: Sequence[Distribution]) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the width of each prior, on its unbounded scale."""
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


def search_individuals(space: ParameterSpace, settings: Settings, work: Work) -> Search:
    """Under each subject's own priors, as the method uses them."""
    objective = individual_objective(space, settings.method)
    levels = _levels(space.size, settings.starts or _STARTS, settings.seed)
    near, centres = np.empty_like(levels), np.empty(space.size)
    for row, (each, prior) in enumerate(zip(space.coordinates, space.priors, strict=True)):
        free, centre = prior.quantile(levels[:, row]), prior.centre_and_width[0]
        bounds = prior.bounds if each.slope else space.bounds(each.parameter)
        if bounds != prior.bounds:
            free = bounds.to_free(prior.bounds.to_natural(free))
            centre = float(bounds.to_free(prior.bounds.to_natural(centre)))
        reach = _REACH * objective.widths[row]
        near[:, row], centres[row] = free.clip(centre - reach, centre + reach), centre
    effort = _EXACT if settings.method in POINT_METHODS else _ROUGH
    return _search(objective, centres, levels, near, effort, work)


def search_under_normal(
    space: ParameterSpace, settings: Settings, centres: np.ndarray, widths: np.ndarray, work: Work
) -> Search:
    """Under independent normal priors, which stand for a group."""
    points = zip(point_leaves(space.size), centres.tolist(), widths.tolist(), strict=True)
    scores = [(x - centre) * (1 / width) for x, centre, width in points]
    objective = Objective(space.kernel, -0.5 * add_up(z * z for z in scores), widths)
    levels = _levels(space.size, settings.starts or _GROUP_STARTS, settings.seed)
    # A logistic distribution with this scale is close to the standard normal.
    near = centres[:, None] + 0.6 * widths[:, None] * np.log(levels / (1 - levels))
    return _search(objective, centres, levels, near, _ROUGHER, work)


def _levels(size: int, starts: int, seed: int) -> np.ndarray:
    """Quantile levels for the starts, as (sets, size, starts). Every subject gets the same."""
    rng, count = generator(seed, "starts"), starts + -starts % WIDTH
    # The even starts and the odd ones each cover the range by themselves.
    halves = stratified(2 * size * _SPARE_SETS, count // 2, rng)
    return halves.reshape(_SPARE_SETS, size, 2, count // 2).mT.reshape(-1, size, count)


def _search(
    objective: Objective,
    centres: np.ndarray,
    levels: np.ndarray,
    near: np.ndarray,
    effort: tuple[float, int],
    work: Work,
) -> Search:
    """From starts `near` the prior, with every other one moved to a far wider box.

    A mode in which a rate is almost 0 is real and common, and few starts from a prior reach it.
    """
    far = centres[:, None] + objective.widths[:, None] * _REACH * (2 * levels - 1)
    starts = np.where(np.arange(near.shape[-1]) % 2, far, near)
    everyone = np.arange(len(objective.kernel.trials.subjects))
    work.expect(len(everyone))

    def climbed(subjects: np.ndarray) -> Optima:
        found = climb(objective, subjects, list(starts), *effort)
        work.advance(len(subjects))
        return found

    parts = work.map(climbed, work.split(everyone, _SUBJECTS_AT_ONCE))
    optima = Optima(np.hstack([p.points for p in parts]), np.vstack([p.values for p in parts]))
    failures = {
        subject: Verdict(Status.FAILED, str(explain(objective.kernel, subject, starts[0, :, 0])))
        for subject in everyone[~np.isfinite(optima.values[:, 0])].tolist()
    }
    return Search(objective, optima, failures)
