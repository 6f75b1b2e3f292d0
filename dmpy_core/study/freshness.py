"""What Snakemake cannot see: results that are damaged, another study's, or no longer wanted."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmpy_core.study.outline import Outline, digest
from dmpy_core.study.results_folder import adopt_unlisted, refuse_foreign_results
from dmpy_core.study.watching import has_changed
from dmpy_core.support.manifests import Manifests, remembered_checksums
from dmpy_core.support.writing import remove

FIT_RULES = ("fit_subjects", "fit_chain", "fit_hierarchy", "score")


@dataclass(frozen=True)
class Leftovers:
    """The jobs whose files must go. As an object, it is no param that Snakemake compares."""

    outline: Outline
    jobs: list[str]


def record_of(outline: Outline, job: str) -> dict[str, Any]:
    """A job's manifest, with its `problems`, if it has run with its present key."""
    record = Manifests(outline.store).read(job)
    return record if job in outline.jobs and record.get("key") == outline.jobs[job]["key"] else {}


def survey(outline: Outline) -> tuple[set[str], list[str]]:
    """The jobs whose files are as this study made them, and the jobs whose files must go."""
    refuse_foreign_results(outline)
    results, store = Manifests(outline.results), Manifests(outline.store)

    def is_current(job: str) -> bool:
        record = record_of(outline, job)
        is_ours = record.get("published") == digest(results.read(job)["files"])
        if not is_ours or has_changed(record["opened"]):
            return False
        return not (store.changed(job, measure) or results.changed(job, measure))

    written = {*results.writers(), *store.writers()}
    with remembered_checksums(Path(f".snakemake/dmpy/{digest(outline.folders)}.json")) as measure:
        current = set(filter(is_current, written))
    if not current.issuperset(outline.of_rule("recover")):
        current.discard("recovery")
    # An outdated fit stays until its job starts, in case the edit is undone.
    fits = {job for rule in FIT_RULES for job in outline.of_rule(rule)}
    if written - current:
        current -= {"report", "tidy", "prepare"}
    if "tidy" not in current or "prepare" not in current:
        current -= {"tidy", "prepare"}
    return current, sorted(written - current - fits)


def tidy(outline: Outline, outdated: Sequence[str]) -> list[str]:
    """Withdraw outdated results before any new one appears. Gives the files that were set aside."""
    results, store = Manifests(outline.results), Manifests(outline.store, is_private=True)
    kept = []
    for job in [*adopt_unlisted(outline), *outdated]:
        kept += results.withdraw(job)
        # Regressors read a stored copy of the trial table, and need not follow a deleted one.
        if not (job.startswith("trials.") and record_of(outline, job)):
            store.withdraw(job)
        if job not in outline.jobs:
            outline.log(job).unlink(missing_ok=True)
    for path in [*outline.store.glob("drafts/*"), *outline.store.glob("staging/*")]:
        if path.name.removesuffix(".nc") not in outline.jobs:
            remove(path)
    (outline.store.parent / ".gitignore").write_text("*\n")
    for path in kept:
        print(f"Moved a result that may have been edited to {path}", file=sys.stderr)
    return list(map(str, kept))
