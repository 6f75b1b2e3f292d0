"""Runs a hierarchy's chains until they agree."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmpy_core.inference.mcmc.hierarchical import Chain
from dmpy_core.inference.optimize.pilot import pilot_search
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.record import FitSummary, GroupDetails, SubjectDetails
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.statistics.convergence import GOOD_ESS, diagnose, is_enough, verdict
from dmpy_core.support.parallel import Work
from dmpy_core.support.status import Status, Verdict

_SUBJECTS_AT_ONCE = 32


def new_chains(
    space: ParameterSpace, settings: Settings, numbers: Sequence[int], work: Work
) -> list[Chain]:
    """The chains of these numbers, at their starts."""
    pilot = pilot_search(space, settings, work)
    return [Chain(space, settings, pilot, number, work) for number in numbers]


def judged(fit: Fit, work: Work, divergent: float = 0) -> Fit:
    """With the diagnostics of every reported quantity, and their verdict on the whole."""
    pieces = work.split(np.arange(len(fit.space.subjects)), _SUBJECTS_AT_ONCE)
    parts = work.map(lambda some: diagnose(fit.space.natural(fit.positions[:, some])), pieces)
    convergence = np.concatenate(parts, axis=2)
    r_hat, ess = np.hstack([convergence.reshape(2, -1), fit.group_checks])
    return replace(
        fit,
        group_verdict=verdict(r_hat.max(), ess.min(), fit.draws.shape[2], divergent),
        subject_details=replace(fit.subject_details, convergence=convergence.T),
        summary=replace(fit.summary, r_hat=float(r_hat.max()), ess_bulk=float(ess.min())),
    )


def is_finished(fit: Fit) -> bool:
    """Whether a `judged` fit needs no more draws."""
    return bool(is_enough(fit.notes["r_hat"], fit.notes["ess_bulk"], fit.draws.shape[2]))


def mixes_badly(fit: Fit) -> bool:
    """Whether the chains are so far from enough that another sampler may do better."""
    is_far = fit.status == Status.FAILED or fit.notes["ess_bulk"] < GOOD_ESS / 4
    return is_far and not is_finished(fit)


def _as_fit(space: ParameterSpace, chain: Chain) -> Fit:
    return Fit(
        space,
        chain.settings,
        chain.draws.positions.T[:, :, None],
        chain.draws.hypers.T[:, None],
        subject_details=SubjectDetails(move_counts=chain.subjects.move_counts),
        group_details=GroupDetails(move_counts=chain.group.move_counts),
        summary=FitSummary("sweeps", [chain.thinning * chain.settings.draws]),
    )


def _pooled(space: ParameterSpace, chains: Sequence[Fit], work: Work) -> Fit:
    """Fits of one chain each, as one judged fit."""
    first = chains[0]
    positions = np.empty((*first.positions.shape[:2], len(chains), first.settings.draws))
    fit = Fit(
        space,
        first.settings,
        np.concatenate([each.positions for each in chains], axis=2, out=positions),
        np.concatenate([np.ascontiguousarray(each.hypers) for each in chains], axis=1),
        subject_details=SubjectDetails(move_counts=_total([c.subject_details for c in chains])),
        group_details=GroupDetails(move_counts=_total([c.group_details for c in chains])),
        summary=FitSummary("sweeps", [each.notes["sweeps"][0] for each in chains]),
    )
    return judged(fit, work)


def _total(details: Sequence[SubjectDetails | GroupDetails]) -> np.ndarray | None:
    counts = [each.move_counts for each in details if each.move_counts is not None]
    return np.sum(counts, axis=0) if counts else None


def sample_one_chain(space: ParameterSpace, settings: Settings, number: int, work: Work) -> Fit:
    """One chain of those that `sample_hierarchy` runs, with the same numbers."""
    (chain,) = new_chains(space, settings, [number], work)
    chain.sample()
    alone = Verdict(Status.FLAGGED, f"This is chain {number} alone. Pass every chain to `fit`.")
    fit = _as_fit(space, chain)
    return replace(fit, group_verdict=alone, summary=replace(fit.summary, chain=number))


def sample_hierarchy(
    space: ParameterSpace, settings: Settings, work: Work, finished: Sequence[Fit] = ()
) -> Fit:
    """`finished` chains are used if they agree. If not, they are run again and continued."""
    if finished and is_finished(fit := _pooled(space, finished, work)):
        return fit
    chains = new_chains(space, settings, range(settings.chains), work)
    work.map(Chain.sample, chains)
    while True:
        fit = _pooled(space, [_as_fit(space, chain) for chain in chains], work)
        used = max(fit.notes["sweeps"]) / settings.max_sweeps
        # At this rate, the whole budget would give under a quarter of the draws needed.
        is_hopeless = used >= 0.25 and fit.notes["ess_bulk"] < used * GOOD_ESS / 4
        can_go_on = [chain for chain in chains if chain.can_double()]
        if is_finished(fit) or not can_go_on or (is_hopeless and settings.sampler == "auto"):
            return fit
        del fit  # its draws take as much memory as the chains' own
        work.map(Chain.double, can_go_on)
