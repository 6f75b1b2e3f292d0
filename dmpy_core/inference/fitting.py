"""`fit`: from a model and data to estimates."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.engine.evaluation import check_faults, explain
from dmpy_core.errors import ConfigError, DataError, FitError, listing
from dmpy_core.inference.hierarchy import covariate_matrix
from dmpy_core.inference.mcmc import chains as hierarchical_fit
from dmpy_core.inference.mcmc.individual import sample_individuals
from dmpy_core.inference.optimize.point_fits import fit_points
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.preparation.tracing import trace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.sensitivity import with_prior_sensitivity
from dmpy_core.inference.settings import POINT_METHODS, Settings
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.replay import typical_values
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.support.parallel import Work

MAX_DRAWS_HELD = 10**9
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
    cores: int | None = None,
    progress: bool = True,
    engine: str = "auto",
    chain: int | None = None,
    finished_chains: Sequence[Fit] = (),
    **options: Any,
) -> Fit:
    """Fit a model to each subject by itself, or to all in a hierarchy.

    Parameters
    ----------
    method
        "mcmc" or "vi" at either level; "mle" or "map" for individuals; "em" for a hierarchy.
    effects
        A formula for a parameter, such as {"alpha": "drug + group"}.
    subjects
        Fit only these, with the facts of the task and the coding of effects taken from all.
    chain, finished_chains
        Run one chain of a hierarchy, and later join such chains, for the same numbers in all.
    options
        `chains` (4), `draws` kept per chain (1000), `tune`, `starts` of the search, `max_sweeps`
        per chain (64,000), `sampler` ("auto", "nuts" or "sweeps") and `correlated` (False).

    Sampling goes on, thinning as it goes, until R-hat is at most 1.01 and bulk ESS at least 400.
    Short of that it warns, and `status` says so in every table.
    """
    Settings.check_names(options)
    given = {name: value for name, value in options.items() if value is not None}
    if not isinstance(effects, Mapping | None):
        raise ConfigError(f"effects is {effects!r}. Name the parameter: {{'alpha': 'group'}}.")
    if not (cores is None or (isinstance(cores, Integral) and cores >= 1)):
        raise ConfigError(f"cores is {cores!r}. Give a whole number from 1, or None for all.")
    settings = Settings(
        method, hierarchical or method == "em", seed, effects=dict(effects or {}), **given
    )
    space = prepare(model, data, settings, subjects, engine)
    finished_chains = _checked_chains(space, settings, chain, finished_chains)
    with Work(f"Fitting {space.traced.name}", cores, progress) as work:
        if chain is not None and space.size:
            alone = hierarchical_fit.sample_one_chain(space, settings, chain, work)
            return replace(alone, notes={**alone.notes, "chain": int(chain)})
        result = _without_evidence(fit_space(space, settings, work, finished_chains))
    is_estimated = np.isfinite(result.positions[:, :, 0, 0]).all(axis=0)
    if subjects is None and not (is_estimated.any() if space.size else len(result.usable)):
        raise FitError(result.subjects.message[0])
    if len(result.usable):
        _check_predictions(result)
        result = with_prior_sensitivity(result)
    if result.status != "ok":
        warnings.warn(f"{space.traced.name}: {result.message}", FitWarning, stacklevel=2)
    return result


def prepare(
    model: Model | TracedModel,
    data: pd.DataFrame,
    settings: Settings,
    subjects: Sequence[Any] | None = None,
    engine: str = "auto",
) -> ParameterSpace:
    """Every check of a model against data and settings that needs no fitting."""
    trials = Trials.of(data.copy(deep=False) if isinstance(data, pd.DataFrame) else data)
    traced = trace(model, trials)
    uses_priors = not settings.hierarchical and settings.method != "mle"
    space = ParameterSpace.of(traced, trials, settings.effects, uses_priors, engine)
    if subjects is not None:
        subjects = [subjects] if isinstance(subjects, str) else list(subjects)
        positions = trials.subjects.get_indexer(subjects)
        if not len(positions) or positions.min() < 0:
            unknown = [name for name in subjects if name not in trials.subjects]
            raise DataError(f"`subjects` names {listing(unknown) or 'nobody'}, not in the data.")
        space = space.select(np.unique(positions))
    _check_level(space, settings)
    if subjects is None and not space.scored_counts.any():
        raise DataError(
            f"No trial can be scored: on every row {listing(r.name for r in traced.responses)} "
            "or a column that its prediction reads is missing, or `scored` is 0."
        )
    typical = np.zeros((space.size, len(space.subjects)))
    for name, value in typical_values(traced).items():
        typical[space.rows(name)[0]] = space.bounds(name).to_free(value)
    check_faults(space.kernel, typical)
    return space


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
    ordered = sorted(finished, key=lambda each: each.notes.get("chain", -1))
    if [each.notes.get("chain") for each in ordered] != numbers:
        raise ConfigError(f"`finished_chains` needs each of the chains {listing(numbers)} once.")
    blank = Fit(space, settings, np.empty(0))
    for each in ordered:
        if each.kind != blank.kind or not _has_same_data(each, space):
            raise ConfigError(
                f"Chain {each.notes['chain']} was run with another model, other data or other "
                "settings. Run it again with this call's arguments."
            )
    return ordered


def _has_same_data(fit: Fit, space: ParameterSpace) -> bool:
    """By what the fit reads, since a stored fit may hold the same data in other types."""
    if len(fit.subjects) != len(space.subjects):
        return False
    subjects, point = np.arange(len(space.subjects)), fit.draws[..., 0]
    then, now = (x.kernel.log_lik(x.kernel.blocks(subjects), point) for x in (fit.space, space))
    is_same = np.array_equal(covariate_matrix(fit.space), covariate_matrix(space))
    return is_same and np.allclose(then, now, rtol=1e-12)


def _check_level(space: ParameterSpace, settings: Settings) -> None:
    held = space.size * len(space.subjects) * settings.chains * settings.draws
    if held > MAX_DRAWS_HELD and settings.method not in ("mle", "map"):
        raise ConfigError(
            f"The draws would be {held:,} numbers, over the limit of {MAX_DRAWS_HELD:,}. Keep "
            "fewer `draws`: sampling thins by itself until it has converged."
        )
    if settings.hierarchical:
        return
    for name, effects in space.effects.items():
        between = [predictor.name for predictor in effects.covariates]
        if space.traced.parameters[name].shared:
            raise ConfigError(f"{name!r} is shared by all subjects, which needs hierarchical=True.")
        # A formula can serve both levels if it also has a term that varies within subjects.
        if between and not effects.within:
            raise ConfigError(
                f"The effect of {listing(between)} on {name!r} is between subjects, so it needs "
                "hierarchical=True. (A test on individual estimates ignores their uncertainty.)"
            )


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
            first = hierarchical_fit.sample_hierarchy(space, settings, work, finished)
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
        return np.arange(len(fit.subjects) if hierarchical_fit.mixes_badly(fit) else 0)
    has_draws = np.isfinite(fit.extras["checks"][:, 0, 1])
    return np.flatnonzero(has_draws & (fit.subjects.status == "failed"))


def _nothing_free(space: ParameterSpace, settings: Settings) -> Fit:
    count = len(space.subjects)
    shape = (1, 1) if settings.method in POINT_METHODS else (settings.chains, settings.draws)
    log_lik = space.kernel.log_lik(space.kernel.blocks(np.arange(count)), np.empty((0, count)))
    problems = {}
    for subject in np.flatnonzero(~np.isfinite(log_lik)).tolist():
        error = explain(space.kernel, subject, np.empty(0))
        if settings.hierarchical:
            raise error
        problems[subject] = "failed", str(error)
    hypers = np.empty((0, *shape)) if settings.hierarchical else None
    extras, notes = {"covariance": np.empty((count, 0, 0))}, {}
    if settings.method == "em":
        extras["log_marginal"], total = log_lik, float(log_lik.sum())
        notes = {"log_marginal": total, "log_marginal_se": 0.0, "ibic": -2 * total}
    return Fit(space, settings, np.empty((0, count, *shape)), hypers, problems, extras, notes)


def _without_evidence(result: Fit) -> Fit:
    """A subject with no scored trial has only the prior, or the group, to go on."""
    status = "flagged" if result.settings.hierarchical else "failed"
    empty = np.flatnonzero(result.space.scored_counts == 0)
    if not len(empty):
        return result
    problem = status, "No trial could be scored, so these values say nothing about the subject."
    return replace(result, problems={**result.problems, **dict.fromkeys(empty.tolist(), problem)})


def _check_predictions(result: Fit) -> None:
    usable = result.usable
    space = result.space if len(usable) == len(result.subjects) else result.space.select(usable)
    # The likelihood sees only the chosen option's probability, so some draws may break others.
    kept = result.spaced_draws(_DRAWS_CHECKED) if result.method == "mcmc" else np.array([-1])
    check_faults(space.kernel, result.draws[:, :, kept][:, usable])
