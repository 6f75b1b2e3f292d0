"""The group level: subjects' coordinates are normal around a mean that their covariates set."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dmpy_core.graph.functions import add_up, sqrt
from dmpy_core.graph.nodes import ONE, ZERO, Node, compute, leaf
from dmpy_core.inference.algebra import dot, identity, log_determinant, solve_lower, vector
from dmpy_core.inference.effects import Predictor
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.language.parameters import Distribution, truncated

LKJ_SHAPE = 2


class Hyper(NamedTuple):
    """A group-level unknown of one coordinate.

    `role` is "mean", "effect" (of the covariate `other`), "sd", or "partial": its partial
    correlation with the earlier coordinate `other`, moved onto (0, 1).
    """

    role: str
    coordinate: int
    other: int
    prior: Distribution


@dataclass(frozen=True)
class Hierarchy:
    """The structure alone, with no data: the first `varying` of `size` coordinates differ."""

    hypers: tuple[Hyper, ...]
    size: int
    varying: int

    @classmethod
    def of(cls, space: ParameterSpace, correlated: bool = False) -> "Hierarchy":
        varying = sum(not coordinate.shared for coordinate in space.coordinates)
        hypers, covariate = [], 0
        for row, coordinate in enumerate(space.coordinates):
            parameter = space.traced.parameters[coordinate.parameter]
            effect = parameter.effect_prior
            hypers.append(
                Hyper("mean", row, 0, effect if coordinate.slope else parameter.mean_prior)
            )
            for _ in space.effects[coordinate.parameter].between[coordinate.slope]:
                hypers.append(Hyper("effect", row, covariate, effect))
                covariate += 1
            if row < varying:
                hypers.append(Hyper("sd", row, 0, parameter.sd_prior))
            for earlier in range(row if correlated and row < varying else 0):
                # Independent beta partial correlations make an LKJ prior (Lewandowski et al. 2009).
                shape = LKJ_SHAPE + (varying - 2 - earlier) / 2
                hypers.append(Hyper("partial", row, earlier, truncated(f"Beta({shape}, {shape})")))
        return cls(tuple(hypers), space.size, varying)

    @cached_property
    def covariates(self) -> int:
        return sum(hyper.role == "effect" for hyper in self.hypers)

    def natural(self, free: Any) -> list[Node]:
        return [hyper.prior.bounds.natural(x) for hyper, x in zip(self.hypers, free, strict=True)]

    def log_prior(self, free: Any) -> Node:
        """Of the group-level unknowns, on their unbounded scales, up to a constant."""
        return add_up(h.prior.log_density(x) for h, x in zip(self.hypers, free, strict=True))

    def moments(self, values: Any, covariates: Any) -> tuple[np.ndarray, np.ndarray]:
        """A subject's mean, and the Cholesky factor of the varying coordinates' covariance."""
        mean, root = vector([ZERO] * self.size), identity(self.varying)
        for hyper, value in zip(self.hypers, values, strict=True):
            row = hyper.coordinate
            if hyper.role in ("mean", "effect"):
                mean[row] += value * (covariates[hyper.other] if hyper.role == "effect" else ONE)
            elif hyper.role == "sd":
                root[row, row] = value
            else:
                root[row, hyper.other] = root[row, row] * (2 * value - 1)
                root[row, row] *= 2 * sqrt(value * (1 - value))
        return mean, root

    def log_density(self, position: np.ndarray, mean: np.ndarray, root: np.ndarray) -> Node:
        """Of one subject's coordinates, up to a constant."""
        scores = solve_lower(root, (position - mean)[: self.varying])
        return -0.5 * dot(scores, scores) - log_determinant(root)

    def moments_at(self, free: np.ndarray, covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For draws (hypers, draws) and covariates (covariates, subjects): the means as
        (coordinates, subjects, draws), and the Cholesky factors as (draws, varying, varying)."""
        unknowns = [leaf("shared", ("hyper", i)) for i in range(len(free))]
        columns = [leaf("lane", ("covariates", i)) for i in range(len(covariates))]
        mean, root = self.moments(self.natural(unknowns), columns)
        values = dict(zip([*unknowns, *columns], [*free, *covariates[..., None]], strict=True))
        means = np.empty((self.size, covariates.shape[1], free.shape[1]))
        roots = np.empty((free.shape[1], *root.shape))
        for row, value in zip(means, compute(list(mean), values), strict=True):
            row[...] = value
        for position, each in np.ndenumerate(root):
            roots[:, *position] = compute([each], values)[0]
        return means, roots


def covariate_predictors(space: ParameterSpace) -> list[Predictor]:
    """In the order that the "effect" hypers count them."""
    return [p for c in space.coordinates for p in space.effects[c.parameter].between[c.slope]]


def covariate_matrix(space: ParameterSpace) -> np.ndarray:
    """(covariates, subjects)."""
    rows = [predictor.values for predictor in covariate_predictors(space)]
    return np.reshape(rows, (len(rows), len(space.subjects)))
