"""Writing a model's regressors to a folder, in every format."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from dmpy_core.data.saving import save_table
from dmpy_core.errors import ConfigError, listing
from dmpy_core.regressors import writers
from dmpy_core.regressors.convolution import collinearity_table
from dmpy_core.regressors.design import Design, build_design
from dmpy_core.regressors.formats import FORMATS
from dmpy_core.regressors.settings import RegressorSettings
from dmpy_core.regressors.writers import afni_groups, as_json, run_path
from dmpy_core.support.manifests import REGRESSOR_FILES, Manifests

_RECORD = "regressors.json"
_TABLES = ("regressors.tsv", "collinearity.tsv", "runs.tsv", "notes.tsv")
_WRITER = "regressors"


@dataclass(frozen=True)
class Written:
    """What `write_regressors` wrote: the design (with its `notes`) and two of the tables."""

    design: Design
    table: pd.DataFrame
    collinearity: pd.DataFrame


def write_regressors(
    trials: pd.DataFrame,
    settings: RegressorSettings,
    folder: str | Path,
    *,
    responses: Sequence[str],
    provenance: Mapping[str, Any],
) -> Written:
    """Write one model's regressors under `folder`, replacing any that were written there before.

    The same input gives the same bytes. Other files in the folder are left as they are.

    Parameters
    ----------
    trials
        The model's trial table, from `fit.trials()` or `dm.evaluate`.
    settings
        The events and formats. Times in the files are seconds from the first kept volume.
    responses
        The response columns. A trial that lacks any of them counts as missed.
    provenance
        Which model and fit the table came from. Its `model` labels the BIDS files.

    Returns
    -------
    Written
        The design, and the tables saved as regressors.tsv and collinearity.tsv.
    """
    folder = Path(folder)
    manifests = Manifests(folder)
    foreign = [name for name in (*FORMATS, *_TABLES) if (folder / name).exists()]
    if foreign and not (folder / _RECORD).exists() and not manifests.writers():
        raise ConfigError(
            f"{folder} already holds {listing(foreign)}, with no {_RECORD} to show that they are "
            "earlier regressors. Move them, or choose another folder."
        )
    design = replace(build_design(trials, settings, responses=responses), provenance=provenance)
    written = Written(design, design.table(), collinearity_table(design))
    tables = (written.table, written.collinearity, _run_table(design), design.notes)
    wanted = [*settings.formats, "convolved"] if settings.volumes else settings.formats

    # Everything is written aside first, so a full disk leaves the earlier files as they were.
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as temporary:
        staged = Path(temporary)
        for name in wanted:
            _write_format(name, design, staged / name)
        for name, table in zip(_TABLES, tables, strict=True):
            save_table(table, staged / name)
        record = {"provenance": provenance, "settings": settings.model_dump(mode="json")}
        (staged / _RECORD).write_text(as_json(record), encoding="utf-8")
        if (folder / _RECORD).exists() and not manifests.writers():
            # Version 0.1.0 kept no list of its files, so they are known by their names.
            manifests.adopt(_WRITER, (p for each in REGRESSOR_FILES for p in folder.glob(each)))
        if kept := manifests.publish(_WRITER, staged):
            warnings.warn(
                f"Earlier regressors that may have been edited were moved to {listing(kept, 3)}.",
                stacklevel=2,
            )
    return written


def _write_format(name: str, design: Design, folder: Path) -> None:
    for file, content in getattr(writers, FORMATS[name].writer)(design):
        path = folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def _run_table(design: Design) -> pd.DataFrame:
    """For each run of the data, the start of its file names and its row in AFNI's files."""
    rows = [
        part.run.identity | {"files": run_path(part.run), "afni_files": path, "afni_row": i}
        for path, parts in afni_groups(design).items()
        for i, part in enumerate(parts, start=1)
    ]
    return pd.DataFrame(rows, dtype=object)
