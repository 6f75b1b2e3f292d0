"""Each move by itself leaves a known distribution unchanged.

Exact draws of the target go through the move, and must still be draws of it. The proposals are
tuned badly on purpose, so that a missing term of the acceptance ratio would show.
"""

from functools import partial
from typing import Annotated

import numpy as np
import pytest
from scipy import stats

from dmpy_core.engine.codegen.control import loop
from dmpy_core.engine.codegen.random import seeds
from dmpy_core.engine.compiler import with_gradient
from dmpy_core.engine.kernel import Likelihood
from dmpy_core.engine.program import Blocks, point_leaves
from dmpy_core.engine.routine import Function, Reals, Routine, call
from dmpy_core.graph.functions import add_up, exp, log
from dmpy_core.inference.conditional import GroupModel, at_scores
from dmpy_core.inference.hierarchy import Hierarchy, Hyper
from dmpy_core.inference.mcmc.adaptation import fitted_archive
from dmpy_core.inference.mcmc.group_moves import Posterior
from dmpy_core.inference.mcmc.hierarchical import (
    Draws,
    GroupState,
    Lessons,
    first_group_moves,
    run_sweeps,
)
from dmpy_core.inference.mcmc.metropolis import State
from dmpy_core.inference.mcmc.sampler import Plan, Schedule, Subjects, Turn, move_subjects
from dmpy_core.inference.mcmc.subject_moves import Normal
from dmpy_core.inference.sites import Sites
from dmpy_core.language.parameters import truncated

SMALLEST_P = 1e-3


def likelihood_of(log_lik, size, lanes):
    """Its rough gradient is very rough, which may cost acceptance and nothing else."""
    table = np.zeros((-(-lanes // 8), 9), dtype=np.int64)
    rough = with_gradient(0.8 * log_lik + 0.2 * point_leaves(size)[0], size)
    return Likelihood(
        with_gradient(log_lik, size), rough, table, Blocks(np.empty((0, 0, 8)), table)
    )


def state_at(likelihood, positions):
    outputs = likelihood.function(positions.T)
    return State(positions.copy(), outputs[0], outputs[1:].T)


@Routine
def move_ten_times(
    subjects: Annotated[Subjects, "lanes"],
    plan: Annotated[Plan, "turns"],
    likelihood: Likelihood,
    log_prior: Annotated[Function, "varying"],
    approximation: Normal,
    broad: Normal,
    rate: Reals,
):
    for block in loop(subjects.generator.size):
        for sweep in loop(10):
            target = likelihood, partial(call, log_prior), approximation, broad
            move_subjects(subjects, block, sweep, plan, rate, *target)


@pytest.mark.parametrize("steps", [0, 1, 3], ids=["independence", "one step", "split_hmc"])
def test_a_subject_move_keeps_a_skewed_target_with_two_modes(steps):
    # exp(x) is Gamma(3), and y - x comes from two normals. The third coordinate is shared.
    count, rng, (x, y, _) = 40_000, np.random.default_rng(0), point_leaves(3)
    modes = [weight * exp(-0.5 * (y - x - at) * (y - x - at)) for weight, at in [(1, -2), (3, 2)]]
    likelihood = likelihood_of(log(add_up(modes)) - exp(x), 3, count)
    first = np.log(rng.gamma(3, size=count))
    second = first + rng.choice([-2, 2], count, p=[0.25, 0.75]) + rng.normal(size=count)
    start = np.column_stack([first, second, np.full(count, 7.0)])
    root = np.array([[0.9, 0], [-0.5, 1.5]])
    archive = fitted_archive(rng.normal(size=(1, 2, 30)), np.full((1, 2, 1), 2.0), root[None])
    subjects = Subjects.start(
        state_at(likelihood, start), seeds(rng, count), archive[np.zeros(count, int)]
    )
    subjects.log_step_size[:] = np.log(0.6)
    normals = Normal.of(np.array([0.5, 1.0]), root), Normal.of(np.ones(2), np.diag([1.0, 3.0]))
    plan = Plan.of([Turn(steps, count)])
    move_ten_times(subjects, plan, likelihood, with_gradient(3 * x, 2), *normals, 0.0)

    first, second, shared = subjects.state.position.T
    mixture = stats.Mixture([stats.Normal(mu=-2.0), stats.Normal(mu=2.0)], weights=[0.25, 0.75])
    assert stats.kstest(np.exp(first), stats.gamma(3).cdf).pvalue > SMALLEST_P
    assert stats.kstest(second - first, mixture.cdf).pvalue > SMALLEST_P
    assert abs(np.corrcoef(first, second - first)[0, 1]) < 0.02
    assert np.corrcoef(first, start[:, 0])[0, 1] < 0.5
    assert (shared == 7).all()
    expected = state_at(likelihood, subjects.state.position)
    np.testing.assert_array_equal(subjects.state.gradient, expected.gradient)
    proposals, accepted, divergent = subjects.move_counts[:, int(steps == 0)].sum(axis=0)
    assert (proposals, divergent) == (10 * count, pytest.approx(0, abs=count / 100))
    assert 0.15 < accepted / proposals < 0.97


def hierarchy(is_correlated):
    """Three coordinates that vary, the first with a covariate, and one that is shared."""
    mean, sd, partial = (
        truncated(text) for text in ("Normal(0, 1)", "HalfNormal(1)", "Beta(2, 2)")
    )
    hypers = [Hyper("mean", 0, 0, mean), Hyper("effect", 0, 0, mean), Hyper("sd", 0, 0, sd)]
    for row in (1, 2):
        hypers += [Hyper("mean", row, 0, mean), Hyper("sd", row, 0, sd)]
        hypers += [Hyper("partial", row, other, partial) for other in range(row) if is_correlated]
    return Hierarchy((*hypers, Hyper("mean", 3, 0, mean)), 4, 3)


def some_sites(rng, count):
    roots = 0.6 * rng.normal(size=(count, 4, 4))
    return Sites(roots @ roots.mT, rng.normal(size=(count, 4)))


COVARIATES = np.array([[-1.0, 0.2, 1.0]])


def exact_draws(structure, rng):
    """Of the posterior in which each coordinate is seen as 1, with an SD of 2, by rejection."""
    tries = 150_000
    hypers = np.array([each.prior.quantile(rng.random(tries)) for each in structure.hypers])
    means, roots = structure.moments_at(hypers, COVARIATES)
    positions = means.T.copy()
    positions[..., :3] += rng.normal(size=(tries, 3, 3)) @ roots.mT
    is_kept = rng.random(tries) < np.exp(-((positions - 1) ** 2).sum(axis=(1, 2)) / 8)
    return hypers.T[is_kept], positions[is_kept]


@pytest.mark.parametrize("move", [0, 1], ids=["noncentred", "centred"])
def test_a_group_move_keeps_a_hierarchy(move):
    rng, structure, count = np.random.default_rng(1), hierarchy(True), 1000
    likelihood = likelihood_of(add_up((x - 1) * (x - 1) for x in point_leaves(4)) / -8, 4, 3)
    design = structure.design(COVARIATES)
    posterior = Posterior(GroupModel.of(structure), likelihood, design, some_sites(rng, 3), 3)
    hypers, positions = exact_draws(structure, rng)
    size, start = hypers.shape[1], hypers[:count].copy()
    archive = fitted_archive(
        positions[:30, :, :3].transpose(1, 2, 0), np.zeros((3, 3, 1)), np.tile(np.eye(3), (3, 1, 1))
    )
    counts = np.zeros((1, 3))
    for hyper, position in zip(hypers[:count], positions[:count], strict=True):
        moves = first_group_moves(structure, np.zeros(size), np.full(size, 0.5))[move : move + 1]
        group = GroupState(hyper, seeds(rng, 1)[0], moves, counts)
        subjects = Subjects.start(state_at(likelihood, position), seeds(rng, 3), archive)
        kept = Draws(position[None], np.zeros((1, size)))
        nothing = Lessons(np.zeros((0, 3, 4)), np.zeros((0, 1, size)))
        run_sweeps(
            subjects, group, posterior, Plan.of([]), Schedule(0, 60, np.zeros(1)), kept, nothing
        )

    values = np.hstack([hypers, positions.reshape(len(hypers), -1)])
    assert len(values) > 5 * count
    assert stats.ks_2samp(values[:count], values[count:]).pvalue.min() > SMALLEST_P
    # Subjects that are held still tell much about their SD, so it cannot forget its start.
    assert np.corrcoef(start[:, 2], hypers[:count, 2])[0, 1] < (0.9 if move else 0.5)
    assert 0.3 < counts[0, 1] / counts[0, 0] < 0.99


@pytest.mark.parametrize("is_correlated", [False, True])
def test_the_conditional_against_numpy_and_finite_differences(is_correlated):
    rng, structure = np.random.default_rng(2), hierarchy(is_correlated)
    size, sites = len(structure.hypers), some_sites(rng, 3)
    centre, scores, pulls = (
        0.5 * rng.normal(size=size),
        rng.normal(size=(3, 3)),
        rng.normal(size=(3, 4)),
    )
    hypers = centre[:, None] + 1e-6 * np.hstack([np.zeros((size, 1)), np.eye(size), -np.eye(size)])
    lanes = hypers.shape[1]
    positions, densities = np.zeros((3, 4, lanes)), np.zeros((3, lanes))
    gradients = np.zeros_like(hypers)
    at_scores(
        GroupModel.of(structure),
        hypers,
        structure.design(COVARIATES),
        sites,
        *(np.repeat(each[..., None], lanes, axis=2) for each in (scores, pulls)),
        positions,
        densities,
        gradients,
    )
    means, (root,) = structure.moments_at(centre[:, None], COVARIATES)
    for i, mean in enumerate(means[..., 0].T):
        precision = np.linalg.inv(root @ root.T) + sites.precision[i, :3, :3]
        factor = np.linalg.cholesky(precision)
        offset = np.linalg.solve(precision, (sites.shift[i] - sites.precision[i] @ mean)[:3])
        offset += np.linalg.solve(factor.T, scores[i])
        np.testing.assert_allclose(positions[i, :, 0], mean + np.append(offset, 0))
        density = stats.multivariate_normal(cov=root @ root.T).logpdf(offset)
        density += 1.5 * np.log(2 * np.pi) - np.log(factor.diagonal()).sum()
        assert densities[i, 0] == pytest.approx(density)
    totals = densities.sum(axis=0) + np.einsum("ij,ijk->k", pulls, positions)
    differences = (totals[1 : size + 1] - totals[size + 1 :]) / 2e-6
    np.testing.assert_allclose(gradients[:, 0], differences, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("hierarchical", [False, True])
def test_a_fit_keeps_how_its_moves_fared(fit, learner, choices, hierarchical):
    result = fit(learner, choices, "mcmc", hierarchical, max_sweeps=1000)
    moves = result.moves.set_index("move")
    assert moves.loc["split_hmc", "subject"].tolist() == result.subjects.subject.tolist()
    assert (moves.loc["split_hmc", "proposals"] >= 4000).all()
    assert moves.drop("independence").acceptance.between(0.6, 1).all()
    assert moves.drop("centred", errors="ignore").divergences.sum() < 40
    of_group = moves.proposals[moves.subject.isna()].to_dict()
    assert of_group == ({"noncentred": 4000, "centred": 4000} if hierarchical else {})
    assert fit(learner, choices, "map").moves.empty
