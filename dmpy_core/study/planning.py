"""From a checked study to its jobs, each keyed by exactly what its result depends on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from dmpy_core.comparison.settings import CompareSettings
from dmpy_core.manifests import Manifests
from dmpy_core.study import fingerprints, record
from dmpy_core.study.candidates import Candidate
from dmpy_core.study.checking import CheckedStudy
from dmpy_core.study.fingerprints import code_hash
from dmpy_core.study.plan import (
    COMPARED,
    RECORDED,
    REPORTED,
    STORE,
    Job,
    Plan,
    digest,
    keyed,
    store_for,
)
from dmpy_core.study.resources import Size
from dmpy_core.study.results_folder import FILES, unlisted_results
from dmpy_core.writing import appearing_whole


def make_plan(checked: CheckedStudy) -> Plan:
    """Plan the jobs, and store what they read. Nothing under the results folder is touched."""
    described = record.description(checked)
    jobs = _Planner(checked).jobs(described)
    name = digest([asdict(job) for job in jobs])
    folder = store_for(checked.config.results) / "plans" / name
    plan = Plan(folder, Path(checked.config.results), {job.id: job for job in jobs})
    if not folder.exists():
        with appearing_whole(folder) as partial:
            record.write_record(checked, described, partial)
            plan.save(partial)
        (STORE / ".gitignore").write_text("*\n")
    manifests = Manifests(plan.results)
    ours = [name for writer in manifests.writers() for name in manifests.read(writer)["files"]]
    ours += [
        str(p.relative_to(plan.results)) for p in unlisted_results(plan.results, folder.parents[1])
    ]
    manifests.refuse_foreign(FILES, ours)
    plan.drop_broken_receipts()
    return plan


class _Planner:
    def __init__(self, checked: CheckedStudy) -> None:
        self.checked, self.config, self.trials = checked, checked.config, checked.trials
        self.table_hash = fingerprints.table_hash(self.trials.frame)
        self.counts = dict(zip(self.trials.subjects, self.trials.counts.tolist(), strict=True))
        self.batches = fingerprints.batches(list(self.counts), self.config.fit.subjects_per_job)

    def jobs(self, described: dict[str, Any]) -> list[Job]:
        has_data, size = self.checked.study is not None, self._size()
        depends_on, owns = (described, self.table_hash), RECORDED + ["data"] * has_data
        jobs = [keyed("prepare", "study", "Record the study", depends_on, owns=owns)]
        jobs += self._analysis() if has_data else []
        if self.config.checks or self.config.recovery:
            from dmpy_core.study.simulation_plan import simulation_jobs

            tables = {job.name: job for job in jobs if job.rule == "trials"}
            jobs += simulation_jobs(self.config, self.checked.candidates, tables, size)
        report = keyed(
            "report",
            "page",
            "Write the report",
            code_hash("report"),
            needs=[job for job in jobs if job.owns],
            owns=REPORTED,
            **size.of_tables(len(self.config.models)),
        )
        # Nothing is published until `prepare` has withdrawn what is left over.
        jobs[1:] = [replace(j, needs=[*j.needs, jobs[0].id]) if j.owns else j for j in jobs[1:]]
        return [*jobs, report, keyed("tidy", "store", "Clear up", None, needs=[report])]

    def _analysis(self) -> list[Job]:
        jobs, tables, scored = [], {}, []
        for name, candidate in self.checked.candidates.items():
            fits = list(self._fits(name, candidate))
            whole = [job for job in fits if job.rule != "fit_chain"]
            scores = [self._score(job) for job in whole if self.config.compare != CompareSettings()]
            tables[name] = self._trials(name, candidate, whole)
            scored += scores or whole
            jobs += [*fits, *scores, tables[name]]
        compare = keyed(
            "compare",
            "models",
            "Compare the models",
            code_hash("fits"),
            {"models": list(tables), "levels": self.config.fit.levels},
            [*scored, *tables.values()],
            owns=COMPARED,
            **self._size().of_tables(len(tables)),
        )
        return [*jobs, compare, *self._regressors(tables, compare)]

    def _size(self, name: str | None = None, subjects: Sequence[str] | None = None) -> Size:
        candidates = self.checked.candidates
        counts = [self.counts[each] for each in subjects or self.counts]
        chosen = [candidates[name]] if name else list(candidates.values())
        return Size.of(self.trials.frame.shape, counts, chosen, self.config.fit)

    def _fits(self, name: str, candidate: Candidate) -> Iterator[Job]:
        for level in reversed(self.config.fit.levels):
            layout, settings = candidate.layouts[level], candidate.settings[level]
            numbers = fingerprints.subject_hashes(layout)
            model = (
                code_hash("fits"),
                layout.traced.fingerprint(),
                [(each.name, each.likelihood) for each in layout.traced.responses],
                fingerprints.effects_hash(layout, settings.hierarchical),
            )
            given = {"model": name, "step": level, "settings": asdict(settings)}

            def reading(job: Job, columns: list[str] = candidate.columns) -> Job:
                # Not in the key: a column that only an output reads cannot change the fit.
                return replace(job, arguments=job.arguments | {"columns": columns})

            if level == "individual":
                for label, subjects in self.batches.items():
                    count = f"{len(subjects)} subjects" if len(subjects) > 1 else "one subject"
                    batch = keyed(
                        "fit_subjects",
                        f"{name}.{label}",
                        f"Fit {name} to {count}, each alone",
                        (model, [numbers[subject] for subject in subjects]),
                        given | {"subjects": subjects},
                        **self._size(name, subjects).of_fit(math.ceil(len(subjects) / 16)),
                    )
                    yield reading(batch)
                continue
            depends_on, size = (model, list(numbers.items())), self._size(name)
            chains = [
                keyed(
                    "fit_chain",
                    f"{name}.chain{chain}",
                    f"Fit {name} to the group, chain {chain + 1}",
                    depends_on,
                    given | {"chain": chain, "step": f"chain {chain + 1}"},
                    **size.of_fit(1),
                )
                for chain in range(settings.chains * self.config.fit.chains_as_jobs)
            ]
            resources = size.of_fit(settings.chains)
            group = keyed("fit_hierarchy", name, f"Fit {name} to the group", depends_on, given)
            # Chains as jobs give the same numbers, so they are not in the key either.
            group = replace(group, needs=[job.id for job in chains], **resources)
            yield from map(reading, [*chains, group])

    def _score(self, fit: Job) -> Job:
        model, level = fit.arguments["model"], fit.arguments["step"]
        refits = self.config.compare.folds if self.config.compare.holdout == "subjects" else 1
        return keyed(
            "score",
            fit.name,
            f"Score {model}, {level}",
            None,
            {"model": model, "step": level, "options": self.config.compare.model_dump()},
            [fit],
            threads=fit.threads,
            mem_mb=2 * fit.mem_mb,
            minutes=fit.minutes * (refits if level == "hierarchical" else 1),
        )

    def _trials(self, name: str, candidate: Candidate, fits: list[Job]) -> Job:
        return keyed(
            "trials",
            name,
            f"Write the fits and the trial table of {name}",
            (self.table_hash, fingerprints.outputs_hash(candidate.traced)),
            {"model": name, "levels": self.config.fit.levels},
            fits,
            owns=[f"fits/{name}", f"trials/{name}.tsv"],
            **self._size(name).of_tables(),
        )

    def _regressors(self, tables: dict[str, Job], compare: Job) -> Iterator[Job]:
        settings = self.config.regressors
        wanted = list(tables) if settings.model == "all" else [settings.model]
        for name in wanted if settings.events else []:
            is_best = name == "best"
            yield keyed(
                "regressors",
                name,
                f"Write the regressors of {'the best model' if is_best else name}",
                code_hash("regressors"),
                {"model": name, "settings": settings.model_dump(mode="json")},
                [compare, *tables.values()] if is_best else [tables[name]],
                owns=["regressors" if is_best else f"regressors/{name}"],
                **self._size().of_tables(),
            )
