"""Prior times likelihood over one subject's parameters, in coordinates that suit sampling.

An integrand has one prior or, in a hierarchy, one for each of `priors` draws of the group. Its
points are (dimensions, priors, points). To guide the first proposal, it has `start`, which is
(dimensions, points) roughly from the posterior, and `prior_moments`, a rough mean and covariance.
"""

from dataclasses import replace

import numpy as np

from dmpy_core.engine.program import point_leaves
from dmpy_core.graph.functions import HALF_LOG_TAU, add_up
from dmpy_core.graph.nodes import compute
from dmpy_core.inference.hierarchy import covariate_matrix
from dmpy_core.inference.optimize.search import prior_moments
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.sites import Sites

_CLOUD = 400


# What `marginal.py` integrates.
type Integrand = UnderOwnPrior | UnderGroup


def _cloud(centre: np.ndarray, moments: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Stands in for draws around an estimate, which may be at a bound."""
    mean, widths = moments[0], np.sqrt(moments[1].diagonal())
    centre = np.where(np.isnan(centre), mean, centre).clip(mean - 4 * widths, mean + 4 * widths)
    noise = np.random.default_rng(0).standard_normal((len(centre), _CLOUD))
    return centre[:, None] + 0.2 * widths[:, None] * noise


def with_priors(space: ParameterSpace) -> ParameterSpace:
    """Maximum likelihood ranges beyond the priors' support; an integral keeps to it."""
    return space if space.uses_priors else replace(space, uses_priors=True)


class UnderOwnPrior:
    """For an individual fit. `space` is `with_priors(fit.space)`."""

    def __init__(self, fit: Fit, space: ParameterSpace, subject: int) -> None:
        self.space, self.subject, self.priors = space, subject, 1
        centres, widths = prior_moments(space.priors)
        self.prior_moments = centres, np.diag(widths**2)
        self.start = fit.draws[:, subject]
        if fit.is_point:
            centre = self.start[:, 0].copy()
            for row, (name, slope, _) in enumerate(space.coordinates):
                if not slope and space.bounds(name) != fit.space.bounds(name):
                    natural = fit.space.bounds(name).to_natural(centre[row])
                    centre[row] = space.bounds(name).to_free(natural)
            self.start = _cloud(centre, self.prior_moments)

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The space's coordinates, and the normalised log prior density of the points."""
        unknowns = point_leaves(len(points))
        pairs = zip(self.space.priors, unknowns, strict=True)
        density = add_up(prior.log_density(x) - prior.log_mass for prior, x in pairs)
        log_prior = compute([density], dict(zip(unknowns, points, strict=True)))[0]
        return points, np.broadcast_to(log_prior, points.shape[1:])


class UnderGroup:
    """For a hierarchical fit, under at most `count` draws of its group, or of `other`'s.

    A subject's posterior moves and narrows with the group's mean and spread. So the points are
    standardised by a normal approximation to it under each draw, and one proposal serves all.
    """

    def __init__(self, fit: Fit, subject: int, count: int, other: Fit | None = None) -> None:
        self.space, self.subject = fit.space, subject
        self._size = size = fit.hierarchy.varying
        self._use_group(fit, count)
        draws = fit.draws[:size, subject, fit.spaced_draws(count)]
        mean = self._means[:size].mean(axis=1)
        deviations = self._means[:size] - mean[:, None]
        covariance = (self._roots @ self._roots.mT).mean(axis=0)
        covariance += deviations @ deviations.T / self.priors
        self._site = Sites(np.zeros((size, size)), np.zeros(size))
        if size and not fit.is_point:
            self._site = Sites.matching(draws, mean, covariance)
        self._standardise()
        inverse = np.linalg.inv(self._scales)
        self.start = np.matvec(inverse, draws.T - self._centres).T
        offsets = np.matvec(inverse, self._means[:size].T - self._centres)
        spreads = inverse @ self._roots
        self.prior_moments = offsets.mean(axis=0), (spreads @ spreads.mT).mean(axis=0)
        if fit.is_point:
            self.start = _cloud(self.start[:, 0], self.prior_moments)
        if other is not None:
            self._use_group(other, count)
            self._standardise()

    def _use_group(self, fit: Fit, count: int) -> None:
        assert fit.hypers is not None
        hypers = fit.hypers.reshape(len(fit.hypers), fit.draws.shape[2])[:, fit.spaced_draws(count)]
        covariates = covariate_matrix(self.space)[:, [self.subject]]
        means, self._roots = fit.hierarchy.moments_at(hypers, covariates)
        self._means, self.priors = means[:, 0], hypers.shape[1]

    def _standardise(self) -> None:
        # Worked in the group's standard scores, which stay finite as a spread goes to 0.
        roots, means = self._roots, self._means[: self._size].T
        covariance = np.linalg.inv(np.eye(self._size) + roots.mT @ self._site.precision @ roots)
        self._shifts = np.matvec(
            covariance @ roots.mT, self._site.shift - means @ self._site.precision
        )
        self._factors = np.linalg.cholesky(covariance)
        self._centres, self._scales = means + np.matvec(roots, self._shifts), roots @ self._factors

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The space's coordinates, and the normalised log prior density of the points."""
        scores = self._shifts[:, :, None] + self._factors @ points.swapaxes(0, 1)
        positions = np.repeat(self._means[:, :, None], points.shape[2], axis=2)
        positions[: self._size] += (self._roots @ scores).swapaxes(0, 1)
        constants = np.linalg.slogdet(self._factors)[1] - self._size * HALF_LOG_TAU
        return positions, constants[:, None] - 0.5 * (scores**2).sum(axis=1)
