"""Writing a model's regressors to a folder, in every format."""

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from dmpy_core.data.saving import save_table
from dmpy_core.errors import ConfigError, listing
from dmpy_core.regressors import formats
from dmpy_core.regressors.bids import as_json, bids_files
from dmpy_core.regressors.convolution import collinearity_table
from dmpy_core.regressors.design import Design, build_design
from dmpy_core.regressors.settings import Format, RegressorSettings
from dmpy_core.support.manifests import REGRESSOR_FILES, Manifests

_RECORD = "regressors.json"
_TABLES = ("regressors.tsv", "collinearity.tsv", "runs.tsv", "notes.tsv")
_ENTRIES = (*get_args(Format), "convolved", *_TABLES)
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

    `trials` is the model's trial table; a trial that lacks any of `responses` is missed.
    `provenance` says which model and fit it came from, and its `model` labels the BIDS files.
    The same input gives the same bytes. Other files in the folder are left as they are.
    """
    folder = Path(folder)
    manifests = Manifests(folder)
    foreign = [name for name in _ENTRIES if (folder / name).exists()]
    if foreign and not (folder / _RECORD).exists() and not manifests.writers():
        raise ConfigError(
            f"{folder} already holds {listing(foreign)}, with no {_RECORD} to show that they are "
            "earlier regressors. Move them, or choose another folder."
        )
    design = build_design(trials, settings, responses=responses)
    written = Written(design, design.table(), collinearity_table(design))
    tables = (written.table, written.collinearity, _run_table(design), design.notes)
    writers: dict[str, Callable[[Design], formats.Files]] = {
        "bids": partial(bids_files, provenance=provenance),
        "nilearn": formats.nilearn_files,
        "fsl": formats.fsl_files,
        "spm": formats.spm_files,
        "afni": formats.afni_files,
        "convolved": formats.convolved_files,
    }
    wanted = {*settings.formats, *(["convolved"] if settings.volumes else [])}

    # Everything is written aside first, so a full disk leaves the earlier files as they were.
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as temporary:
        staged = Path(temporary)
        for name in wanted:
            _save(staged / name, writers[name](design))
        for name, table in zip(_TABLES, tables, strict=True):
            save_table(table, staged / name)
        record = {"provenance": provenance, "settings": settings.model_dump(mode="json")}
        (staged / _RECORD).write_text(as_json(record), encoding="utf-8")
        if (folder / _RECORD).exists() and not manifests.writers():
            manifests.adopt(_WRITER, (p for each in REGRESSOR_FILES for p in folder.glob(each)))
        if kept := manifests.publish(_WRITER, staged):
            warnings.warn(
                f"Earlier regressors that may have been edited were moved to {listing(kept, 3)}.",
                stacklevel=2,
            )
    return written


def _save(folder: Path, files: formats.Files) -> None:
    for name, content in files:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def _run_table(design: Design) -> pd.DataFrame:
    """For each run of the data, the start of its file names and its row in AFNI's files."""
    rows = [
        part.run.identity | {"files": formats.run_path(part.run), "afni_files": path, "afni_row": i}
        for path, parts in formats.afni_groups(design).items()
        for i, part in enumerate(parts, start=1)
    ]
    return pd.DataFrame(rows, dtype=object)
