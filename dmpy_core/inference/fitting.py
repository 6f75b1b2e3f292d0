"""`fit`: from a model and data to estimates."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Never

import numpy as np
import pandas as pd

from dmpy_core.engine.compiler import check_engine
from dmpy_core.engine.evaluation import check_faults, explain
from dmpy_core.errors import ConfigError, FitError, listing
from dmpy_core.inference.hierarchy import covariate_matrix
from dmpy_core.inference.mcmc.chains import mixes_badly, sample_hierarchy, sample_one_chain
from dmpy_core.inference.mcmc.individual import sample_individuals
from dmpy_core.inference.optimize.point_fits import fit_points
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.preparation.space import prepare
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.record import (
    FitSummary,
    SubjectDetails,
)
from dmpy_core.inference.results.sensitivity import with_prior_sensitivity
from dmpy_core.inference.settings import POINT_METHODS, FitOptions, Sampler, Settings
from dmpy_core.language.model import Model
from dmpy_core.language.parameters import by_element
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.support.parallel import Work
from dmpy_core.support.status import Status, Verdict

_DRAWS_CHECKED = 64


class FitWarning(UserWarning):
    """A fit is flagged or has failed; `fit.subjects` says for whom and why."""


def fit(
    model: Model | TracedModel,
    data: pd.DataFrame,
    method: str = "mcmc",
    hierarchical: bool = False,
    seed: int = 0,
    *,
    effects: Mapping[str, str] | None = None,
    subjects: Sequence[Any] | None = None,
    chains: int = FitOptions.chains,
    draws: int = FitOptions.draws,
    tune: int | None = FitOptions.tune,
    starts: int | None = FitOptions.starts,
    max_sweeps: int = FitOptions.max_sweeps,
    sampler: Sampler = FitOptions.sampler,
    correlated: bool = FitOptions.correlated,
    cores: int | None = None,
    progress: bool = True,
    engine: str = "auto",
    chain: int | None = None,
    finished_chains: Sequence[Fit] = (),
    **unknown: Never,
) -> Fit:
    """Fit a model to each subject by itself, or to all in a hierarchy.

    Sampling goes on, thinning as it goes, until R-hat is at most 1.01 and bulk ESS at least 400.
    Short of that it gives a `FitWarning`, and `status` says so in every table.

    Parameters
    ----------
    model, data
        The model, and a table with a row per trial, in trial order.
    method
        "mcmc" or "vi" at either level; "mle" or "map" for individuals; "em" for a hierarchy.
    hierarchical
        Whether subjects are drawn from a group, which is estimated with them.
    seed
        The same seed gives the same numbers, on any number of cores.
    effects
        A formula for a parameter, such as {"alpha": "drug + group"}.
    subjects
        Fit only these, with the facts of the task and the coding of effects taken from all.
    chains, draws, tune, max_sweeps
        The number of chains; then for each the draws kept, the sweeps of warm-up (automatic if
        None) and the most sweeps to spend on convergence.
    starts
        How many points each subject's search starts from; automatic if None.
    sampler
        "sweeps", "nuts", or "auto" for sweeps and then NUTS where they do not converge.
    correlated
        Estimate correlations between parameters across subjects.
    cores, progress
        The number of threads, by default all; whether long work shows its progress.
    engine
        Has no effect: every model runs on the compiled kernel.
    chain, finished_chains
        Run one chain of a hierarchy, and later join such chains, for the same numbers in all.

    Returns
    -------
    Fit
        With the tables `parameters`, `group` and `subjects`, and the trial table `trials()`.
    """
    Settings.check_names(unknown)
    check_engine(engine)
    options: dict[str, Any] = {"chains": chains, "draws": draws, "tune": tune, "starts": starts}
    options |= {"max_sweeps": max_sweeps, "sampler": sampler, "correlated": correlated}
    given = {name: value for name, value in options.items() if value is not None}
    if not isinstance(effects, Mapping | None):
        raise ConfigError(f"effects is {effects!r}. Name the parameter: {{'alpha': 'group'}}.")
    if not (cores is None or (isinstance(cores, Integral) and cores >= 1)):
        raise ConfigError(f"cores is {cores!r}. Give a whole number from 1, or None for all.")
    formulas = by_element(effects or {}, getattr(model, "vectors", {}))
    settings = Settings(method, hierarchical or method == "em", seed, effects=formulas, **given)
    space = prepare(model, data, settings, subjects)
    finished_chains = _checked_chains(space, settings, chain, finished_chains)
    with Work(f"Fitting {space.traced.name}", cores, progress) as work:
        if chain is not None and space.size:
            return sample_one_chain(space, settings, int(chain), work)
        result = _without_evidence(fit_space(space, settings, work, finished_chains))
    is_estimated = np.isfinite(result.positions[:, :, 0, 0]).all(axis=0)
    if subjects is None and not (is_estimated.any() if space.size else len(result.usable)):
        raise FitError(result.subjects.message[0])
    if len(result.usable):
        _check_predictions(result)
        result = with_prior_sensitivity(result)
    if result.status != Status.OK:
        warnings.warn(f"{space.traced.name}: {result.message}", FitWarning, stacklevel=2)
    return result


def _checked_chains(
    space: ParameterSpace, settings: Settings, chain: int | None, finished: Sequence[Fit]
) -> list[Fit]:
    """The finished chains in their own order. A repeated one would pass for agreement."""
    if chain is None and not finished:
        return []
    if not (settings.hierarchical and settings.method == "mcmc"):
        raise ConfigError("`chain` and `finished_chains` are for hierarchical mcmc only.")
    numbers = list(range(settings.chains))
    if chain is not None and chain not in numbers:
        raise ConfigError(f"chain is {chain!r}. Give a number from 0 to {settings.chains - 1}.")
    if chain is not None or not space.size:
        return []
    ordered = sorted(finished, key=lambda each: each.summary.chain or 0)
    if [each.summary.chain for each in ordered] != numbers:
        raise ConfigError(f"`finished_chains` needs each of the chains {listing(numbers)} once.")
    blank = Fit(space, settings, np.empty(0))
    for each in ordered:
        if each.kind != blank.kind or not _has_same_data(each, space):
            raise ConfigError(
                f"Chain {each.summary.chain} was run with another model, other data or other "
                "settings. Run it again with this call's arguments."
            )
    return ordered


def _has_same_data(fit: Fit, space: ParameterSpace) -> bool:
    """By what the fit reads, since a stored fit may hold the same data in other types."""
    if len(fit.subjects) != len(space.subjects):
        return False
    subjects = np.arange(len(space.subjects))
    then, now = (x.log_lik(subjects, fit.draws[..., :1]) for x in (fit.space, space))
    is_same = np.array_equal(covariate_matrix(fit.space), covariate_matrix(space))
    return is_same and np.allclose(then, now, rtol=1e-12)


def fit_space(
    space: ParameterSpace, settings: Settings, work: Work, finished: Sequence[Fit] = ()
) -> Fit:
    """The method itself, on a space that `prepare` has checked."""
    if space.size == 0:
        return _nothing_free(space, settings)
    if settings.method in ("mle", "map"):
        return fit_points(space, settings, work)
    if settings.method == "em":
        from dmpy_core.inference.approximate.em import fit_em

        return fit_em(space, settings, work)
    if settings.method == "vi":
        from dmpy_core.inference.approximate.variational import fit_variational

        return fit_variational(space, settings, work)
    first = None
    if settings.sampler != "nuts":
        if settings.hierarchical:
            first = sample_hierarchy(space, settings, work, finished)
        else:
            first = sample_individuals(space, settings, work)
        if settings.sampler == "sweeps" or not len(_badly_mixed(first)):
            return first
    from dmpy_core.inference.mcmc.nuts import better_of, sample_nuts

    if first is None:
        return sample_nuts(space, settings, work)
    stuck = _badly_mixed(first)
    return better_of(first, sample_nuts(space.select(stuck), settings, work), stuck)


def _badly_mixed(fit: Fit) -> np.ndarray:
    """The subjects to hand over to NUTS: all of a hierarchy's, or none."""
    if fit.settings.hierarchical:
        return np.arange(len(fit.subjects) if mixes_badly(fit) else 0)
    has_draws = np.isfinite(fit.positions[0, :, 0, 0])
    return np.flatnonzero(has_draws & (fit.subjects.status == Status.FAILED))


def _nothing_free(space: ParameterSpace, settings: Settings) -> Fit:
    count = len(space.subjects)
    shape = (1, 1) if settings.method in POINT_METHODS else (settings.chains, settings.draws)
    log_lik = space.log_lik(np.arange(count), np.empty((0, count, 1)))[:, 0]
    verdicts = {}
    for subject in np.flatnonzero(~np.isfinite(log_lik)).tolist():
        error = explain(space.kernel, subject, np.empty(0))
        if settings.hierarchical:
            raise error
        verdicts[subject] = Verdict(Status.FAILED, str(error))
    hypers = np.empty((0, *shape)) if settings.hierarchical else None
    details, summary = SubjectDetails(), FitSummary()
    if settings.method == "em":
        details, total = SubjectDetails(log_marginal=log_lik), float(log_lik.sum())
        summary = FitSummary(log_marginal=total, log_marginal_se=0.0, ibic=-2 * total)
    positions = np.empty((0, count, *shape))
    return Fit(
        space, settings, positions, hypers, verdicts, subject_details=details, summary=summary
    )


def _without_evidence(result: Fit) -> Fit:
    """A subject with no scored trial has only the prior, or the group, to go on."""
    status = Status.FLAGGED if result.settings.hierarchical else Status.FAILED
    empty = np.flatnonzero(result.space.scored_counts == 0)
    if not len(empty):
        return result
    why = "No trial could be scored, so these values say nothing about the subject."
    verdicts = dict.fromkeys(empty.tolist(), Verdict(status, why))
    return replace(result, verdicts={**result.verdicts, **verdicts})


def _check_predictions(result: Fit) -> None:
    usable = result.usable
    space = result.space if len(usable) == len(result.subjects) else result.space.select(usable)
    # The likelihood sees only the chosen option's probability, so some draws may break others.
    kept = result.spaced_draws(_DRAWS_CHECKED) if result.method == "mcmc" else np.array([-1])
    check_faults(space.kernel, result.draws[:, :, kept][:, usable])
