"""Sites, as in expectation propagation: a quadratic for each subject's log-likelihood.

A site only shapes a proposal or an approximation. Its log is shift @ x - x @ precision @ x / 2.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from dmpy_core.engine.kernel import Kernel
from dmpy_core.engine.routine import Reals, Struct
from dmpy_core.graph.nodes import ZERO
from dmpy_core.inference.optimize.bfgs import Objective


@dataclass(frozen=True)
class Sites(Struct):
    """With a first axis of subjects. `widths` below is the rough size of each coordinate."""

    precision: Annotated[Reals, "size", "size"]
    shift: Annotated[Reals, "size"]

    @classmethod
    def through(
        cls, centre: np.ndarray, slope: np.ndarray, curvature: np.ndarray, widths: np.ndarray
    ) -> Self:
        """With this slope at `centre`, both (subjects, size), and never curving upward."""
        precision = clip_eigenvalues(curvature, widths, 0)
        return cls(precision, slope + np.matvec(precision, centre))

    @classmethod
    def at(cls, kernel: Kernel, points: np.ndarray, widths: np.ndarray) -> Self:
        """The likelihood's own second-order expansion at points (size, subjects)."""
        subjects = np.arange(points.shape[1])
        curvature = Objective(kernel, ZERO, widths).curvature(subjects, points)
        slope = kernel.log_lik_and_gradient(kernel.blocks(subjects), points)[1]
        return cls.through(points.T, np.nan_to_num(slope.T, posinf=0, neginf=0), curvature, widths)

    @classmethod
    def matching(cls, draws: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> Self:
        """One site, which takes a normal prior to the moments of draws (size, draws)."""
        whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        variances, axes = np.linalg.eigh(np.cov(whiten @ draws).reshape(covariance.shape))
        gained = (axes * (1 / variances.clip(1e-12, 1) - 1)) @ axes.T
        precision, centre = whiten.T @ gained @ whiten, draws.mean(axis=1)
        return cls(precision, precision @ centre + whiten.T @ whiten @ (centre - mean))

    def regressed_curvature(
        self, points: np.ndarray, gradients: np.ndarray, widths: np.ndarray, steadying: float = 0
    ) -> np.ndarray:
        """Minus the regression of the likelihood's gradients on points (subjects, size, draws).

        Today's precision counts as `steadying` more draws.
        """
        count, offsets = points.shape[2], points - points.mean(axis=2, keepdims=True)
        scatter = offsets @ offsets.mT / count
        ridge = np.eye(len(widths)) * (scatter * steadying / count + 1e-16 * widths**2)
        cross = offsets @ gradients.mT / count
        return np.linalg.solve(scatter + ridge, ridge @ self.precision - cross)


def clip_eigenvalues(matrices: np.ndarray, widths: np.ndarray, least: float) -> np.ndarray:
    """Precisions made at least `least`, in units of the widths. Non-finite entries count as 0."""
    units = np.outer(widths, widths)
    scaled = np.nan_to_num((matrices + matrices.mT) / 2 * units, posinf=0, neginf=0)
    values, vectors = np.linalg.eigh(scaled)
    return (vectors * values.clip(least, 1e12)[..., None, :]) @ vectors.mT / units
