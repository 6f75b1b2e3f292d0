"""Runs a hierarchy's chains until they agree."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmpy_core.inference.hierarchy import Hierarchy
from dmpy_core.inference.mcmc.hierarchical import Chain
from dmpy_core.inference.optimize.pilot import pilot_search
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.record import (
    FitSummary,
)
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.statistics.convergence import GOOD_ESS, diagnose, is_enough, verdict
from dmpy_core.support.parallel import Work
from dmpy_core.support.status import Status, Verdict

_SUBJECTS_AT_ONCE = 32


def new_chains(
    space: ParameterSpace, settings: Settings, numbers: Sequence[int], work: Work
) -> list[Chain]:
    hierarchy = Hierarchy.of(space, settings.correlated)
    pilot = pilot_search(space, hierarchy, settings, work)
    return [Chain(space, hierarchy, settings, pilot, number, work) for number in numbers]


def judged(fit: Fit, work: Work, divergent: float = 0) -> Fit:
    """With the diagnostics of every reported quantity, and their verdict on the whole."""
    count = len(fit.space.subjects)
    pieces = np.array_split(
        fit.positions, min(count, max(work.cores, count // _SUBJECTS_AT_ONCE)), axis=1
    )
    checks = np.concatenate(work.map(lambda p: diagnose(fit.space.natural(p)), pieces), axis=2)
    r_hat, ess = np.hstack([checks.reshape(2, -1), fit.group_checks])
    return replace(
        fit,
        group_verdict=verdict(r_hat.max(), ess.min(), fit.draws.shape[2], divergent),
        subject_details=replace(fit.subject_details, convergence=checks.T),
        summary=replace(fit.summary, r_hat=float(r_hat.max()), ess_bulk=float(ess.min())),
    )


def is_finished(fit: Fit) -> bool:
    return bool(is_enough(fit.notes["r_hat"], fit.notes["ess_bulk"], fit.draws.shape[2]))


def mixes_badly(fit: Fit) -> bool:
    """Whether the chains are so far from enough that another sampler may do better."""
    is_far = fit.status == "failed" or fit.notes["ess_bulk"] < GOOD_ESS / 4
    return is_far and not is_finished(fit)


def _pooled(space: ParameterSpace, settings: Settings, chains: list[Chain]) -> Fit:
    positions = np.empty((space.size, len(space.subjects), len(chains), settings.draws))
    for i, chain in enumerate(chains):
        positions[:, :, i] = chain.positions.transpose(1, 2, 0)
    hypers = np.stack([chain.hypers.T for chain in chains], axis=1)
    summary = FitSummary("sweeps", [c.thinning * settings.draws for c in chains])
    return Fit(space, settings, positions, hypers, summary=summary)


def sample_one_chain(space: ParameterSpace, settings: Settings, number: int, work: Work) -> Fit:
    chains = new_chains(space, settings, [number], work)
    chains[0].sample()
    alone = Verdict(Status.FLAGGED, f"This is chain {number} alone. Pass every chain to `fit`.")
    fit = _pooled(space, settings, chains)
    return replace(fit, group_verdict=alone, summary=replace(fit.summary, chain=number))


def sample_hierarchy(
    space: ParameterSpace, settings: Settings, work: Work, finished: Sequence[Fit] = ()
) -> Fit:
    """`finished` chains are used if they agree. If not, they are run again and continued."""
    if finished:
        positions = np.concatenate([each.positions for each in finished], axis=2)
        hypers = np.concatenate([np.asarray(each.hypers) for each in finished], axis=1)
        summary = FitSummary("sweeps", [each.notes["sweeps"][0] for each in finished])
        fit = judged(Fit(space, settings, positions, hypers, summary=summary), work)
        if is_finished(fit):
            return fit
    chains = new_chains(space, settings, range(settings.chains), work)
    work.map(Chain.sample, chains)
    while True:
        fit = judged(_pooled(space, settings, chains), work)
        used = max(fit.notes["sweeps"]) / settings.max_sweeps
        is_hopeless = used >= 0.25 and fit.notes["ess_bulk"] < used * GOOD_ESS / 4
        can_go_on = [chain for chain in chains if chain.can_double()]
        if is_finished(fit) or not can_go_on or (is_hopeless and settings.sampler == "auto"):
            return fit
        del fit
        work.map(Chain.double, can_go_on)
