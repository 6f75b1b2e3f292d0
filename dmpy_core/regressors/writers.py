"""The design as nilearn, FSL, SPM, AFNI and BIDS tools read it, and as convolved series.

Each `*_files` function yields paths within its format's folder, with their contents.
"""

import io
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from dmpy_core.regressors.convolution import convolve_run
from dmpy_core.regressors.design import Design, RunCondition, RunDesign
from dmpy_core.regressors.events import SHORTEST_BLOCK
from dmpy_core.regressors.runs import Run
from dmpy_core.regressors.settings import MISSED, NO_VALUE, ascii_words

Files = Iterator[tuple[str, str | bytes]]
_MAT_HEADER = b"MATLAB 5.0 MAT-file, written by dmpy-core".ljust(116)
_PMOD = [("name", object), ("param", object), ("poly", object)]  # SPM's struct of modulators
_BIDS_VERSION = "1.11.1"
_BIDS_README = """\
Regressors from a computational model of behaviour, written by dmpy-core.

Each events file has a row per event. `trial_type` names its unmodulated regressor, and the later
columns hold the amplitudes of its parametric modulators. The sidecars describe every column, and
dataset_description.json records the model, the fit and the settings.
"""


def numerals(values: np.ndarray) -> list[str]:
    """Numbers as text, to the same ten digits in every format."""
    return [f"{value:.10g}" for value in (values + 0.0).tolist()]  # adding 0.0 turns -0 into 0


def _lines(rows: Iterable[Sequence[str]], separator: str = "\t") -> str:
    return "".join(separator.join(row) + "\n" for row in rows)


def in_onset_order(header: Sequence[str], rows: list[tuple[str, ...]]) -> str:
    """A tab-separated table of `rows`, sorted by their first cell, which is the onset."""
    return _lines([header, *sorted(rows, key=lambda row: float(row[0]))])


def run_path(run: Run) -> str:
    """Where a run's files start within a format's folder."""
    return f"sub-{run.entities['sub']}/{run.stem()}"


def nilearn_files(design: Design) -> Files:
    """An events table per run, in which each regressor is a `trial_type` with its own rows."""
    for part in design.runs:
        rows: list[tuple[str, ...]] = []
        for name, condition, amplitudes in part.regressors():
            timing = numerals(condition.onset), numerals(condition.duration)
            rows += zip(*timing, [name] * len(condition), numerals(amplitudes), strict=True)
        header = ("onset", "duration", "trial_type", "modulation")
        yield f"{run_path(part.run)}_events.tsv", in_onset_order(header, rows)


def fsl_files(design: Design) -> Files:
    """A three-column file per run and regressor; every run has them all, so one .fsf serves."""
    for part in design.runs:
        for condition in part.conditions:
            duration = np.where(condition.duration > 0, condition.duration, SHORTEST_BLOCK)
            timing = numerals(condition.onset), numerals(duration)
            for name, amplitudes in condition.regressors().items():
                rows = zip(*timing, numerals(amplitudes), strict=True)
                text = _lines(rows if amplitudes.any() else [("0", "0", "0")])
                yield f"{run_path(part.run)}_{name}.txt", text


def spm_files(design: Design) -> Files:
    """A multiple-conditions file per run, in seconds, with orthogonalisation off."""
    from scipy.io import savemat

    for part in design.runs:
        conditions = [condition for condition in part.conditions if len(condition)]
        pmod = np.empty((1, len(conditions)), dtype=_PMOD)
        for i, condition in enumerate(conditions):
            used = {name: values for name, values in condition.amplitudes.items() if values.any()}
            pmod[0, i] = _cell(list(used)), _cell(list(used.values())), _cell([1.0] * len(used))
        variables = {
            "names": _cell([condition.name for condition in conditions]),
            "onsets": _cell([condition.onset for condition in conditions]),
            "durations": _cell([condition.duration for condition in conditions]),
            "pmod": pmod,
            "orth": _cell([0.0] * len(conditions)),
        }
        file = io.BytesIO()
        savemat(file, variables, oned_as="column")
        # SciPy's header holds the time of writing.
        content = _MAT_HEADER + file.getvalue()[len(_MAT_HEADER) :]
        yield f"{run_path(part.run)}_conditions.mat", content


def _cell(items: list) -> np.ndarray:
    """A MATLAB cell array of one row."""
    cell = np.empty((1, len(items)), dtype=object)
    for i, item in enumerate(items):
        cell[0, i] = item
    return cell


def afni_groups(design: Design) -> dict[str, list[RunDesign]]:
    """The runs that share timing files (a subject's task in a session), in the order of rows."""
    mixed = len({part.run.datatype for part in design.runs}) > 1
    groups = defaultdict(list)
    for part in design.runs:
        run = part.run
        stem = run.stem(without=set(run.entities) - {"sub", "ses", "task"})
        # A run outside the scanner must not take the row of a scanned one.
        apart = "_beh" if mixed and run.datatype == "beh" else ""
        groups[f"sub-{run.entities['sub']}/{stem}{apart}"].append(part)
    for parts in groups.values():
        if all(part.run.entities.get("run", "").isdigit() for part in parts):
            parts.sort(key=lambda part: int(part.run.entities["run"]))
    return groups


def afni_files(design: Design) -> Files:
    """Married timing files, a row per run, and the 3dDeconvolve options that read them."""
    lasting = {c.event for part in design.runs for c in part.conditions if c.duration.any()}
    for path, parts in afni_groups(design).items():
        options: list[str] = []
        for across_runs in zip(*(part.conditions for part in parts), strict=True):
            first = across_runs[0]
            blocks, file = first.event in lasting, f"{path}_{first.name}.1D"
            rows = [_married(condition, blocks) for condition in across_runs]
            if any(rows):
                options.append(_afni_option(len(options) + 1, file.split("/")[1], first, blocks))
            else:
                # AFNI needs one event to learn the file's shape, and ignores a negative time.
                rows[0] = [_marry("-1", ["1"] * len(first.amplitudes), "1" if blocks else "")]
            # With a single column, AFNI would take the rows for times across all runs.
            yield file, _lines((row + ["*"] * (2 - len(row)) for row in rows), " ")
        text = "\n".join(["-local_times", f"-num_stimts {len(options)}", *options, ""])
        yield f"{path}_3dDeconvolve.args", text


def _marry(onset: str, amplitudes: Sequence[str], duration: str) -> str:
    scaled = f"{onset}*{','.join(amplitudes)}" if amplitudes else onset
    return f"{scaled}:{duration}" if duration else scaled


def _married(condition: RunCondition, blocks: bool) -> list[str]:
    """Each event in AFNI's "married" form, `onset*amplitude,amplitude:duration`."""
    durations = numerals(condition.duration) if blocks else [""] * len(condition)
    columns = numerals(condition.onset), durations, *map(numerals, condition.amplitudes.values())
    return [_marry(onset, rest, duration) for onset, duration, *rest in zip(*columns, strict=True)]


def _afni_option(number: int, file: str, condition: RunCondition, blocks: bool) -> str:
    kind, model = ("_AM1", "dmUBLOCK(-1)") if blocks else ("", "SPMG1")
    if condition.amplitudes:
        # Subtracting 0 in place of the mean keeps the amplitudes as the other formats have them.
        kind, model = "_AM2", f"{model} {':0' * len(condition.amplitudes)}"
    return f"-stim_times{kind} {number} {file} {model} -stim_label {number} {condition.name}"


def convolved_files(design: Design) -> Files:
    """A table per run: a row per volume, and a column per regressor that the run has."""
    for part in design.runs:
        _, series = convolve_run(part, design.settings)
        if series:
            rows = zip(*map(numerals, series.values()), strict=True)
            yield f"{run_path(part.run)}_timeseries.tsv", _lines([list(series), *rows])


def as_json(content: Mapping[str, Any]) -> str:
    """`content` as indented JSON text that ends in a newline."""
    return json.dumps(content, indent=2, ensure_ascii=False, default=str) + "\n"


def bids_files(design: Design) -> Files:
    """A BIDS derivative: its description, and per run an events file with a sidecar.

    The sidecars say where each column came from.
    """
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
    yield "README", _BIDS_README

    label = "".join(ascii_words(model))[:40] or "model"
    sidecar = as_json(_bids_sidecar(design))
    for part in design.runs:
        path = _bids_path(part.run, label)
        yield f"{path}.tsv", _bids_events(part)
        yield f"{path}.json", sidecar


def _bids_path(run: Run, label: str) -> str:
    """A run's name in the derivative, without the extension.

    A derivative may not reuse a raw file's name, so it needs `desc`, and the schema takes `desc`
    on events under beh/ but not under func/. Entities that beh/ lacks, such as `dir`, join `desc`.
    """
    extra = [key for key in run.entities if key not in ("sub", "ses", "task", "acq", "run")]
    desc = "+".join([label, *(key + run.entities[key] for key in extra)])
    folders = [f"{key}-{run.entities[key]}" for key in ("sub", "ses") if key in run.entities]
    return "/".join([*folders, "beh", f"{run.stem(without=extra)}_desc-{desc}_events"])


def _bids_events(part: RunDesign) -> str:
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


def _bids_sidecar(design: Design) -> dict[str, Any]:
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
