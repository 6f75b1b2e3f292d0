"""How warm-up tunes the moves. Nothing here runs once draws are being kept."""

import math

import numpy as np

from dmpy_core.graph.functions import log, maximum, minimum
from dmpy_core.graph.nodes import Node, Operand, where
from dmpy_core.inference.mcmc.group_moves import GroupMove
from dmpy_core.inference.mcmc.metropolis import Info
from dmpy_core.inference.mcmc.subject_moves import ARCHIVE_POINTS, Archive, Normal

# Of Hamiltonian moves: between the 0.65 that is best in theory and the 0.8 that is safer.
TARGET_ACCEPTANCE = 0.75
# A likelihood with steps in it refuses some moves however short they are.
_SMALLEST_STEP = 0.05
# Shares of warm-up. Proposals are refitted after each window; the last settles the step sizes.
_WINDOWS = (0.06, 0.1, 0.2, 0.46, 0.18)
# The angle of a subject's trajectory. Nearer a half turn, draws would only mirror each other.
SUBJECT_ANGLE = 2.3
# The length of a group's trajectory, in SDs given what the move holds still; and of one step at
# most, since a trajectory that always nears a half turn is slow to reach the tails.
_GROUP_LENGTH, _LONGEST_GROUP_STEP = 2.6, 2.2
# The log of the group's step size after a new metric, at least; and of a leapfrog step, at most.
FIRST_GROUP_STEP, _LARGEST_LEAPFROG_STEP = -1.0, 0.5
# More steps than these gain less than they cost. Only centred steps need no likelihood.
_MOST_STEPS, _MOST_CENTRED_STEPS = 6, 8
# As a share of an SD's mean. Lower, the tail below the knee would begin too abruptly.
KNEE = 0.4
# As a share of Scott's rule, since the posterior's overall spread overstates that of a mode.
_BANDWIDTH = 0.8
_DRAWS_WORTH_OF_OLD_COVARIANCE = 3


def windows(tune: int) -> list[int]:
    """The sweeps in each window of a warm-up of about `tune` sweeps."""
    return [max(10, round(tune * share)) for share in _WINDOWS]


def learning_rates(count: int) -> np.ndarray:
    """For `adapted_step_size` on each sweep of a window: large at first, then dying away."""
    return 1.5 * (np.arange(count) + 4.0) ** -0.7


def adapted_step_size(log_step_size: Node, info: Info, rate: Node, largest: Operand) -> Node:
    """A Robbins-Monro step towards the target acceptance, on the log scale; none at rate 0."""
    moved = log_step_size + rate * (info.acceptance_probability - TARGET_ACCEPTANCE)
    limited = maximum(minimum(moved, largest), math.log(_SMALLEST_STEP))
    return where(rate > 0, limited, log_step_size)


def largest_group_step(substeps: Node) -> Node:
    """Its log. One step may be a whole trajectory, if its substeps stay stable."""
    return minimum(log(substeps) + _LARGEST_LEAPFROG_STEP, math.log(_LONGEST_GROUP_STEP))


def subject_steps(log_step_sizes: np.ndarray) -> int:
    """How many steps of split HMC take three subjects in four through `SUBJECT_ANGLE`."""
    angle = 2 * math.atan(math.exp(np.quantile(log_step_sizes, 0.25)) / 2)
    return min(max(round(SUBJECT_ANGLE / angle), 2), _MOST_STEPS)


def covariance_root(draws: np.ndarray, before: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the covariance of draws (..., size, draws), steadied by the last."""
    centred, old = draws - draws.mean(axis=-1, keepdims=True), _DRAWS_WORTH_OF_OLD_COVARIANCE
    covariance = (centred @ centred.mT + old * before @ before.mT) / (draws.shape[-1] + old)
    return np.linalg.cholesky(covariance * (1 + 1e-9 * np.eye(draws.shape[-2])))


def fitted_archive(draws: np.ndarray, optima: np.ndarray, root: np.ndarray) -> Archive:
    """Around spaced draws and optima, both (subjects, size, points), of covariance root `root`."""
    spaced = np.linspace(0, draws.shape[2] - 1, ARCHIVE_POINTS - optima.shape[2]).round()
    points = np.concatenate([draws[:, :, spaced.astype(int)], optima], axis=2)
    bandwidth = _BANDWIDTH * ARCHIVE_POINTS ** (-1 / (draws.shape[1] + 4))
    kernel = Normal.of(points[:, :, 0], bandwidth * root)
    return Archive(kernel, (points - points[:, :, :1]).mT @ kernel.factor)


def adapt_metric(moves: GroupMove, k: int, gradients: np.ndarray) -> None:
    """Refit move k's metric. The mean square of gradients (sweeps, hypers) is the precision."""
    moved = np.flatnonzero(moves.metric_root[k].diagonal())
    before = moves.metric_root[k][np.ix_(moved, moved)]
    scaled = np.nan_to_num(gradients[:, moved] @ before, posinf=0, neginf=0)
    # Rare huge gradients would shrink every step to suit them.
    limit = 4 * np.median(np.abs(scaled), axis=0).clip(0.03)
    scaled = scaled.clip(-limit, limit)
    square = scaled.T @ scaled / len(scaled)
    # Correlations are believed only as far as there are several draws for each hyper.
    trust = len(scaled) / (len(scaled) + 4 * len(square))
    precision = trust * square + np.diag((1 - trust) * square.diagonal() + 1e-3)
    root = before @ np.linalg.cholesky(np.linalg.inv(precision))
    moves.metric_root[k][np.ix_(moved, moved)] = root
    moves.log_step_size[k] = max(moves.log_step_size[k], FIRST_GROUP_STEP)


def adapt_knees(moves: GroupMove, k: int, hypers: np.ndarray) -> None:
    """Put move k's knees below the SDs whose logs are among the draws (sweeps, hypers)."""
    has_knee = moves.knees[k] > 0
    moves.knees[k, has_knee] = KNEE * np.exp(hypers[:, has_knee]).mean(axis=0)


def adapt_steps(moves: GroupMove, k: int) -> None:
    """Choose move k's number of steps, for the step size that it has reached."""
    wanted = round(_GROUP_LENGTH / math.exp(moves.log_step_size[k]))
    moves.steps[k] = np.clip(wanted, 1, _MOST_CENTRED_STEPS if moves.is_centred[k] else _MOST_STEPS)
