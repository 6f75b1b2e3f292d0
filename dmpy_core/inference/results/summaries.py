"""The numbers behind `Fit.parameters` and `Fit.group`."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from dmpy_core.inference.effects import Contrast, Predictor
from dmpy_core.inference.hierarchy import Hierarchy, covariate_matrix, covariate_predictors
from dmpy_core.inference.parameter_space import ParameterSpace, combine
from dmpy_core.inference.statistics.normals import balanced
from dmpy_core.support.parallel import generator

ESTIMATES = ("estimate", "sd", "lower", "upper", "median")
_ERROR_DRAWS = 40_000
_Z_95 = 1.959963984540054


class GroupQuantity(NamedTuple):
    """A row of `Fit.group`, as draws."""

    parameter: str
    term: str
    scale: str
    draws: np.ndarray


def summarise(draws: np.ndarray) -> np.ndarray:
    """`ESTIMATES` over the last axis, as (5, ...): the mean, and an equal-tailed 95% interval."""
    quantiles = np.quantile(np.sort(draws), [0.025, 0.975, 0.5], axis=-1)
    return np.stack([draws.mean(axis=-1), draws.std(axis=-1, ddof=1), *quantiles])


def central_points(space: ParameterSpace, draws: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """(coordinates, subjects): the medians, if they fit the data as well as half of the draws do.

    On a curved ridge or between two modes they do not, and the nearest of the draws `candidates`
    that does is taken.
    """
    subjects, medians = np.arange(draws.shape[1]), np.median(draws, axis=2)
    points = np.concatenate([medians[..., None], draws[:, :, candidates]], axis=2)
    log_lik = space.log_lik(subjects, points)
    offsets = (points - medians[..., None]) / points.std(axis=2, keepdims=True).clip(1e-300)
    fits_well = log_lik >= np.median(log_lik[:, 1:], axis=1, keepdims=True)
    nearest = np.where(fits_well, (offsets**2).sum(axis=0), np.inf).argmin(axis=1)
    return points[:, subjects, nearest]


def around(best: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """`best`, then fixed draws from its normal error, as (coordinates, 1 + draws)."""
    scores = balanced([generator(0, "errors")], len(best), _ERROR_DRAWS)[0]
    values, vectors = np.linalg.eigh(covariance)
    offsets = (vectors * np.sqrt(values.clip(0))) @ scores
    return np.column_stack([best, best[:, None] + offsets])


def summarise_around(draws: np.ndarray) -> np.ndarray:
    """As `summarise`, for a function of the draws of `around`."""
    return np.append(draws[0], summarise(draws[1:])[1:])


def summarise_points(space: ParameterSpace, best: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """As `summarise`, (5, quantities, subjects), from a normal on the unbounded scale."""
    rows = np.empty((len(ESTIMATES), len(space.quantities), best.shape[1]))
    for i, quantity in enumerate(space.quantities):
        _, _, weights, bounds = quantity
        free, (factor, shift) = combine(weights, best), space.conversion(quantity, best)
        error = np.sqrt(combine(weights, combine(weights, covariance.T)))
        if quantity.parameter in space.traced.powers:
            error = np.where(np.isnan(error), np.nan, _error_with_unit(space, i, best, covariance))
        near, ends = (
            np.sort([bounds.to_natural(free + side * z * error) for side in (-1, 1)], axis=0)
            * factor
            + shift
            for z in (1e-4, _Z_95)
        )
        estimate = bounds.to_natural(free) * factor + shift
        rows[:, i] = estimate, (near[1] - near[0]) / 2e-4, *ends, estimate
    return rows


def _error_with_unit(
    space: ParameterSpace, i: int, best: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """The error of quantity `i` on its unbounded scale, with that of the exponent in its unit."""
    quantity = space.quantities[i]
    nudged = best[..., None] + 1e-6 * np.eye(len(best), len(best) + 1)[:, None]
    factor, shift = (np.reshape(x, (-1, 1)) for x in space.conversion(quantity, best))
    values = (space.natural(nudged)[i] - shift) / factor
    free = quantity.bounds.to_free(values)
    slopes = (free[:, :-1] - free[:, -1:]) / 1e-6
    return np.sqrt(np.vecdot(slopes, np.matvec(np.nan_to_num(covariance), slopes)))


def group_quantities(
    space: ParameterSpace, hierarchy: Hierarchy, free: np.ndarray
) -> Iterator[GroupQuantity]:
    """Means, effects, spreads and correlations, for draws (hypers, draws) of the group level."""
    values = [h.prior.bounds.to_natural(x) for h, x in zip(hierarchy.hypers, free, strict=True)]
    covariates = covariate_predictors(space)
    roots = hierarchy.moments_at(free, covariate_matrix(space)[:, :1])[1]
    covariance = roots @ roots.mT
    spreads = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
    within = [
        next((p for p in space.effects[c.parameter].within if p.name == c.slope), None)
        for c in space.coordinates
    ]

    def factors(i: int) -> list[Predictor]:
        role, row, other, _ = hierarchy.hypers[i]
        both = [within[row], covariates[other] if role == "effect" else None]
        return [predictor for predictor in both if predictor is not None]

    def contrasts(i: int) -> list[Contrast]:
        return [each for predictor in factors(i) for each in predictor.contrasts]

    def linear(name: str) -> list[int]:
        return [
            i for i, h in enumerate(hierarchy.hypers)
            if h.role in ("mean", "effect") and h.coordinate in space.rows(name)
        ]  # fmt: skip

    def typical(at: dict[str, float], name: str) -> np.ndarray:
        """The typical subject's value, where each predictor has the value in `at` or else 0."""
        terms = [
            values[i] * np.prod([at.get(c.name, 0) for c in contrasts(i)]) for i in linear(name)
        ]
        return space.bounds(name).to_natural(sum(terms))

    def natural(name: str, own: list[Contrast]) -> np.ndarray:
        """For the typical subject: a value, a difference, or a difference of differences."""
        moved = {each.factor for each in own}
        references = {
            c.name: c.low for i in linear(name) for c in contrasts(i) if c.factor in moved
        }
        result = np.zeros(free.shape[1])
        for signs in product((-1, 1), repeat=len(own)):
            at = references | {c.name: c.high for c, s in zip(own, signs, strict=True) if s > 0}
            result += np.prod(signs) * space.traced.convert(name, partial(typical, at))
        return result

    for i, (role, row, other, _) in enumerate(hierarchy.hypers):
        name, slope, _ = space.coordinates[row]
        link, own = space.bounds(name).link, factors(i)
        if name in space.traced.powers:
            link = f"{link} of {space.traced.label(name)}"
        per_unit = values[i] / np.prod([predictor.unit for predictor in own])
        if role == "sd":
            yield GroupQuantity(name, f"sd({slope})" if slope else "sd", link, per_unit)
        elif role == "partial":
            pair = [":".join(filter(None, space.coordinates[j][:2])) for j in (row, other)]
            correlation = covariance[:, row, other] / (spreads[:, row] * spreads[:, other])
            yield GroupQuantity(name, f"cor({pair[0]}, {pair[1]})", link, correlation)
        else:
            term = ":".join(predictor.name for predictor in own) or "mean"
            yield GroupQuantity(name, term, link, per_unit)
            yield GroupQuantity(name, term, "natural", natural(name, contrasts(i)))
