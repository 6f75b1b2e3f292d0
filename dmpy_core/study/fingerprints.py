"""Hashes of what jobs depend on: the package, a model, and each subject's numbers."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

import dmpy_core
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.study.outline import digest
from dmpy_core.support.manifests import checksum

_PACKAGE = Path(dmpy_core.__file__).parent
_NUMERICAL = ("numpy", "scipy", "pandas", "llvmlite", "formulaic", "pymc", "pytensor", "nutpie")
_LIBRARIES = (*_NUMERICAL, "nilearn", "matplotlib", "seaborn", "jinja2", "arviz")
_SCORING = ("chance", "holdout", "integrands", "marginal", "pointwise", "stored_score")
# The code that each stage runs, as starts of paths. What reading the data and declaring a model do
# to a result shows in the hashes of its numbers and its traced model.
_FITS = (
    *("graph/", "language/", "engine/", "inference/", "support/parallel.py"),
    *("support/progress.py", "data/columns.py", "study/steps/fitting.py"),
    *(f"comparison/{name}.py" for name in (*_SCORING, "scoring", "settings")),
    *("data/values.py", "support/status.py", "study/stored_fits.py"),
)
_TABLES = (*_FITS, "comparison/", "data/", "support/writing.py", "study/steps/tables.py")
_SIMULATING = ("checks/", "simulation/", "tasks.py", "study/steps/simulations.py")
SOURCES = {
    "fits": _FITS,
    "tables": (*_TABLES, "study/steps/comparison.py"),
    "regressors": (*_TABLES, "regressors/"),
    "checks": (*_TABLES, *_SIMULATING, "study/task.py", "support/user_code.py"),
    "report": ("",),
}
_NEVER = ("bundled/", "cli/", "language/debugger.py")
# Where jobs run in an environment of their own, the Snakefile puts its versions here.
PINNED: dict[str, str] = {}


@cache
def _installed() -> dict[str, str]:
    return {name: version(name) for name in ("snakemake", *_LIBRARIES)}


def versions() -> dict[str, str]:
    used = {name: PINNED.get(name, found) for name, found in _installed().items()}
    return {"dmpy-core": dmpy_core.__version__} | used


@cache
def _source_hash(stage: str) -> str:
    files = (path for path in sorted(_PACKAGE.rglob("[!.]*")) if "__pycache__" not in path.parts)
    names = (path.relative_to(_PACKAGE).as_posix() for path in files)
    used = (n for n in names if n.startswith(SOURCES[stage]) and not n.startswith(_NEVER))
    return digest([(name, checksum(_PACKAGE / name)) for name in used])


def code_hash(stage: str) -> str:
    """Of the source and the libraries that can change a stage's results."""
    libraries = _LIBRARIES if stage == "report" else _NUMERICAL
    return digest(_source_hash(stage), [versions()[name] for name in libraries])


def outputs_hash(traced: TracedModel) -> str:
    """Changes whenever the model's trial table could."""
    return digest(replace(traced, source="", description="", faults={}, checks={}).to_json())


def table_hash(table: pd.DataFrame) -> str:
    rows = pd.util.hash_pandas_object(table, index=False).to_numpy()
    return digest(list(map(str, table.dtypes.items())), hashlib.sha256(rows.data).hexdigest())


def subject_hashes(space: ParameterSpace) -> dict[str, str]:
    """For each subject, of just the numbers that the likelihood reads."""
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


def effects_hash(space: ParameterSpace, with_covariates: bool) -> str:
    """Of how effects are coded, which depends on the whole study."""
    return digest(
        [
            (
                name,
                [(each.name, each.unit) for each in effects.within],
                effects.conditions,
                [
                    (p.name, p.unit, p.values.tolist())
                    for p in effects.covariates
                    if with_covariates
                ],
            )
            for name, effects in space.effects.items()
        ]
    )


def batches(subjects: Sequence[str], most: int) -> dict[str, list[str]]:
    """Subjects in batches of at most `most`, such that adding one changes only its own batch.

    Batches are halved by the next bit of a hash of the ID until they are small enough.
    """
    hashes = {name: int.from_bytes(hashlib.sha256(name.encode()).digest()) for name in subjects}

    def split(members: list[str], label: int) -> Iterator[tuple[str, list[str]]]:
        if len(members) > most:
            bit = label.bit_length() - 1
            for side in (0, 1):
                half = [name for name in members if hashes[name] >> bit & 1 == side]
                yield from split(half, 2 * label + side)
        elif members:
            yield f"batch{label}", sorted(members)

    return dict(split(list(subjects), 1))
