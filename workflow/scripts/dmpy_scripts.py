"""What the scripts share: finding dmpy-core, and reading the paths of their inputs."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# A job's conda environment holds only libraries. Our code lies above this folder.
for _folder in Path(__file__).resolve().parents:
    if (_folder / "dmpy_core/__init__.py").exists():
        sys.path.append(str(_folder))
        break

from dmpy_core.study import steps  # noqa: E402
from dmpy_core.study.job import running  # noqa: E402

__all__ = ["by_name", "fitter", "grouped", "level_of", "running", "steps"]


def level_of(stored: str) -> str:
    return "hierarchical" if Path(stored).parent.name == "hierarchical" else "individual"


def grouped(stored: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    """Stored fits or scores, which lie at {model}/{part}/, by model and level."""
    groups: dict[str, dict[str, list[str]]] = {}
    for path in stored:
        groups.setdefault(Path(path).parts[-3], {}).setdefault(level_of(path), []).append(path)
    return groups


def by_name(models: Iterable[str]) -> dict[str, str]:
    return {Path(path).stem: path for path in models}


def fitter(snakemake: Any, job: Any, level: str) -> Any:
    model, given = job.outline.models[snakemake.wildcards.model], snakemake.input
    settings, key = model["settings"][level], snakemake.params.key
    return steps.Fitter(given.data, given.model, model["columns"], settings, key, snakemake.threads)
