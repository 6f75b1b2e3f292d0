"""Everything that can be found wrong with a study before any job starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from dmpy_core.checks import check_definitions, simulated_studies
from dmpy_core.data.study import Study, read_study
from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.inference.preparation.tracing import trace
from dmpy_core.language.debugger import check_on_data
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.resets import reset_columns
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.regressors.events import check_events
from dmpy_core.study.candidates import Candidate, blaming, check_candidates, declare_models
from dmpy_core.study.config import Config
from dmpy_core.study.results_folder import check_results_folder
from dmpy_core.study.steps.simulations import load_task
from dmpy_core.support.user_code import load_object


@dataclass(frozen=True)
class CheckedStudy:
    """A config with its data read (`study`, if it has any) and its models traced."""

    config: Config
    study: Study | None
    models: Mapping[str, Model]
    candidates: Mapping[str, Candidate]
    regressor_notes: pd.DataFrame

    @property
    def trials(self) -> Trials:
        """The study's trials; with no data, those of a simulated study."""
        return next(iter(self.candidates.values())).space.trials

    def explain(self, trials: int = 3) -> str:
        """How the data and each model were understood, with the steps of the first trials."""
        parts = ["DATA", str(self.study.summary()) if self.study else "None: they are simulated."]
        for name, candidate in self.candidates.items():
            traced = candidate.traced
            parts += ["", f"MODEL {name}", *_priors(candidate)]
            parts.append(f"  reads: {listing(traced.data_columns, 50)}")
            parts.append(f"  gives: {listing(traced.outputs, 50)}")
            parts += ["", check_on_data(traced, candidate.space.trials, trials)] if trials else []
        if len(self.regressor_notes):
            parts += ["", "REGRESSORS", self.regressor_notes.to_string(index=False, max_rows=30)]
        return "\n".join(parts)


def check_study(config: Config, results: str | None = None) -> CheckedStudy:
    """Raises a `DmpyError` at the first mistake. `results` replaces the config's folder."""
    models = declare_models(config)
    study = read_study(config.data) if config.data else None
    check_results_folder(Path(results or config.results), study.files["path"] if study else ())
    if study is None:
        candidates = check_candidates(config, models, partial(trace_without_data, config))
        return CheckedStudy(config, study, models, candidates, pd.DataFrame())
    trials = Trials.of(study.table)
    candidates = check_candidates(config, models, lambda model: (trace(model, trials), trials))
    _refuse_guessed_order(study, models, trials)
    if config.regressors.tr is None:
        timed = config.regressors.model_copy(update={"tr": study.repetition_time})
        config = config.model_copy(update={"regressors": timed})
    config = rehearse(config, candidates, study.table)
    notes = _check_regressors(config, study.table, candidates)
    return CheckedStudy(config, study, models, candidates, notes)


def _refuse_guessed_order(study: Study, models: Mapping[str, Model], trials: Trials) -> None:
    """The order of named sessions or runs matters only to a model that learns across them."""
    for message in study.notes.query("kind == 'unknown_order'")["message"]:
        starts = trials.run_starts("session" if "{session:" in message else "run")
        for name, model in models.items():
            resets = (reset_columns(model.resets(state), trials) for state in model.states)
            if not all(trials.changes(names)[starts].all() for names in resets):
                raise DataError(
                    f"`models.{name}` carries its states on. {message} That goes under `data`; if "
                    "subjects differ in order, number their sessions or runs in `prepare`."
                )


def _check_regressors(
    config: Config, table: pd.DataFrame, candidates: Mapping[str, Candidate]
) -> pd.DataFrame:
    settings, wanted, notes = config.regressors, config.regressors.model, pd.DataFrame()
    for name, candidate in candidates.items():
        if settings.events and wanted in ("best", "all", name):
            traced = candidate.traced
            with blaming(f"models.{name}", f", a candidate for `regressors.model: {wanted}`"):
                notes = check_events(table, settings, traced.outputs, traced.response_columns)
    return notes


def _priors(candidate: Candidate) -> list[str]:
    lines = []
    for name, each in candidate.traced.parameters.items():
        said = [f"{each.bounds.lower:g} to {each.bounds.upper:g}"]
        if name in candidate.traced.powers:
            said.append(f"its priors are for {candidate.traced.label(name)}")
        if "individual" in candidate.settings:
            said.append(f"prior {each.prior}")
        if "hierarchical" in candidate.settings:
            spread = "shared by all" if each.shared else f"SD {each.group_sd}"
            said.append(f"group mean {each.group_mean}, {spread} ({each.bounds.link} scale)")
        if name in candidate.effects:
            said.append(f"effects of {candidate.effects[name]}, each {each.effect}")
        lines.append(f"  {name}: {'; '.join(said)}")
    return lines + [f"  {name}: fixed at {v:g}" for name, v in candidate.traced.fixed.items()]


def trace_without_data(config: Config, model: Model) -> tuple[TracedModel, Trials]:
    """The model traced on the largest study that it will simulate, and that study's trials."""
    recovery, _ = config.recovery_arguments()
    with blaming("task"):
        task = load_task(config.task)
    sizes = max(recovery.subjects), max(recovery.trials), recovery.runs
    design = simulated_studies.from_task(task, *sizes, 0)
    traced, played = simulated_studies.rehearse(model, design, task, recovery.keep)
    return traced, Trials.of(played)


def rehearse(config: Config, candidates: Mapping[str, Candidate], table: pd.DataFrame) -> Config:
    """Refuse what could not be simulated. Gives the config with the gaps in `checks` filled."""
    checks, recovery, models = config.checks, config.recovery, candidates.values()
    with blaming("task"):
        task = load_task(config.task)
    if recovery and recovery.trials:
        with blaming("recovery"):
            simulated_studies.shortened(table, max(recovery.trials))
    kept_columns = {"recovery": recovery.keep} if recovery else {}
    if task and checks and checks.closed_loop:
        kept_columns["checks"] = checks.keep
    few = table[table.subject.isin(table.subject.unique()[:2])]  # enough to find a mistake
    for key, keep in kept_columns.items():
        for name, each in candidates.items():
            with blaming(key, f", simulating {name} with the config's `task`"):
                simulated_studies.rehearse(each.traced, few, task, keep)
    if checks is None:
        return config
    with blaming("checks"):
        for reference in checks.statistics.values():
            if not callable(load_object(reference)):
                raise ConfigError(f"{reference} should be a function of a table of trials.")
        formulas = [formula for each in models for formula in each.effects.values()]
        checks = check_definitions([each.traced for each in models], table, checks, formulas)
    return config.model_copy(update={"checks": checks})
