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

from dmpy_core.engine.compiler import Compiled, built_once
from dmpy_core.graph.derivatives import gradient
from dmpy_core.graph.functions import add_up, exp, is_finite, log, maximum, minimum, take
from dmpy_core.graph.nodes import Node, apply, where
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
from dmpy_core.language.parameters import Distribution

ARCHIVE = 20
FROM_PRIOR = 0.25
TARGET_ACCEPTANCE = 0.75
_SHORTEST_STEP = 0.05


class Moves(NamedTuple):
    """A glide is begin, any kicks and finish; a jump is propose and judge. Between each two,
    the kernel gives the likelihood and its gradient at `point`."""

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
    # A likelihood with steps in it refuses some moves however short they are.
    return where(shared("rate") > 0, maximum(moved, math.log(_SHORTEST_STEP)), log_step)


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


def accepting(is_accepted: Node, size: int) -> dict[str, Any]:
    """The stores that make the point just tried the position, with its likelihood."""
    return {
        "position": choose(is_accepted, lane("point", size), lane("position", size)),
        "log_lik": where(is_accepted, lane("point_log_lik"), lane("log_lik")),
        "gradient": choose(is_accepted, lane("point_gradient", size), lane("gradient", size)),
    }


def _glide(size: int, varying: int, log_prior: Callable[[np.ndarray], Node]) -> list[Compiled]:
    position, point = lane("position", size), lane("point", size)
    centre, root = lane("local_centre", varying), lane("local_root", varying, varying)
    noise, uniform = lane("normal", varying), lane("uniform", 2)
    # The tangent of half the angle turned, which is also the length of a half kick.
    half = 0.5 * jittered(lane("log_step"), uniform[0])

    def force(z: np.ndarray, at: np.ndarray, slope: np.ndarray) -> np.ndarray:
        prior = vector(gradient(log_prior(at[:varying]), list(at[:varying])))
        return root.T @ (slope[:varying] + prior) + z

    def turned(z: np.ndarray, p: np.ndarray) -> dict[str, Any]:
        scale = 1 / (1 + half * half)
        cos, sin = (1 - half * half) * scale, 2 * half * scale
        z, p = z * cos + p * sin, p * cos - z * sin
        return {"scores": z, "momentum": p, "point": [*(centre + root @ z), *position[varying:]]}

    z = lane("local_inverse", varying, varying) @ (position[:varying] - centre)
    energy = 0.5 * dot(noise, noise) - lane("log_lik") - log_prior(position[:varying])
    pushed = noise + force(z, position, lane("gradient", size)) * half
    begin = stage({**turned(z, pushed), "energy": energy})

    z, p = lane("scores", varying), lane("momentum", varying)
    push = force(z, point, lane("point_gradient", size)) * half
    kick = stage(turned(z, p + 2 * push))

    new_energy = 0.5 * dot(p + push, p + push) - lane("point_log_lik") - log_prior(point[:varying])
    is_accepted, chance = metropolis(lane("energy") - new_energy, uniform[1])
    log_step = tuned(lane("log_step"), chance, shared("longest"))
    return [begin, kick, stage({**accepting(is_accepted, size), "log_step": log_step})]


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
    return [propose, stage(accepting(is_accepted, size))]
