"""The group level: subjects' coordinates are normal around a mean that their covariates set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dmpy_core.engine.program import point_leaves
from dmpy_core.graph.functions import add_up, sqrt
from dmpy_core.graph.nodes import Node, compute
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
        """With each coordinate's hypers together: its mean, effects, SD and correlations."""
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
    def places(self) -> np.ndarray:
        """(hypers, 2): each one's coordinate, then its column in the covariance's root, or -1."""
        columns = [{"sd": h.coordinate, "partial": h.other}.get(h.role, -1) for h in self.hypers]
        rows = [hyper.coordinate for hyper in self.hypers]
        return np.column_stack([rows, columns]).astype(np.int64)

    def design(self, covariates: np.ndarray) -> np.ndarray:
        """(subjects, hypers): the weight of each hyper in its coordinate's mean."""
        weights = np.zeros((covariates.shape[1], len(self.hypers)))
        for i, hyper in enumerate(self.hypers):
            if hyper.role in ("mean", "effect"):
                weights[:, i] = covariates[hyper.other] if hyper.role == "effect" else 1
        return weights

    def log_prior(self, free: Sequence[Node]) -> Node:
        """Of the hypers on their unbounded scales, up to a constant."""
        return add_up(h.prior.log_density(x) for h, x in zip(self.hypers, free, strict=True))

    def entries(self, values: Sequence[Node]) -> list[Node]:
        """For the hypers' natural values: a term of the mean, or the root's entry at `places`."""
        entries, diagonal = list(values), 0
        for i, hyper in enumerate(self.hypers):
            if hyper.role == "sd":
                diagonal = i
            elif hyper.role == "partial":
                # The correlation takes its part of the SD that earlier ones have left.
                entries[i] = entries[diagonal] * (2 * values[i] - 1)
                entries[diagonal] *= 2 * sqrt(values[i] * (1 - values[i]))
        return entries

    def entries_at(self, free: Sequence[Node]) -> list[Node]:
        """`entries`, from the unbounded scales."""
        pairs = zip(self.hypers, free, strict=True)
        return self.entries([hyper.prior.bounds.natural(x) for hyper, x in pairs])

    def moments_at(self, free: np.ndarray, covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The subjects' means, and the Cholesky factor of the varying coordinates' covariance.

        For draws (hypers, draws) and covariates (covariates, subjects), they are
        (coordinates, subjects, draws) and (draws, varying, varying).
        """
        unknowns, design = point_leaves(len(free)), self.design(covariates)
        entries = compute(self.entries_at(unknowns), dict(zip(unknowns, free, strict=True)))
        means = np.zeros((self.size, len(design), free.shape[1]))
        roots = np.zeros((free.shape[1], self.varying, self.varying))
        for (row, column), entry, weights in zip(self.places, entries, design.T, strict=True):
            if column < 0:
                means[row] += weights[:, None] * entry
            else:
                roots[:, row, column] = entry
        return means, roots


def covariate_predictors(space: ParameterSpace) -> list[Predictor]:
    """In the order that the "effect" hypers count them."""
    return [p for c in space.coordinates for p in space.effects[c.parameter].between[c.slope]]


def covariate_matrix(space: ParameterSpace) -> np.ndarray:
    """The values of `covariate_predictors`, as (covariates, subjects)."""
    rows = [predictor.values for predictor in covariate_predictors(space)]
    return np.reshape(rows, (len(rows), len(space.subjects)))
