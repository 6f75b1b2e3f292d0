"""The design as a BIDS derivative, with sidecars that say where each column came from."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from dmpy_core.regressors.design import Design, RunDesign
from dmpy_core.regressors.runs import Run
from dmpy_core.regressors.settings import MISSED, NO_VALUE, ascii_words
from dmpy_core.regressors.writers import Files, in_onset_order, numerals

_BIDS_VERSION = "1.11.1"
_README = """\
Regressors from a computational model of behaviour, written by dmpy-core.

Each events file has a row per event. `trial_type` names its unmodulated regressor, and the later
columns hold the amplitudes of its parametric modulators. The sidecars describe every column, and
dataset_description.json records the model, the fit and the settings.
"""


def as_json(content: Mapping[str, Any]) -> str:
    """`content` as indented JSON text that ends in a newline."""
    return json.dumps(content, indent=2, ensure_ascii=False, default=str) + "\n"


def bids_files(design: Design) -> Files:
    """The dataset's description, and an events file with a sidecar per run."""
    model = str(design.provenance.get("model", "model"))
    description = {
        "Name": f"Regressors from {model}",
        "BIDSVersion": _BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "dmpy-core", "Version": version("dmpy-core")}],
        "Provenance": design.provenance,
        "RegressorSettings": design.settings.model_dump(mode="json"),
    }
    yield "dataset_description.json", as_json(description)
    yield "README", _README

    label = "".join(ascii_words(model))[:40] or "model"
    sidecar = as_json(_sidecar(design))
    for part in design.runs:
        path = _path(part.run, label)
        yield f"{path}.tsv", _events(part)
        yield f"{path}.json", sidecar


def _path(run: Run, label: str) -> str:
    """A run's name in the derivative, without the extension.

    A derivative may not reuse a raw file's name, so it needs `desc`, and the schema takes `desc`
    on events under beh/ but not under func/. Entities that beh/ lacks, such as `dir`, join `desc`.
    """
    extra = [key for key in run.entities if key not in ("sub", "ses", "task", "acq", "run")]
    desc = "+".join([label, *(key + run.entities[key] for key in extra)])
    folders = [f"{key}-{run.entities[key]}" for key in ("sub", "ses") if key in run.entities]
    return "/".join([*folders, "beh", f"{run.stem(without=extra)}_desc-{desc}_events"])


def _events(part: RunDesign) -> str:
    modulators = [name for condition in part.conditions for name in condition.amplitudes]
    header = ["onset", "duration", "trial_type", "trial_in_run"]
    header += [name + end for name in modulators for end in ("", "_raw")]
    rows: list[tuple[str, ...]] = []
    for condition in part.conditions:
        columns = [numerals(condition.onset), numerals(condition.duration)]
        columns += [[condition.name] * len(condition), numerals(condition.trial_in_run)]
        columns += [
            numerals(values[name]) if name in values else ["n/a"] * len(condition)
            for name in modulators
            for values in (condition.amplitudes, condition.raw)
        ]
        rows += zip(*columns, strict=True)
    return in_onset_order(header, rows)


def _sidecar(design: Design) -> dict[str, Any]:
    settings = design.settings
    # Lists such as checksums grow with the study, so only the dataset's description has them.
    facts = {key: v for key, v in design.provenance.items() if isinstance(v, str | int | float)}
    facts = {"parameters": settings.parameters} | facts
    origin = "; ".join(f"{key}: {value}" for key, value in facts.items())
    levels = {
        condition.name: {
            "": f"Event timed by '{settings.events[condition.event].onset}'.",
            MISSED: f"'{condition.event}' on a trial without a response.",
            NO_VALUE: f"'{condition.event}' on an answered trial that lacks a modulator's value.",
        }[condition.name.removeprefix(condition.event)]
        for condition in design.runs[0].conditions
    }
    sidecar: dict[str, Any] = {
        "Description": f"Events with trial-by-trial values from a model of behaviour ({origin}).",
        "onset": {
            "Description": "Time from the first kept volume, after a shift of "
            f"{settings.total_shift:g} s.",
            "Units": "s",
        },
        "duration": {"Description": "Length of the event; 0 is an impulse.", "Units": "s"},
        "trial_type": {"Description": "The event's unmodulated regressor.", "Levels": levels},
        "trial_in_run": {"Description": "Position of the trial in its run, from 1."},
    }
    for name, event in settings.events.items():
        for term in event.terms(name):
            meaning = f"From the model's trial table: {term.describe()}"
            sidecar[term.regressor] = {
                "LongName": f"Parametric modulator of {name}",
                "Description": f"{meaning}; {settings.describe_treatment()} ({origin}).",
            }
            sidecar[f"{term.regressor}_raw"] = {
                "Description": f"{meaning}, before centring and scaling ({origin})."
            }
    return sidecar
