"""Exact Metropolis-Hastings moves for subjects, each accepted or refused in its own lane.

A *glide* is Hamiltonian Monte Carlo in coordinates where the subject's posterior is about standard
normal. That normal part is integrated exactly, as a rotation, and the rest comes as kicks (split
HMC: Shahbaba, Lan, Johnson and Neal 2014). A *jump* is an independence proposal that crosses
between modes: from a kernel density over an archive of warm-up draws and optima, or from the prior.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dmpy_core.engine.machine import Compiled, built_once
from dmpy_core.inference.algebra import (
    choose,
    dot,
    lane,
    log_determinant,
    lower_triangle,
    shared,
    stage,
    vector,
)
from dmpy_core.language.derivatives import gradient
from dmpy_core.language.functions import add_up, exp, is_finite, log, minimum, take
from dmpy_core.language.graph import Node, apply, where
from dmpy_core.language.parameters import Distribution

ARCHIVE = 20
FROM_PRIOR = 0.25
TARGET_ACCEPTANCE = 0.75


class Moves(NamedTuple):
    """Gliding is begin, then (gradient, kick) several times, then value and finish."""

    begin: Compiled
    kick: Compiled
    finish: Compiled
    propose: Compiled
    judge: Compiled


def metropolis(log_ratio: Node, uniform: Node) -> tuple[Node, Node]:
    """Whether a proposal is accepted, and how likely that was. NaN and infinity never are."""
    chance = where(is_finite(log_ratio), exp(minimum(log_ratio, 0)), 0)
    return uniform < chance, chance


def tuned(log_step: Node, chance: Node, longest: Node) -> Node:
    """A Robbins-Monro step towards the target acceptance; `rate` is 0 after warm-up."""
    moved = minimum(log_step + shared("rate") * (chance - TARGET_ACCEPTANCE), longest)
    return where(shared("rate") > 0, moved, log_step)


def jittered(log_step: Node, uniform: Node) -> Node:
    # Short steps now and then get a chain out of narrow places.
    return exp(log_step) * (1.3 - 1.1 * uniform * uniform)


def _normal(name: str, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A normal distribution's centre, its Cholesky factor, and that factor's inverse."""
    root, inverse = (lower_triangle(lane(f"{name}_{x}", size, size)) for x in ("root", "inverse"))
    return lane(f"{name}_centre", size), root, inverse


def _wide_density(u: np.ndarray) -> Node:
    centre, _, inverse = _normal("wide", len(u))
    scores = inverse @ (u - centre)
    return -0.5 * dot(scores, scores)


@built_once
def subject_moves(size: int, varying: int, priors: tuple[Distribution, ...] | None) -> Moves:
    """With no `priors`, the prior is the normal distribution "wide": the group's."""

    def log_prior(u: np.ndarray) -> Node:
        if priors is None:
            return _wide_density(u)
        return add_up(prior.log_density(x) for prior, x in zip(priors, u, strict=True))

    return Moves(*_glide(size, varying, log_prior), *_jump(size, varying, log_prior))


def _accepting(is_accepted: Node, varying: int) -> dict[str, Any]:
    return {
        "position": choose(is_accepted, lane("point", varying), lane("position", varying)),
        "log_lik": where(is_accepted, lane("point_log_lik"), lane("log_lik")),
    }


def _glide(size: int, varying: int, log_prior: Callable[[np.ndarray], Node]) -> list[Compiled]:
    position, point = lane("position", size), lane("point", size)
    centre, root = lane("local_centre", varying), lane("local_root", varying, varying)

    def turned(z: np.ndarray, p: np.ndarray, step: Node) -> tuple[np.ndarray, np.ndarray]:
        """Rotated by about half a step, through the tangent of half that angle."""
        tangent = step * 0.25
        scale = 1 / (1 + tangent * tangent)
        cos, sin = (1 - tangent * tangent) * scale, 2 * tangent * scale
        return z * cos + p * sin, p * cos - z * sin

    def at(z: np.ndarray, p: np.ndarray) -> dict[str, Any]:
        return {"scores": z, "momentum": p, "point": [*(centre + root @ z), *position[varying:]]}

    noise, step = lane("normal", varying), jittered(lane("log_step"), lane("uniform", 2)[0])
    start = lane("local_inverse", varying, varying) @ (position[:varying] - centre)
    energy = 0.5 * dot(noise, noise) - lane("log_lik") - log_prior(position[:varying])
    begin = stage({**at(*turned(start, noise, step)), "energy": energy})

    z, p, slope = lane("scores", varying), lane("momentum", varying), lane("point_gradient", size)
    pull = slope[:varying] + vector(gradient(log_prior(point[:varying]), list(point[:varying])))
    halfway = turned(z, p + (root.T @ pull + z) * step, step)
    kick = stage({**at(*turned(*halfway, step * shared("goes_on"))), "probe": [*point, *slope]})

    new_energy = 0.5 * dot(p, p) - lane("point_log_lik") - log_prior(point[:varying])
    is_accepted, chance = metropolis(lane("energy") - new_energy, lane("uniform", 2)[1])
    finish = stage(
        {
            **_accepting(is_accepted, varying),
            "log_step": tuned(lane("log_step"), chance, shared("longest")),
            "good_probe": choose(
                is_accepted, lane("probe", 2 * size), lane("good_probe", 2 * size)
            ),
        }
    )
    return [begin, kick, finish]


def _jump(size: int, varying: int, log_prior: Callable[[np.ndarray], Node]) -> list[Compiled]:
    position, noise, uniform = lane("position", size), lane("normal", varying), lane("uniform", 2)
    archive = lane("archive", ARCHIVE, varying)  # as scores of the normal distribution "near"
    centre, root, inverse = _normal("near", varying)
    wide_centre, wide_root, wide_inverse = _normal("wide", varying)

    which = apply("floor", (uniform[0] - FROM_PRIOR) * (ARCHIVE / (1 - FROM_PRIOR)))
    picked = vector(take(list(column), which) for column in archive.T)
    proposal = choose(which < 0, wide_centre + wide_root @ noise, centre + root @ (picked + noise))
    propose = stage({"point": [*proposal, *position[varying:]]})

    def log_weight(u: np.ndarray, log_lik: Node) -> Node:
        gaps = archive - inverse @ (u - centre)
        near = add_up(exp(-0.5 * dot(gap, gap)) for gap in gaps)
        near_scale = log_determinant(inverse) + math.log((1 - FROM_PRIOR) / ARCHIVE)
        wide = _wide_density(u) + log_determinant(wide_inverse) + math.log(FROM_PRIOR)
        return log_lik + log_prior(u) - wide - apply("softplus", log(near) + near_scale - wide)

    new = log_weight(lane("point", varying), lane("point_log_lik"))
    is_accepted, _ = metropolis(new - log_weight(position[:varying], lane("log_lik")), uniform[1])
    return [propose, stage(_accepting(is_accepted, varying))]
