"""Parameter and model recovery: simulate with known values, fit, and compare."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmpy_core.checks import simulated_studies
from dmpy_core.checks.recovery_tables import Recovery
from dmpy_core.checks.settings import RecoveryJob, RecoverySettings
from dmpy_core.checks.simulated_studies import Population, refit
from dmpy_core.comparison.matching import BIC_LIKE
from dmpy_core.comparison.ranking import best_model, compare
from dmpy_core.comparison.scoring import score
from dmpy_core.comparison.stored_score import Score
from dmpy_core.errors import ConfigError, DataError, FitError, require_known
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.summaries import ESTIMATES
from dmpy_core.inference.settings import Settings
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.parameters import by_element
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.simulation.scenario import AnyTask
from dmpy_core.simulation.simulate import with_subjects
from dmpy_core.support.parallel import Work, generator
from dmpy_core.support.status import Status

type Candidate = Model | TracedModel | Fit


class _PreparedModel(NamedTuple):
    """A model made ready for a design. `fitting` is how it is fitted to simulated data."""

    space: ParameterSpace
    fitting: Settings
    fit: Fit | None


def parameter_recovery(
    model: Candidate | Mapping[str, Candidate],
    design: pd.DataFrame | None = None,
    task: AnyTask = None,
    **options: Any,
) -> Recovery:
    """Simulate studies from a model or a fit, and fit that same model to each.

    Takes the arguments of `recover`. In the result, see `parameters` and `trade_offs`.
    """
    options = {"parameters": True, "models": False, **options}
    return recover(model, design, task, **options)


def model_recovery(
    candidates: Mapping[str, Candidate],
    design: pd.DataFrame | None = None,
    task: AnyTask = None,
    **options: Any,
) -> Recovery:
    """Simulate studies from each of two or more models, and see which one is picked for each.

    Takes the arguments of `recover`, with the models by name. In the result, see `confusion` and
    `matrix()`.
    """
    if not isinstance(candidates, Mapping) or len(candidates) < 2:
        raise ConfigError("Model recovery needs two or more models: give a dict of them by name.")
    options.setdefault("models", True)
    return recover(candidates, design, task, **options)


def recover(
    candidates: Candidate | Mapping[str, Candidate],
    design: pd.DataFrame | None = None,
    task: AnyTask = None,
    settings: RecoverySettings | None = None,
    *,
    seed: int = 0,
    effects: Mapping[str, str] | None = None,
    fit_options: Mapping[str, Any] | None = None,
    compare_options: Mapping[str, Any] | None = None,
    cores: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Recovery:
    """Simulate studies from each model, and see what the analysis makes of them.

    Parameters
    ----------
    candidates
        A model or a fit, or several by name.
    design
        By default a fit's data; without a fit, the task's for each of `subjects` and `trials`.
    settings, options
        The config's `recovery:` section, whole or as keywords.
    effects
        Formulas, for each unfitted model that has the parameter. A fit keeps its own.
    fit_options, compare_options
        Further options of `fit` (such as `draws`) and of `compare` (such as `holdout`).

    Returns
    -------
    Recovery
        With the tables `parameters`, `trade_offs`, `confusion` and `failures`.
    """
    settings, named = RecoverySettings.of(options, settings), _named(candidates)
    jobs, parts = settings.jobs(named), []
    passed = {"effects": effects, "fit_options": fit_options, "compare_options": compare_options}
    if design is not None and settings.trials:
        # Too short a design is refused now, and not after the shorter studies have been fitted.
        simulated_studies.shortened(with_subjects(design, {}), max(settings.trials))
    with Work("Recovering", 1, progress) as work:
        work.expect(len(jobs))
        for job in jobs:
            parts.append(
                recover_once(named, job, design, task, settings, seed=seed, cores=cores, **passed)
            )
            work.advance(1)
    return Recovery.join(parts)


def recover_once(
    candidates: Candidate | Mapping[str, Candidate],
    job: RecoveryJob,
    design: pd.DataFrame | None = None,
    task: AnyTask = None,
    settings: RecoverySettings | None = None,
    *,
    seed: int = 0,
    effects: Mapping[str, str] | None = None,
    fit_options: Mapping[str, Any] | None = None,
    compare_options: Mapping[str, Any] | None = None,
    cores: int | None = None,
) -> Recovery:
    """Simulate and analyse one study: one of `settings.jobs(names)`.

    The other arguments are those of `recover`, whose result is that of all jobs, joined.
    """
    settings, named = settings or RecoverySettings(), _named(candidates)
    job, effects = RecoveryJob(*job), effects or {}
    rng = generator(seed, "recovery", *job)
    own = named[job.model]
    vectors = {
        name: shape
        for each in named.values()
        for name, shape in (each.traced if isinstance(each, Fit) else each).vectors.items()
    }
    given = {key: by_element(getattr(settings, key), vectors) for key in ("values", "group_values")}
    settings, effects = settings.model_copy(update=given), by_element(effects, vectors)
    if design is None and isinstance(own, Fit):
        design = own.data
    if design is None:
        design = simulated_studies.from_task(
            task, job.subjects, job.trials, settings.runs, _seed(rng)
        )
        sources = Trials.of(design).subjects
    else:
        design = simulated_studies.shortened(with_subjects(design, {}), job.trials)
        sources = Trials.of(design).subjects
        if job.subjects:
            space = _prepared(own, design, task, settings, effects, {}).space
            space = replace(space, trials=Trials.of(design))
            design, sources = simulated_studies.resampled(space, job.subjects, rng)
    entries = {
        name: _prepared(each, design, task, settings, effects, fit_options or {})
        for name, each in named.items()
    }
    known = sorted({name for each in entries.values() for name in each.space.traced.parameters})
    require_known(settings.values, known, "`values` names", "the free parameters")
    require_known(settings.group_values, known, "`group_values` names", "the free parameters")
    require_known(effects, known, "`effects` names", "the free parameters")
    trials = Trials.of(design)
    labels = {
        "model": job.model,
        "subjects": len(trials.subjects),
        "trials": int(simulated_studies.trial_in_run(trials).max()) + 1,
        "replicate": job.replicate,
    }
    is_compared = settings.models and len(entries) > 1
    fitted = entries if is_compared else {job.model: entries[job.model]}
    # A task gives some columns, such as the forgone outcome, only if the design has room for them.
    read = [name for each in entries.values() for name in each.space.traced.data_columns]
    design = design.assign(**{name: np.nan for name in read if not trials.has(name)})
    fits: dict[str, Fit | str]
    entry = entries[job.model]
    positions = np.full((entry.space.size, len(sources)), np.nan)
    true = Population(entry.space, positions.copy)
    try:
        true = _population(entry, sources, settings, rng)
        positions, data = true.play(design, task, rng, settings.keep)
        fit_seed = _seed(rng)
    except (DataError, FitError) as error:
        fits = dict.fromkeys(fitted, f"No data could be simulated. {error}")
    else:
        fits = {
            name: refit(each.space, data, replace(each.fitting, seed=fit_seed), cores)
            for name, each in fitted.items()
        }
    estimates = selections = pd.DataFrame()
    if settings.parameters:
        estimates = _estimates(true, positions, fits[job.model], entry.fitting, settings)
        estimates = estimates.assign(**labels)
    if is_compared:
        selections = _selections(fits, compare_options or {}, cores).assign(**labels)
    return Recovery(estimates, selections)


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))


def _named(candidates: Candidate | Mapping[str, Candidate]) -> Mapping[str, Candidate]:
    if isinstance(candidates, Model | TracedModel | Fit):
        return {(candidates.traced if isinstance(candidates, Fit) else candidates).name: candidates}
    if not isinstance(candidates, Mapping) or not candidates:
        raise ConfigError("Recovery takes a model or a fit, or a dict of those by name.")
    return candidates


def _prepared(
    candidate: Candidate,
    design: pd.DataFrame,
    task: AnyTask,
    settings: RecoverySettings,
    effects: Mapping[str, str],
    fit_options: Mapping[str, Any],
) -> _PreparedModel:
    fit = candidate if isinstance(candidate, Fit) else None
    model = candidate.traced if isinstance(candidate, Fit) else candidate
    traced, data = simulated_studies.rehearse(model, design, task, settings.keep)
    if settings.truth == "fit" and fit is None:
        raise ConfigError(f"`truth` is 'fit', but {traced.name} is not fitted. Use 'prior'.")
    own = {name: formula for name, formula in effects.items() if name in traced.parameters}
    base = fit.settings if fit else Settings(effects=own)
    is_group = settings.is_hierarchical(default=base.hierarchical)
    method = settings.method or (base.method if is_group == base.hierarchical else "mcmc")
    Settings.check_names(fit_options)
    changes = {
        "method": method,
        "hierarchical": is_group,
        "correlated": base.correlated and is_group,
    }
    fitting = replace(base, **{**changes, **fit_options})  # type: ignore[arg-type]
    fit = None if settings.truth == "prior" else fit
    uses_priors = fit.space.uses_priors if fit else not fitting.hierarchical
    space = ParameterSpace.of(traced, Trials.of(data), fitting.effects, uses_priors)
    return _PreparedModel(space, fitting, fit)


def _population(
    entry: _PreparedModel, sources: pd.Index, settings: RecoverySettings, rng: np.random.Generator
) -> Population:
    if entry.fit is None:
        true = simulated_studies.from_prior(entry.space, entry.fitting, rng)
    else:
        true = simulated_studies.from_fit(entry.space, entry.fit, sources, rng)
    true = simulated_studies.with_group_values(true, settings.group_values, rng)
    return simulated_studies.with_values(true, settings.values, rng)


def _estimates(
    true: Population,
    positions: np.ndarray,
    fit: Fit | str,
    fitting: Settings,
    settings: RecoverySettings,
) -> pd.DataFrame:
    space = true.space
    labels = [(s, q.parameter, q.condition) for s in space.subjects for q in space.quantities]
    subjects = pd.DataFrame(labels, columns=["subject", "parameter", "condition"])
    subjects["true"] = space.natural(positions).T.ravel()
    # A parameter set by `values` no longer comes from the group, nor do its correlations.
    known = [
        (each.parameter, each.term, each.scale, each.draws[0])
        for each in (true.group if fitting.hierarchical else [])
        if each.parameter not in settings.values
        and not (settings.values and each.term.startswith("cor("))
    ]
    group = pd.DataFrame(known, columns=["parameter", "term", "scale", "true"])
    if isinstance(fit, str):
        subjects, group = (t.assign(status=Status.FAILED, message=fit) for t in (subjects, group))
    elif len(subjects):
        keys = ["subject", "parameter", "condition"]
        subjects = subjects.merge(fit.parameters[[*keys, *ESTIMATES]], "left", keys)
        subjects = subjects.merge(fit.subjects, "left", "subject")
        if known:
            keys = ["parameter", "term", "scale"]
            group = group.merge(fit.group[[*keys, *ESTIMATES]], "inner", keys)
            group = group.assign(status=fit.status, message=fit.message)
    subjects = subjects.assign(unit="subject", scale="natural")
    return pd.concat([subjects, group.assign(unit="group")]) if known else subjects


def _selections(
    fits: Mapping[str, Fit | str], options: Mapping[str, Any], cores: int | None
) -> pd.DataFrame:
    rows: dict[str, dict[str, Any]] = {}
    scores: dict[str, Score] = {}
    for name, fit in fits.items():
        rows[name] = {"fitted": name, "status": Status.FAILED, "picked": False, "subjects_won": 0}
        if isinstance(fit, str):
            rows[name]["message"] = fit
        else:
            scores[name] = score(fit, cores, progress=False, **{**options, "evidence": False})
    if not scores:
        return pd.DataFrame(rows.values())
    table = compare(scores, cores=cores)
    for row in table.to_dict("records"):
        rows[row["model"]] |= {key: row[key] for key in ("criterion", "status", "message")}
        rows[row["model"]] |= {"value": row[row["criterion"]], "rank": row["rank"]}
    if ranked := list(table.model[table["rank"].notna()]):
        with suppress(FitError):  # no model beats chance, so none would be picked
            rows[best_model(table)]["picked"] = True
        criterion = scores[ranked[0]].criterion
        each = np.column_stack([scores[name].subjects[criterion].astype(float) for name in ranked])
        each = -each if criterion in BIC_LIKE else each  # so that higher is better
        is_best = (each == each.max(axis=1, keepdims=True))[~np.isnan(each).any(axis=1)]
        shares = is_best / is_best.sum(axis=1, keepdims=True)  # a tie is shared
        for name, won in zip(ranked, shares.sum(axis=0), strict=True):
            rows[name]["subjects_won"] = won
    return pd.DataFrame(rows.values())
