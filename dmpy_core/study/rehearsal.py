"""Trying the analyses that simulate, `checks` and `recovery`, before any job starts."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from dmpy_core.checks import simulated_studies
from dmpy_core.checks.definitions import check_definitions
from dmpy_core.checks.settings import RecoverySettings
from dmpy_core.errors import ConfigError, did_you_mean, listing
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.study.candidates import Candidate, blaming
from dmpy_core.study.config import Config
from dmpy_core.study.task import load_task
from dmpy_core.support.user_code import load_object

_SUBJECTS_TO_REHEARSE = 2
_SAMPLER_OPTIONS = {"chains", "draws", "tune", "starts", "max_sweeps", "sampler"}


def imagined(config: Config, model: Model) -> tuple[TracedModel, Trials]:
    """With no data: the model traced on the largest study that it will play, and that study."""
    recovery, task = config.recovery or RecoverySettings(), _task(config)
    sizes = max(recovery.subjects), max(recovery.trials), recovery.runs
    traced, played = simulated_studies.rehearse(
        model, simulated_studies.from_task(task, *sizes, 0), task, recovery.keep
    )
    return traced, Trials.of(played)


def settled(
    config: Config, candidates: Mapping[str, Candidate], table: pd.DataFrame | None
) -> Config:
    """Refuse what could not be simulated, and fill the gaps in `checks` alike for all models."""
    task, checks, recovery = _task(config), config.checks, config.recovery
    traced = [each.traced for each in candidates.values()]
    if recovery:
        known = list(dict.fromkeys(name for each in traced for name in each.parameters))
        for name in sorted({*recovery.values, *recovery.group_values} - set(known)):
            raise ConfigError(
                f"`recovery` gives a true value to {name!r}, but the free parameters are "
                f"{listing(known, 40)}.{did_you_mean(name, known)}"
            )
    if table is None:
        return config
    if recovery and recovery.trials:
        with blaming("recovery"):
            simulated_studies.shortened(table, max(recovery.trials))
    played = {
        "recovery": recovery,
        "checks": checks if task and checks and checks.closed_loop else None,
    }
    few = table[table.subject.isin(table.subject.unique()[:_SUBJECTS_TO_REHEARSE])]
    for key, section in played.items():
        for each in traced if section else []:
            with blaming(key, f", simulating {each.name} with the config's `task`"):
                simulated_studies.rehearse(each, few, task, section.keep if section else ())
    if checks is None:
        return config
    with blaming("checks"):
        for reference in checks.statistics.values():
            if not callable(load_object(reference)):
                raise ConfigError(f"{reference} should be a function of a table of trials.")
        formulas = [f for each in candidates.values() for f in each.effects.values()]
        checks = check_definitions(traced, table, checks, formulas)
    return config.model_copy(update={"checks": checks})


def recovery_arguments(config: Config) -> tuple[RecoverySettings, dict[str, Any]]:
    """With no fit to follow, simulated data are fitted as `fit` asks."""
    recovery = config.recovery or RecoverySettings()
    options = {"seed": config.seed, "compare_options": config.compare.model_dump()}
    if config.data:
        return recovery, options
    is_group = recovery.hierarchical
    if is_group is None:
        is_group = {"mle": False, "map": False, "em": True}.get(
            recovery.method or "", bool(config.fit.hierarchical)
        )
    method = recovery.method or (config.fit.hierarchical if is_group else config.fit.individual)
    fitting = asdict(config.fit.settings(config.fit.levels[-1], 0, {}))
    chosen = {name: fitting[name] for name in sorted(_SAMPLER_OPTIONS)}
    chosen["correlated"] = config.fit.correlated and is_group
    changes = {"hierarchical": is_group, "method": method or "mcmc"}
    options |= {"fit_options": chosen, "effects": config.effects}
    return recovery.model_copy(update=changes), options


def _task(config: Config) -> Any:
    with blaming("task"):
        return load_task(config.model_dump(mode="json")["task"])
