"""Sorts the files of a results folder into current results, outdated results and the user's own.

Snakemake cannot tell these apart: it goes by names and times, not by content.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from dmpy_core.errors import ConfigError
from dmpy_core.study.outline import FIT_RULES, Outline, digest
from dmpy_core.study.watching import state_of
from dmpy_core.support.manifests import REGRESSOR_FILES, Manifests, remembered_checksums
from dmpy_core.support.writing import remove

# The results that have fixed names. {} stands for a model.
_RESULTS = (
    *("config.yaml", "models.json", "provenance.json", "parameters.tsv", "group.tsv", "fits.tsv"),
    *("comparison.tsv", "best.json", "problems.tsv", "report.html", "data/trials.parquet"),
    *("comparison/subjects.tsv", "comparison/random_effects.tsv"),
    *(f"data/{name}.tsv" for name in ("subjects", "codings", "notes", "exclusions")),
    *(f"recovery/{name}.tsv" for name in ("estimates", "parameters", "trade_offs")),
    *(f"recovery/{name}.tsv" for name in ("selections", "confusion", "failures")),
    *("fits/{}/individual.nc", "fits/{}/hierarchical.nc", "trials/{}.tsv", "checks/{}.tsv"),
    *(f"regressors/{{}}/{name}" for name in REGRESSOR_FILES if "/" not in name),
)
# Version 0.1.0 left this file in a results folder, and no manifests.
_OLD_MARKER = ".dmpy-results"


def check_results_folder(results: Path, inputs: Iterable[str]) -> None:
    """Refuse a folder that holds the study or its `inputs`, by whatever links they are reached."""
    if Path.cwd().is_relative_to(results.resolve()) or results.is_file():
        raise ConfigError(f"`results` is {str(results)!r}. Name a folder of its own for results.")
    owned = {(results / name.partition("/")[0]).resolve() for name in (*_RESULTS, "figures")}
    for name in inputs:
        path = Path(name).absolute()
        if not owned.isdisjoint([*path.resolve().parents, path.resolve(), path.parent.resolve()]):
            raise ConfigError(
                f"The data file {name} is among the results, which each run replaces. Copy it "
                "elsewhere, or name another folder with `results:` in the config."
            )


@dataclass(frozen=True)
class Survey:
    """The jobs whose files are `current`, as this study made them, and those whose must go."""

    outline: Outline
    current: set[str]
    outdated: list[str]

    def tidy(self) -> list[str]:
        """Withdraw outdated results before any new one appears. Gives the files set aside."""
        outline, kept = self.outline, []
        results, store = Manifests(outline.results), Manifests(outline.store, is_private=True)
        if paths := _old_results(outline):
            results.adopt("earlier", paths)
        (outline.results / _OLD_MARKER).unlink(missing_ok=True)
        for job in ["earlier", *self.outdated]:
            kept += results.withdraw(job)
            # Regressors read a stored copy of the trial table, and need not follow a deleted one.
            if not (job.startswith("trials.") and outline.record(job)):
                store.withdraw(job)
            if job not in outline.keys:
                outline.log(job).unlink(missing_ok=True)
        for path in [*outline.store.glob("drafts/*"), *outline.store.glob("staging/*")]:
            if path.name.removesuffix(".nc") not in outline.keys:
                remove(path)
        (outline.store.parent / ".gitignore").write_text("*\n")
        return list(map(str, kept))


def survey(outline: Outline) -> Survey:
    """Hold each job's files against its manifests. Raises if a user's file has a result's name."""
    results, store = Manifests(outline.results), Manifests(outline.store)
    published = {job: results.read(job)["files"] for job in results.writers()}
    ours = [name for files in published.values() for name in files]
    ours += [path.relative_to(outline.results).as_posix() for path in _old_results(outline)]
    # Snakemake would delete whatever has an output's name, and the report would read it.
    results.refuse_foreign((n.format(model) for n in _RESULTS for model in outline.settings), ours)
    written = {*published, *store.writers()}
    with remembered_checksums(Path(f".snakemake/dmpy/{digest(outline.folders)}.json")) as measure:
        current = {
            job
            for job in written
            if (record := outline.record(job))
            and record.published == digest(published.get(job, {}))
            and all(state_of(Path(name)) == state for name, state in record.opened.items())
            and not (store.changed(job, measure) or results.changed(job, measure))
        }
    if not current.issuperset(outline.of_rule("recover")):
        current.discard("recovery")
    if written - current:
        current -= {"report", "tidy"}
    if not current.issuperset(("tidy", "prepare")):
        current -= {"tidy", "prepare"}
    # An outdated fit stays until its job starts, in case the edit is undone.
    return Survey(outline, current, sorted(written - current - set(outline.of_rule(*FIT_RULES))))


def _old_results(outline: Outline) -> list[Path]:
    """What version 0.1.0 wrote: by its own lists if they are still there, or else by name."""
    results = outline.results
    if not (results / _OLD_MARKER).exists():
        return []
    lists = [json.loads(path.read_bytes()) for path in outline.store.glob("jobs/*/*.json")]
    listed = [Path(name) for each in lists for name in each.get("files", ())]
    if not any(path.name == "report.html" for path in listed):
        patterns = [*_RESULTS, "figures/*.svg", "figures/*.tsv", "figures/*.pdf"]
        patterns += [f"regressors/*/{pattern}" for pattern in REGRESSOR_FILES]
        listed += [path for pattern in patterns for path in results.glob(pattern.format("*"))]
    return [path for path in listed if path.is_relative_to(results) and path.exists()]
