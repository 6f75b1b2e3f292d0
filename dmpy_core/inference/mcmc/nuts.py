"""Sampling of the PyMC models by nutpie's NUTS."""

from dataclasses import replace
from typing import Any

import numpy as np
import nutpie

from dmpy_core.engine.pytensor_bridge import call_table
from dmpy_core.inference.mcmc.chains import is_finished, judged, new_chains
from dmpy_core.inference.mcmc.hierarchical import Chain
from dmpy_core.inference.mcmc.individual import warmed_batches
from dmpy_core.inference.mcmc.pymc_models import hierarchical_model, individual_model
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.record import (
    FitSummary,
    GroupDetails,
    SubjectDetails,
    present,
)
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.statistics.convergence import diagnose, is_enough, verdict
from dmpy_core.support.parallel import Work, generator
from dmpy_core.support.status import Status, severity

_TUNE = 600
_SWEEPS_PER_DRAW = 8  # what a NUTS draw is charged against `max_sweeps`


class _Sampler:
    """A compiled PyMC model, started from given points."""

    def __init__(self, model: Any, kept: list[str], settings: Settings, work: Work) -> None:
        self.settings, self.kept, self.work = settings, kept, work
        # After the sweeps have struggled, a likelihood with steps could hold NUTS for hours.
        self._is_fallback = settings.sampler != "nuts"
        self.compiled = nutpie.compile_pymc_model(model, var_names=kept, freeze_model=False)

    def draws(self, start: np.ndarray, seed: int, thinning: int) -> list[np.ndarray]:
        """Each kept variable as (..., chains, draws), then the divergences before thinning."""
        compiled = replace(
            self.compiled, initial_point_func=lambda seed: start[seed % len(start)].copy()
        )
        trace = nutpie.sample(
            compiled,
            draws=self.settings.draws * thinning,
            tune=self.settings.tune or _TUNE,
            chains=self.settings.chains,
            cores=self.work.cores,
            seed=seed,
            target_accept=0.85 if thinning == 1 else 0.95,
            maxdepth=7 if self._is_fallback else 10,
            save_warmup=False,
            progress_bar=False,
        )
        self.work.advance(1)
        arrays = [trace["posterior"][name].values[:, ::thinning] for name in self.kept]
        moved = [np.ascontiguousarray(np.moveaxis(array, (0, 1), (-2, -1))) for array in arrays]
        return [*moved, trace["sample_stats"]["diverging"].values]

    @property
    def thinnings(self) -> list[int]:
        most = self.settings.max_sweeps / (_SWEEPS_PER_DRAW * self.settings.draws)
        most /= 2 if self._is_fallback else 1
        return [1, *(thinning for thinning in (3, 8, 20, 50) if thinning <= most)]


def _start(chain: Chain, is_centred: np.ndarray) -> np.ndarray:
    """A warmed-up chain's state, in the order of the PyMC model's variables."""
    varying = chain.hierarchy.varying
    means, roots = chain.hierarchy.moments_at(chain.group.hypers[:, None], chain.covariates)
    position = chain.subjects.state.position.T[:varying]
    scores = np.linalg.solve(roots[0], position - means[:varying, :, 0])
    return np.concatenate(
        [chain.group.hypers, np.where(is_centred[:, None], position, scores).ravel()]
    )


def _sample_hierarchy(space: ParameterSpace, settings: Settings, work: Work) -> Fit:
    chains = new_chains(space, settings, range(settings.chains), work)
    work.map(Chain.warm_up, chains)
    hierarchy, varying = chains[0].hierarchy, chains[0].hierarchy.varying
    hypers = np.stack([chain.group.hypers for chain in chains], axis=1)
    spreads = hierarchy.moments_at(hypers, chains[0].covariates)[1].diagonal(axis1=1, axis2=2)
    # Centre a coordinate where a subject's data say clearly more about it than the group does.
    prior = np.diag(np.append(spreads.min(axis=0) ** -2.0, np.full(space.size - varying, 1e12)))
    covariances = np.linalg.inv(chains[0].sites.precision + prior)
    left = covariances.diagonal(axis1=1, axis2=2) * prior.diagonal()
    is_centred = left.mean(axis=0)[:varying] < 0.45
    model = hierarchical_model(space, hierarchy, is_centred)
    sampler = _Sampler(model, ["positions", "hypers"], settings, work)
    starts = np.array([_start(chain, is_centred) for chain in chains])
    for thinning in sampler.thinnings:
        work.expect(1)
        positions, hypers, diverging = sampler.draws(starts, settings.seed, thinning)
        details = GroupDetails(diverging=diverging[:, ::thinning].astype(float))
        fit = Fit(
            space, settings, positions, hypers, group_details=details, summary=FitSummary("nuts")
        )
        fit = judged(fit, work, diverging.mean())
        if is_finished(fit) and fit.status != Status.FAILED:
            break
    return fit


def _sample_individuals(space: ParameterSpace, settings: Settings, work: Work) -> Fit:
    batches, failures = warmed_batches(space, settings, work)
    model = individual_model(space.select(np.arange(1)))
    sampler, count = _Sampler(model, ["positions"], settings, work), len(space.subjects)
    positions = np.full((space.size, count, settings.chains, settings.draws), np.nan)
    checks = np.full((count, len(space.quantities), 2), np.nan)
    verdicts = dict(failures)
    for batch in batches:
        for i, subject in enumerate(batch.members.tolist()):
            blocks = space.kernel.blocks(np.array([subject]))
            sampler.compiled = sampler.compiled.with_data(
                call_table=call_table(space.kernel, blocks)
            )
            starts = batch.subjects.state.position[i * settings.chains :][: settings.chains]
            seed = int(generator(settings.seed, "nuts", space.subjects[subject]).integers(2**32))
            for thinning in sampler.thinnings:
                draws, diverging = sampler.draws(starts, seed, thinning)
                positions[:, subject] = draws[:, 0]
                checks[subject] = diagnose(space.natural(draws[:, 0])).T
                worst = checks[subject, :, 0].max(), checks[subject, :, 1].min(), draws[0].size
                verdicts[subject] = verdict(*worst, diverging.mean())
                if is_enough(*worst) and verdicts[subject].status != Status.FAILED:
                    break
    return Fit(
        space,
        settings,
        positions,
        verdicts=verdicts,
        subject_details=SubjectDetails(checks),
        summary=FitSummary("nuts"),
    )


def sample_nuts(space: ParameterSpace, settings: Settings, work: Work) -> Fit:
    """NUTS alone makes the draws. A search and a short warm-up choose where it starts."""
    sample = _sample_hierarchy if settings.hierarchical else _sample_individuals
    return sample(space, settings, work)


def better_of(first: Fit, second: Fit, subjects: np.ndarray) -> Fit:
    """`second` refits `subjects` by NUTS, and is taken where its verdict is better.

    Chains that disagreed may have found modes that NUTS cannot reach, so NUTS has to cover the
    range that they saw.
    """
    low, high = np.quantile(second.draws, [0.001, 0.999], axis=2)
    middles = np.median(first.positions[:, subjects], axis=3)
    is_covered = ((middles >= low[..., None]) & (middles <= high[..., None])).all(axis=(0, 2))
    ranks = [fit.subjects.status.map(severity).to_numpy() for fit in (first, second)]
    is_better = is_covered & (ranks[1] < ranks[0][subjects])
    if first.settings.hierarchical:
        return second if is_better.all() else first
    positions, verdicts = first.positions.copy(), dict(first.verdicts)
    details = {name: array.copy() for name, array in present(first.subject_details).items()}
    for i in np.flatnonzero(is_better).tolist():
        subject = int(subjects[i])
        positions[:, subject], verdicts[subject] = second.positions[:, i], second.verdicts[i]
        for name, array in present(second.subject_details).items():
            details[name][subject] = array[i]
    return replace(
        first, positions=positions, verdicts=verdicts, subject_details=SubjectDetails(**details)
    )
