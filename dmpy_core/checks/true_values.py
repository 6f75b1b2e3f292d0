"""Random true values, from priors or from a group.

Nothing here uses the samplers' densities, so that calibration can find a mistake in those.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dmpy_core.inference.hierarchy import LKJ_SHAPE, Hierarchy, covariate_matrix
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.language.parameters import Bounds, Distribution


def _families() -> dict[str, Callable[..., Any]]:
    """SciPy's form of each prior, before truncation to its support."""
    from scipy import stats

    return {
        "Normal": lambda mu, sigma: stats.norm(mu, sigma),
        "StudentT": lambda nu, mu, sigma: stats.t(nu, mu, sigma),
        "Cauchy": lambda alpha, beta: stats.cauchy(alpha, beta),
        "Laplace": lambda mu, b: stats.laplace(mu, b),
        "Logistic": lambda mu, s: stats.logistic(mu, s),
        "Gumbel": lambda mu, beta: stats.gumbel_r(mu, beta),
        "TruncatedNormal": lambda mu, sigma, lower, upper: stats.norm(mu, sigma),
        "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
        "Triangular": lambda lower, upper, c: stats.triang(
            (c - lower) / (upper - lower), lower, upper - lower
        ),
        "VonMises": lambda mu, kappa: stats.vonmises(kappa),
        "HalfNormal": lambda sigma: stats.norm(0, sigma),
        "HalfStudentT": lambda nu, sigma: stats.t(nu, 0, sigma),
        "HalfCauchy": lambda beta: stats.cauchy(0, beta),
        "LogNormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
        "Exponential": lambda lam: stats.expon(scale=1 / lam),
        "Gamma": lambda alpha, beta: stats.gamma(alpha, scale=1 / beta),
        "InverseGamma": lambda alpha, beta: stats.invgamma(alpha, scale=beta),
        "ChiSquared": lambda nu: stats.chi2(nu),
        "Weibull": lambda alpha, beta: stats.weibull_min(alpha, scale=beta),
        "Wald": lambda mu, lam: stats.invgauss(mu / lam, scale=lam),
        "Pareto": lambda alpha, m: stats.pareto(alpha, scale=m),
        "Beta": lambda alpha, beta: stats.beta(alpha, beta),
        "Kumaraswamy": lambda a, b: stats.beta(1, b),  # of x ** a
        "LogitNormal": lambda mu, sigma: stats.johnsonsb(-mu / sigma, 1 / sigma),
    }


def draw(distribution: Distribution, shape: Any, rng: np.random.Generator) -> np.ndarray:
    """Draws on the natural scale, within the distribution's bounds."""
    name, arguments = distribution.prior.name, dict(distribution.prior.arguments)
    family = _families()[name](**arguments)
    ends = np.array([distribution.bounds.lower, distribution.bounds.upper])
    levels = rng.random(shape)

    def between(limits: np.ndarray) -> np.ndarray:
        return limits[0] + levels * (limits[1] - limits[0])

    if name == "VonMises":
        # SciPy's distribution function gains 1 with each turn of the circle.
        turns, rest = np.divmod(between(family.cdf(ends - arguments["mu"])), 1)
        return arguments["mu"] + family.ppf(rest) + 2 * np.pi * turns
    power = arguments["a"] if name == "Kumaraswamy" else 1
    ends = ends**power
    if family.cdf(ends[0]) > 0.5:
        return family.isf(between(family.sf(ends))) ** (1 / power)
    return family.ppf(between(family.cdf(ends))) ** (1 / power)


def unbounded(bounds: Bounds, values: Any) -> np.ndarray:
    """Natural values on the unbounded scale, with those on a bound just inside it."""
    free = bounds.to_free(np.clip(values, bounds.lower, bounds.upper))
    return np.nan_to_num(free, nan=np.nan, posinf=40, neginf=-40)


def prior_hypers(hierarchy: Hierarchy, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws of the group's hyperparameters, as (hypers, count), on their natural scales."""
    size = hierarchy.varying
    # The correlations of a Wishart matrix with 2 * shape + size - 1 degrees of freedom are LKJ.
    normal = rng.standard_normal((count, size, 2 * LKJ_SHAPE + size - 1))
    normal /= np.linalg.norm(normal, axis=2, keepdims=True)
    roots = np.linalg.cholesky(normal @ normal.mT)
    values = np.empty((len(hierarchy.hypers), count))
    for value, (role, row, other, prior) in zip(values, hierarchy.hypers, strict=True):
        if role == "partial":
            rest = np.linalg.norm(roots[:, row, other:], axis=1)
            value[:] = (1 + roots[:, row, other] / rest) / 2
        else:
            value[:] = draw(prior, count, rng)
    return values


def free_hypers(hierarchy: Hierarchy, values: np.ndarray) -> np.ndarray:
    """Hyperparameters (hypers, draws), from their natural scales to their unbounded ones."""
    pairs = zip(hierarchy.hypers, values, strict=True)
    return np.reshape([unbounded(hyper.prior.bounds, x) for hyper, x in pairs], values.shape)


def group_members(
    space: ParameterSpace, hierarchy: Hierarchy, values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """New subjects, (coordinates, subjects, draws), for natural hypers (hypers, draws)."""
    covariates = covariate_matrix(space)
    shape = (space.size, len(space.subjects), values.shape[1])
    independent = rng.standard_normal(shape)
    means, scores = np.zeros(shape), np.zeros(shape)
    spreads, rest = np.zeros((space.size, 1, shape[2])), np.ones((space.size, 1, shape[2]))
    for (role, row, other, _), value in zip(hierarchy.hypers, values, strict=True):
        if role == "mean":
            means[row] += value
        elif role == "effect":
            means[row] += np.outer(covariates[other], value)
        elif role == "sd":
            spreads[row] = value
        else:
            partial = 2 * value - 1
            scores[row] += rest[row] * partial * independent[other]
            rest[row] *= np.sqrt(1 - partial**2)
    return means + spreads * (scores + rest * independent)


def prior_subjects(space: ParameterSpace, count: int, rng: np.random.Generator) -> np.ndarray:
    """Positions drawn from the priors of individual fits, as (coordinates, subjects, count)."""
    positions = np.empty((space.size, len(space.subjects), count))
    for row, coordinate, prior in zip(positions, space.coordinates, space.priors, strict=True):
        bounds = Bounds() if coordinate.slope else space.bounds(coordinate.parameter)
        row[:] = unbounded(bounds, draw(prior, row.shape, rng))
    return positions
