"""Each job's key, a hash of all that its result depends on, with its request for resources.

Snakemake misses edits to imported code, and would refit everyone for one changed row.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict
from itertools import batched, groupby
from typing import Any

from dmpy_core.comparison.settings import CompareSettings
from dmpy_core.regressors.exclusions import without_excluded
from dmpy_core.regressors.runs import find_runs
from dmpy_core.regressors.writers import run_path
from dmpy_core.study import fingerprints
from dmpy_core.study.checking import CheckedStudy
from dmpy_core.study.fingerprints import code_hash, outputs_hash
from dmpy_core.study.outline import Outline, digest
from dmpy_core.study.resources import Size

_STUDIES_PER_JOB = 5


def outline_study(checked: CheckedStudy, described: Any, folders: dict[str, str]) -> Outline:
    """`described` is the record that `prepare` publishes. Nothing is written."""
    config, table = checked.config, checked.trials.frame
    models = {
        name: {
            "columns": each.columns,
            "settings": {level: asdict(settings) for level, settings in each.settings.items()},
        }
        for name, each in checked.candidates.items()
    }
    batches = fingerprints.batches(list(checked.trials.subjects), config.fit.subjects_per_job)
    outline = Outline(folders, config.model_dump(mode="json"), models, batches, {}, {}, {})
    table_hash, size = fingerprints.table_hash(table), Size.of(checked)
    # By model, all that decides a result which is made from its fits.
    fitted = {name: outputs_hash(each.traced) for name, each in checked.candidates.items()}
    if checked.study:
        for name in models:
            fitted[name] = digest(fitted[name], table_hash, _add_fits(outline, checked, name))
        _add_tables(outline, checked, fitted)
    if config.recovery:
        _add_recovery(outline, checked, fitted)
    _add(outline, "report", size.of_tables(len(models)), described, table_hash, outline.jobs)
    for rule in ("tidy", "prepare"):
        _add(outline, rule, size.of_tables(), outline.jobs["report"], folders)
    return outline


def _add(outline: Outline, job: str, request: Mapping[str, Any], *depends_on: Any) -> str:
    key = digest(job, *depends_on)
    outline.jobs[job] = {"key": key, **request}
    return key


def _add_fits(outline: Outline, checked: CheckedStudy, name: str) -> dict[str, list[str]]:
    """Gives the keys of each level's fits."""
    config, candidate = checked.config, checked.candidates[name]
    keys: dict[str, list[str]] = {}
    for level, space in candidate.spaces.items():
        numbers, settings = fingerprints.subject_hashes(space), candidate.settings[level]
        model = (
            code_hash("fits"),
            space.traced.fingerprint(),
            [(each.name, each.likelihood) for each in space.traced.responses],
            fingerprints.effects_hash(space, settings.hierarchical),
            asdict(settings),
        )
        is_group = settings.hierarchical
        for part, subjects in ({level: list(numbers)} if is_group else outline.batches).items():
            size, data = Size.of(checked, name, subjects), [(s, numbers[s]) for s in subjects]
            request = size.of_fit(settings.chains if is_group else math.ceil(len(subjects) / 16))
            job = f"fit_hierarchy.{name}" if is_group else f"fit_subjects.{name}.{part}"
            key = _add(outline, job, request, model, data)
            keys.setdefault(level, []).append(key)
            for chain in range(settings.chains if is_group and config.fit.chains_as_jobs else 0):
                _add(outline, f"fit_chain.{name}.chain{chain}", size.of_fit(1), key)
            if config.compare != CompareSettings():
                refits = config.compare.folds if config.compare.holdout == "subjects" else 1
                minutes = request["minutes"] * (refits if is_group else 1)
                more = {**request, "mem_mb": 2 * request["mem_mb"], "minutes": minutes}
                _add(outline, f"score.{name}.{part}", more, key, outline.config["compare"])
    return keys


def _add_tables(outline: Outline, checked: CheckedStudy, fitted: Mapping[str, str]) -> None:
    config, settings = outline.config, checked.config.regressors
    scored = [job["key"] for job in outline.jobs.values()]
    request = Size.of(checked).of_tables(len(fitted))
    _add(outline, "compare", request, code_hash("tables"), fitted, scored)
    for name, key in fitted.items():
        size = Size.of(checked, name)
        for job in (*(f"fits.{name}.{level}" for level in outline.levels), f"trials.{name}"):
            _add(outline, job, size.of_tables(), code_hash("tables"), key)
        if settings.events and settings.model in ("best", "all", name):
            # New scores may name another model, and then the earlier best's files must go.
            wanted = config["regressors"], scored if settings.model == "best" else None
            job = f"regressors.{name}"
            _add(outline, job, size.of_tables(), code_hash("regressors"), key, wanted)
        if checks := config["checks"]:
            wanted = checks, config["task"]
            request = size.of_checks(checks["draws"])
            _add(outline, f"check.{name}", request, code_hash("checks"), key, wanted)
    if settings.events:
        for run in find_runs(without_excluded(checked.trials.frame, settings)[0], settings):
            outline.runs.setdefault(run.subject, []).append(run_path(run))


def _add_recovery(outline: Outline, checked: CheckedStudy, fitted: Mapping[str, str]) -> None:
    from dmpy_core.study.rehearsal import recovery_arguments

    recovery, options = recovery_arguments(checked.config)
    # More replicates or sizes leave the finished ones as they are.
    settings = recovery.model_dump(mode="json", exclude={"replicates", "subjects", "trials"})
    studies: dict[str, dict[str, Any]] = {name: {} for name in fitted}
    outline.recovery.update(settings=settings, options=options, studies=studies)
    shared, keys = (code_hash("checks"), settings, options, outline.config["task"]), []
    size = Size.of(checked)
    for (name, subjects, trials), alike in groupby(recovery.jobs(fitted), lambda job: job[:3]):
        rivals = list(fitted.values()) if recovery.models else [fitted[name]]
        for some in batched((job[1:] for job in alike), _STUDIES_PER_JOB):
            part = f"{subjects}x{trials}.{some[0][-1]}"
            studies[name][part] = some
            request = size.of_recovery(subjects, len(some), len(rivals), checked.config.fit.chains)
            keys.append(_add(outline, f"recover.{name}.{part}", request, shared, rivals, some))
    _add(outline, "recovery", size.of_tables(len(fitted)), keys)
