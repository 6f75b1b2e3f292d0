"""What the results folder may hold: our results, and the user's files under any other name."""

import json
from collections.abc import Iterable
from pathlib import Path

from dmpy_core.errors import ConfigError
from dmpy_core.study.outline import Outline
from dmpy_core.support.manifests import REGRESSOR_FILES, Manifests

FOLDERS = ("data", "fits", "trials", "comparison", "checks", "recovery", "regressors", "figures")
FILES = (
    *("config.yaml", "models.json", "provenance.json", "parameters.tsv", "group.tsv", "fits.tsv"),
    *("comparison.tsv", "best.json", "problems.tsv", "report.html"),
)
_TABLES = (
    *("data/trials.parquet", "comparison/subjects.tsv", "comparison/random_effects.tsv"),
    *(f"data/{name}.tsv" for name in ("subjects", "codings", "notes", "exclusions")),
    *(f"recovery/{name}.tsv" for name in ("estimates", "parameters", "trade_offs")),
    *(f"recovery/{name}.tsv" for name in ("selections", "confusion", "failures")),
)
_OF_A_MODEL = (
    *("fits/{}/individual.nc", "fits/{}/hierarchical.nc", "trials/{}.tsv", "checks/{}.tsv"),
    *(f"regressors/{{}}/{name}" for name in REGRESSOR_FILES if "/" not in name),
)
# Version 0.1.0 left this in a results folder, and no manifests.
_OLD_MARKER = ".dmpy-results"
_OLD_FILES = (
    *(*FILES, *_TABLES, "figures/*.svg", "figures/*.tsv", "figures/*.pdf"),
    *(pattern.format("*") for pattern in _OF_A_MODEL),
    *(f"regressors/*/{pattern}" for pattern in REGRESSOR_FILES),
)


def check_results_folder(results: Path, inputs: Iterable[str]) -> None:
    """Refuse a folder that holds the study itself, by whatever links either is reached."""
    if Path.cwd().is_relative_to(results.resolve()) or results.is_file():
        raise ConfigError(f"`results` is {str(results)!r}. Name a folder of its own for results.")
    owned = {(results / name).resolve() for name in (*FOLDERS, *FILES)}
    for name in inputs:
        path = Path(name).absolute()
        if not owned.isdisjoint([*path.resolve().parents, path.resolve(), path.parent.resolve()]):
            raise ConfigError(
                f"The data file {name} is among the results, which each run replaces. Copy it "
                "elsewhere, or name another folder with `results:` in the config."
            )


def refuse_foreign_results(outline: Outline) -> None:
    """Snakemake deletes whatever has an output's name, and the report would read it."""
    names = [*FILES, *_TABLES]
    names += [pattern.format(model) for model in outline.models for pattern in _OF_A_MODEL]
    manifests = Manifests(outline.results)
    ours = [name for writer in manifests.writers() for name in manifests.read(writer)["files"]]
    ours += [path.relative_to(outline.results).as_posix() for path in _unlisted(outline)]
    manifests.refuse_foreign(names, ours)


def adopt_unlisted(outline: Outline) -> list[str]:
    """Give the results of version 0.1.0 a manifest. Gives its name."""
    if paths := _unlisted(outline):
        Manifests(outline.results).adopt("earlier", paths)
    (outline.results / _OLD_MARKER).unlink(missing_ok=True)
    return ["earlier"]


def _unlisted(outline: Outline) -> list[Path]:
    """What version 0.1.0 wrote: by its own lists if they are still there, or else by name."""
    results = outline.results
    if not (results / _OLD_MARKER).exists():
        return []
    lists = [json.loads(path.read_bytes()) for path in outline.store.glob("jobs/*/*.json")]
    listed = [Path(name) for each in lists for name in each.get("files", ())]
    if not any(path.name == "report.html" for path in listed):
        listed += [path for pattern in _OLD_FILES for path in results.glob(pattern)]
    return [path for path in listed if path.is_relative_to(results) and path.exists()]
