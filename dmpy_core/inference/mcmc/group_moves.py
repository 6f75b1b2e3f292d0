"""Exact Hamiltonian moves for the group level, in two interwoven parameterisations.

The *centred* move holds the subjects still. The *carrying* move takes them along: each keeps its
scores under a normal approximation of its conditional posterior, made of the group distribution and
a quadratic stand-in for its likelihood (its *site*). So a subject that its data pin down stays put,
and one that they do not follows the group, for each parameter by itself. The sites only shape the
proposals: acceptance uses the true likelihood. (Yu and Meng 2011; Kleppe 2019.)
"""

from typing import NamedTuple

import numpy as np

from dmpy_core.engine.compiler import Compiled, built_once
from dmpy_core.graph.derivatives import gradient
from dmpy_core.graph.functions import add_up, exp, log
from dmpy_core.graph.nodes import ZERO, Node, where
from dmpy_core.inference.algebra import (
    cholesky,
    choose,
    dot,
    identity,
    lane,
    log_determinant,
    lower_triangle,
    shared,
    solve_lower,
    solve_upper,
    stage,
    total,
    vector,
)
from dmpy_core.inference.hierarchy import Hierarchy
from dmpy_core.inference.mcmc.subject_moves import accepting, jittered, metropolis, tuned
from dmpy_core.language.parameters import Bounds


class Move(NamedTuple):
    begin: Compiled
    kick: Compiled
    finish: Compiled


class Conditional:
    """A subject's approximate posterior given the group: position = mean + root @ offsets."""

    def __init__(self, hierarchy: Hierarchy, hyper: np.ndarray) -> None:
        size, self.varying = hierarchy.size, hierarchy.varying
        covariates = lane("covariates", hierarchy.covariates)
        self.mean, self.root = hierarchy.moments(hierarchy.natural(hyper), covariates)
        precision = lane("site_precision", size, size)[: self.varying]
        pull = lane("site_shift", size)[: self.varying] - precision @ self.mean
        own = precision[:, : self.varying]
        self.tight = cholesky(identity(self.varying) + self.root.T @ own @ self.root)
        self.shift = solve_lower(self.tight, self.root.T @ pull)

    def scores(self, position: np.ndarray) -> np.ndarray:
        offsets = solve_lower(self.root, (position - self.mean)[: self.varying])
        return self.tight.T @ offsets - self.shift

    def position(self, scores: np.ndarray) -> np.ndarray:
        moved = self.root @ solve_upper(self.tight, self.shift + scores)
        return vector([*(self.mean[: self.varying] + moved), *self.mean[self.varying :]])

    def log_density(self, scores: np.ndarray) -> Node:
        """The group's density of the position, times the Jacobian from the scores."""
        offsets = solve_upper(self.tight, self.shift + scores)
        return -0.5 * dot(offsets, offsets) - log_determinant(self.tight)


@built_once
def refresh(hierarchy: Hierarchy) -> Compiled:
    """Tells the subject moves about the group as it is now."""
    given = Conditional(hierarchy, shared("hyper", len(hierarchy.hypers)))
    unit = identity(hierarchy.varying)
    inverse = solve_lower(given.root, unit)
    return stage(
        {
            "wide_centre": given.mean[: hierarchy.varying],
            "wide_root": given.root,
            "wide_inverse": inverse,
            "local_centre": given.position(vector([ZERO] * len(unit)))[: len(unit)],
            "local_root": given.root @ solve_upper(given.tight, unit),
            "local_inverse": given.tight.T @ inverse,
        }
    )


def folded(hierarchy: Hierarchy, carrying: bool) -> np.ndarray:
    """Which unknowns a move holds as a signed number whose size is an SD, instead of as its log.

    Where the data allow an SD of 0, its log has a long tail, but the signed number is near normal.
    """
    return np.array(
        [carrying and h.role == "sd" and h.prior.bounds == Bounds(0) for h in hierarchy.hypers],
        dtype=bool,
    )


@built_once
def group_move(hierarchy: Hierarchy, carrying: bool) -> Move:
    count, size = len(hierarchy.hypers), hierarchy.size
    hyper, trial, momentum = (shared(name, count) for name in ("hyper", "trial", "push"))
    position, scores = lane("position", size), lane("scores", hierarchy.varying)
    scale, noise, uniform = (
        lower_triangle(shared("scale", count, count)),
        shared("noise", count),
        shared("dice", 2),
    )
    step = jittered(shared("log_stride"), uniform[0])
    is_folded = folded(hierarchy, carrying)

    def unfolded(at: np.ndarray) -> np.ndarray:
        return vector(log(abs(x)) if is_folded[i] else x for i, x in enumerate(at))

    def log_prior(at: np.ndarray) -> Node:
        free = unfolded(at)
        return hierarchy.log_prior(free) - add_up(free[is_folded])

    def subject_term(at: np.ndarray, scores: np.ndarray) -> Node:
        given = Conditional(hierarchy, unfolded(at))
        if carrying:
            return given.log_density(scores)
        return hierarchy.log_density(position, given.mean, given.root)

    def energy(at: np.ndarray, scores: np.ndarray, push: np.ndarray, log_lik: Node) -> Node:
        subjects = total(subject_term(at, scores) + (log_lik if carrying else ZERO))
        return 0.5 * dot(push, push) - subjects - log_prior(at)

    start = Conditional(hierarchy, hyper).scores(position)
    signs = shared("signs", count)
    here = vector(signs[i] * exp(x) if is_folded[i] else x for i, x in enumerate(hyper))
    opened = {"trial": here, "push": noise, "height": energy(here, start, noise, lane("log_lik"))}
    subjects = {"scores": start, "point_gradient": lane("gradient", size)}
    begin = stage(subjects if carrying else {}, opened)

    objective = subject_term(trial, scores)
    if carrying:
        carried = Conditional(hierarchy, unfolded(trial)).position(scores)
        objective += dot(lane("point_gradient", size), carried)
    slope = vector(map(total, gradient(objective, list(trial))))
    slope += vector(gradient(log_prior(trial), list(trial)))
    kick_share, drift_share = shared("shares", 2)
    pushed = momentum + scale.T @ slope * (step * kick_share)
    moved = trial + scale @ pushed * (step * drift_share)
    subjects = (
        {"point": Conditional(hierarchy, unfolded(moved)).position(scores)} if carrying else {}
    )
    kick = stage(subjects, {"trial": moved, "push": pushed, "force": slope})

    new_height = energy(trial, scores, momentum, lane("point_log_lik"))
    is_accepted, chance = metropolis(shared("height") - new_height, uniform[1])
    group = {
        "hyper": choose(is_accepted, unfolded(trial), hyper),
        "signs": choose(is_accepted, vector(where(x < 0, -1, 1) for x in trial), signs),
        "log_stride": tuned(shared("log_stride"), chance, shared("longest")),
    }
    return Move(begin, kick, stage(accepting(is_accepted, size) if carrying else {}, group))
