"""The design as nilearn, FSL, SPM and AFNI read it, and as convolved series.

Each `*_files` function yields paths within its format's folder, with their contents.
"""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dmpy_core.regressors.convolution import convolve_run
from dmpy_core.regressors.design import Design, RunCondition, RunDesign
from dmpy_core.regressors.events import SHORTEST_BLOCK
from dmpy_core.regressors.runs import Run

Files = Iterator[tuple[str, str | bytes]]
_MAT_HEADER = b"MATLAB 5.0 MAT-file, written by dmpy-core".ljust(116)
_PMOD = [("name", object), ("param", object), ("poly", object)]  # SPM's struct of modulators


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
