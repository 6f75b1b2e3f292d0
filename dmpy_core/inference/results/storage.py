"""Fits as ArviZ's DataTree, and as netCDF files.

A file has the groups `posterior`, for ArviZ, and `dmpy`, from which `read` rebuilds the fit: the
draws on their unbounded scales, the traced model and the settings as JSON, and the data as Parquet.
"""

import io
import json
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import dmpy_core
from dmpy_core.errors import FitError
from dmpy_core.inference.effects import Contrast, Effects, Predictor
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.record import (
    FitRecord,
    FitSummary,
    GroupDetails,
    SubjectDetails,
    present,
)
from dmpy_core.inference.settings import Settings
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.support.status import Status, Verdict
from dmpy_core.support.writing import appearing_whole

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 2
_GROUP = -1  # where a file has a subject's position, this stands for the group


def to_datatree(fit: FitRecord) -> "xarray.DataTree":
    """The draws on their natural scales, as ArviZ takes them."""
    import xarray

    space, (chains, draws) = fit.space, fit.positions.shape[2:]
    subjects = np.array(space.subjects.tolist())
    samples = {"chain": np.arange(chains), "draw": np.arange(draws)}
    posterior: dict[str, Any] = dict(samples)
    posterior["subject"] = subjects if subjects.dtype.kind in "if" else subjects.astype(str)
    values = space.natural(fit.positions).transpose(2, 3, 1, 0)
    for parameter in space.traced.parameters:
        rows = [i for i, each in enumerate(space.quantities) if each.parameter == parameter]
        name = f"{parameter}_parameter" if parameter in posterior else parameter
        if len(rows) == 1:
            posterior[name] = ("chain", "draw", "subject"), values[..., rows[0]]
        else:
            dimension, labels = f"{name}_condition", [space.quantities[i].condition for i in rows]
            posterior[dimension] = np.array(labels)
            posterior[name] = ("chain", "draw", "subject", dimension), values[..., rows]
    for parameter, term, scale, numbers in fit.group_quantities:
        name = f"{parameter}_{term}".replace("/", "|")
        name += "_natural" if scale == "natural" else ""
        name += "_of_group" if name in posterior else ""
        posterior[name] = ("chain", "draw"), numbers[: chains * draws].reshape(chains, draws)
    groups = {"posterior": xarray.Dataset(posterior)}
    if fit.group_details.diverging is not None:
        diverging = ("chain", "draw"), fit.group_details.diverging.astype(np.int8)
        groups["sample_stats"] = xarray.Dataset(samples | {"diverging": diverging})
    return xarray.DataTree.from_dict(groups)


def _parquet(frame: pd.DataFrame) -> bytes:
    frame = frame.rename(columns=str)
    frame.attrs = {}
    for name in frame.columns[frame.dtypes == "object"]:
        typed = frame[name].convert_dtypes()
        frame[name] = typed.astype("str") if typed.dtype == object else typed
    return frame.to_parquet()


def save(fit: FitRecord, path: Path) -> None:
    """Write the file whole or not at all."""
    import xarray

    record = {
        "settings": asdict(fit.settings),
        "effects": {name: asdict(effects) for name, effects in fit.space.effects.items()},
        "uses_priors": fit.space.uses_priors,
        "problems": [*fit.verdicts.items(), (_GROUP, fit.group_verdict)],
        "notes": fit.notes,
    }
    blobs = {
        "record": json.dumps(record, default=lambda array: array.tolist()).encode(),
        "model": fit.space.traced.to_json().encode(),
        "data": _parquet(fit.space.trials.frame),
    }
    arrays = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
    arrays |= {"positions": fit.positions} | ({} if fit.hypers is None else {"hypers": fit.hypers})
    arrays |= {f"extra_{name}": x for name, x in present(fit.subject_details).items()}
    arrays |= {f"extra_group_{name}": x for name, x in present(fit.group_details).items()}
    own = {name: (tuple(f"{name}_{i}" for i in range(a.ndim)), a) for name, a in arrays.items()}
    tree = to_datatree(fit).assign(dmpy=xarray.DataTree(xarray.Dataset(own)))
    tree.attrs.update(dmpy_format_version=FORMAT_VERSION, dmpy_version=dmpy_core.__version__)
    # Built in memory, since HDF5 does not survive a full disk; then renamed into place whole.
    with appearing_whole(path) as partial:
        partial.write_bytes(tree.to_netcdf(engine="h5netcdf"))


def read(path: str | Path) -> FitRecord:
    """The contents of a file of any format up to today's."""
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            version = int(np.ravel(file.attrs["dmpy_format_version"])[0])
            if version > FORMAT_VERSION:
                raise FitError(
                    f"{path} is in format {version}, and this dmpy-core reads up to "
                    f"{FORMAT_VERSION}. Upgrade dmpy-core."
                )
            stored = {
                name: variable[...]
                for name, variable in file["dmpy"].items()
                if not variable.is_scale
            }
    except FileNotFoundError:
        raise FitError(f"There is no file {path}.") from None
    except (OSError, KeyError) as error:
        raise FitError(
            f"{path} is not a whole fit saved by dmpy-core ({error}). Fit again."
        ) from None
    record = json.loads(stored["record"].tobytes())
    traced = TracedModel.from_json(stored["model"].tobytes().decode())
    space = ParameterSpace(
        _from_format_1(traced) if version == 1 else traced,
        Trials.of(pd.read_parquet(io.BytesIO(stored["data"].tobytes()))),
        {name: _effects(**each) for name, each in record["effects"].items()},
        record["uses_priors"],
    )
    verdicts = {unit: Verdict(Status(status), why) for unit, (status, why) in record["problems"]}
    group_verdict = verdicts.pop(_GROUP, Verdict())
    if "extra_checks" in stored:  # its name in format 1
        stored["extra_convergence"] = stored.pop("extra_checks")

    def fields_of(kind: type, source: dict[str, Any], prefix: str = "") -> Any:
        return kind(**{each.name: source.get(prefix + each.name) for each in fields(kind)})

    return FitRecord(
        space,
        Settings(**record["settings"]),
        stored["positions"],
        stored.get("hypers"),
        verdicts,
        group_verdict,
        fields_of(SubjectDetails, stored, "extra_"),
        fields_of(GroupDetails, stored, "extra_group_"),
        fields_of(FitSummary, record["notes"]),
    )


def _from_format_1(traced: TracedModel) -> TracedModel:
    """Format 1 did not store the priors of effects, which followed this rule."""
    parameters = {}
    for name, each in traced.parameters.items():
        is_natural = each.bounds.link == "identity"
        width = each.mean_prior.centre_and_width[1] / 2 if is_natural else 1.5
        parameters[name] = replace(each, effect=f"Normal(0, {width:.2g})")
    return replace(traced, parameters=parameters)


def _effects(within: list, between: dict, conditions: dict) -> Effects:
    def predictor(name: str, values: list, unit: float, contrasts: list) -> Predictor:
        return Predictor(name, np.array(values), unit, tuple(Contrast(*c) for c in contrasts))

    covariates = {key: [predictor(**each) for each in own] for key, own in between.items()}
    return Effects([predictor(**each) for each in within], covariates, conditions)
