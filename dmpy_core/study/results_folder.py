"""What the results folder may hold: our results, and the user's files under any other name."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from dmpy_core.errors import ConfigError
from dmpy_core.manifests import REGRESSOR_FILES, Manifests

FOLDERS = ("data", "fits", "trials", "comparison", "checks", "recovery", "regressors", "figures")
RECORDS = ("config.yaml", "models.json", "provenance.json")
TABLES = ("parameters.tsv", "group.tsv", "fits.tsv", "comparison.tsv", "best.json")
FILES = (*RECORDS, *TABLES, "problems.tsv", "report.html")
# Version 0.1.0 left this in a results folder, and no manifests.
_OLD_MARKER = ".dmpy-results"
_OLD_FILES = (
    *("data/trials.parquet", "data/*.tsv", "fits/*/*.nc", "trials/*.tsv", "comparison/*.tsv"),
    *("checks/*.tsv", "recovery/*.tsv", "figures/*.svg", "figures/*.tsv", "figures/*.pdf", *FILES),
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


def unlisted_results(results: Path, store: Path) -> list[Path]:
    """What version 0.1.0 wrote: by its own lists if they are still there, or else by name."""
    if not (results / _OLD_MARKER).exists():
        return []
    lists = [json.loads(path.read_bytes()) for path in store.glob("jobs/*/*.json")]
    listed = [Path(name) for each in lists for name in each.get("files", ())]
    if not any(path.name == "report.html" for path in listed):
        listed += [path for pattern in _OLD_FILES for path in results.glob(pattern)]
    return [path for path in listed if path.is_relative_to(results) and os.path.lexists(path)]


def adopt_unlisted(results: Path, store: Path) -> None:
    if paths := unlisted_results(results, store):
        Manifests(results).adopt("earlier", paths)
    (results / _OLD_MARKER).unlink(missing_ok=True)
