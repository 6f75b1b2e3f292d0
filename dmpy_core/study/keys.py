"""Lists a study's jobs, and gives each a key: a hash of all that its result depends on.

Without keys, Snakemake would miss edits to imported code, and refit everyone for one changed row.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import batched, groupby
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.regressors.runs import find_runs, without_excluded
from dmpy_core.regressors.writers import run_path
from dmpy_core.study.checking import CheckedStudy
from dmpy_core.study.code_hashes import code_hash
from dmpy_core.study.outline import Outline, digest
from dmpy_core.study.resources import Workload

_STUDIES_PER_JOB, _SUBJECTS_PER_THREAD = 5, 16


def outline_study(checked: CheckedStudy, described: Any, folders: dict[str, str]) -> Outline:
    """Every job of the study. `described` is what `prepare` publishes. Nothing is written."""
    config, table, candidates = checked.config, checked.trials.frame, checked.candidates
    settings = {n: {k: asdict(s) for k, s in c.settings.items()} for n, c in candidates.items()}
    subjects = batches(list(checked.trials.subjects), config.fit.subjects_per_job)
    outline = Outline(folders, config.model_dump(mode="json"), settings, subjects)
    rows = pd.util.hash_pandas_object(table, index=False).to_numpy()
    table_hash = digest(list(map(str, table.dtypes.items())), hashlib.sha256(rows.data).hexdigest())
    fitted = {}  # by model, a hash of all that decides a result which is made from its fits
    for name, candidate in candidates.items():
        model = replace(candidate.traced, source="", description="", faults={}, checks={})
        fits = (table_hash, _add_fits(outline, checked, name)) if checked.study else ()
        fitted[name] = digest(model.to_json(), fits)
    if checked.study:
        _add_tables(outline, checked, fitted)
    if config.recovery:
        _add_recovery(outline, checked, fitted)
    work = Workload(checked)
    key = outline.add("report", work.tables(len(fitted)), described, table_hash, outline.keys)
    for rule in ("tidy", "prepare"):
        outline.add(rule, work.tables(), key, folders)
    return outline


def batches(subjects: Sequence[str], most: int, label: int = 1) -> dict[str, list[str]]:
    """Subjects in named batches of at most `most`, such that adding one changes only its batch.

    A batch that is too large is halved by the next bit of each ID's hash. The bits so far are its
    `label`.
    """
    if len(subjects) <= most:
        return {f"batch{label}": sorted(subjects)} if subjects else {}
    halves: tuple[list[str], list[str]] = [], []
    for name in subjects:
        number = int.from_bytes(hashlib.sha256(name.encode()).digest())
        halves[number >> (label.bit_length() - 1) & 1].append(name)
    return batches(halves[0], most, 2 * label) | batches(halves[1], most, 2 * label + 1)


def _subject_hashes(space: ParameterSpace) -> dict[str, str]:
    """For each subject, a hash of just the numbers that the likelihood reads."""
    traced, trials = space.traced, space.trials
    _, read = traced.needs([traced.log_lik, traced.is_scored, *traced.faults.values()])
    columns = [trials.values(each.key, traced.labels) for each in read]
    columns += [each.values for effects in space.effects.values() for each in effects.within]
    numbers = np.column_stack([np.zeros(len(trials.rows)), *columns])
    numbers[np.isnan(numbers)] = np.nan  # NaN has many bit patterns
    return {
        subject: hashlib.sha256(numbers[start : start + count].tobytes()).hexdigest()
        for subject, start, count in zip(trials.subjects, trials.starts, trials.counts, strict=True)
    }


def _add_fits(outline: Outline, checked: CheckedStudy, name: str) -> list[str]:
    """Add a model's jobs that fit and score. Gives the keys of the fits."""
    config, candidate, keys = checked.config, checked.candidates[name], []
    for level, space in candidate.spaces.items():
        numbers, settings = _subject_hashes(space), candidate.settings[level]
        is_group = settings.hierarchical
        model: list[Any] = [code_hash("fits"), space.traced.fingerprint(), asdict(settings)]
        model += [(each.name, each.family.name) for each in space.traced.responses]
        for parameter, effects in space.effects.items():  # coded by what the whole study holds
            model += [parameter, [(p.name, p.unit) for p in effects.within], effects.conditions]
            model += [(p.name, p.unit, p.values.tolist()) for p in effects.covariates if is_group]
        for part, subjects in ({level: list(numbers)} if is_group else outline.batches).items():
            job = f"fit_hierarchy.{name}" if is_group else f"fit_subjects.{name}.{part}"
            work, data = Workload(checked, name, subjects), [(s, numbers[s]) for s in subjects]
            pieces = math.ceil(len(subjects) / _SUBJECTS_PER_THREAD)
            needs = work.fit(settings.chains if is_group else pieces)
            keys.append(outline.add(job, needs, model, data))
            for chain in range(settings.chains if is_group and config.fit.chains_as_jobs else 0):
                outline.add(f"fit_chain.{name}.chain{chain}", work.fit(1), keys[-1])
            if scoring := config.compare.model_dump(exclude={"prior_count"}, exclude_defaults=True):
                is_refitted = is_group and config.compare.holdout == "subjects"
                minutes = needs.minutes * config.compare.folds if is_refitted else needs.minutes
                more = needs._replace(mem_mb=2 * needs.mem_mb, minutes=minutes)
                outline.add(f"score.{name}.{part}", more, keys[-1], scoring)
    return keys


def _add_tables(outline: Outline, checked: CheckedStudy, fitted: Mapping[str, str]) -> None:
    config, settings, code = outline.config, checked.config.regressors, code_hash("tables")
    scores, work = list(outline.keys.values()), Workload(checked)
    outline.add("compare", work.tables(len(fitted)), code, fitted, scores, config["compare"])
    for name, key in fitted.items():
        work = Workload(checked, name)
        for job in (*(f"fits.{name}.{level}" for level in outline.levels), f"trials.{name}"):
            outline.add(job, work.tables(), code, key)
        if settings.events and settings.model in ("best", "all", name):
            # New scores may name another model, and then the earlier best's files must go.
            wanted = config["regressors"], scores if settings.model == "best" else None
            outline.add(f"regressors.{name}", work.tables(), code_hash("regressors"), key, wanted)
        if checks := config["checks"]:
            needs = work.checks(checks["draws"])
            outline.add(f"check.{name}", needs, code_hash("checks"), key, checks, config["task"])
    if settings.events:
        for run in find_runs(without_excluded(checked.trials.frame, settings)[0], settings):
            outline.runs.setdefault(run.subject, []).append(run_path(run))


def _add_recovery(outline: Outline, checked: CheckedStudy, fitted: Mapping[str, str]) -> None:
    recovery, options = checked.config.recovery_arguments()
    # More replicates or sizes leave the finished ones as they are.
    settings = recovery.model_dump(mode="json", exclude={"replicates", "subjects", "trials"})
    shared = code_hash("checks"), settings, options, outline.config["task"]
    work, keys = Workload(checked), []
    for (name, subjects, trials), alike in groupby(recovery.jobs(fitted), lambda job: job[:3]):
        rivals = list(fitted.values()) if recovery.models else [fitted[name]]
        for studies in batched(alike, _STUDIES_PER_JOB):
            job = f"recover.{name}.{subjects}x{trials}.{studies[0].replicate}"
            outline.studies[job] = studies
            needs = work.recovery(subjects, len(studies), len(rivals), checked.config.fit.chains)
            keys.append(outline.add(job, needs, shared, rivals, studies))
    outline.add("recovery", work.tables(len(fitted)), keys)
