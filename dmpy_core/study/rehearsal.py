"""Tries the analyses that simulate, `checks` and `recovery`, before any job starts."""

from collections.abc import Mapping

import pandas as pd

from dmpy_core.checks import check_definitions, simulated_studies
from dmpy_core.errors import ConfigError
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.study.candidates import Candidate, blaming
from dmpy_core.study.config import Config
from dmpy_core.study.steps.simulations import load_task
from dmpy_core.support.user_code import load_object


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
