"""Finding a task's behaviour in a BIDS folder, and the sidecars that apply to it."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

from natsort import natsorted

from dmpy_core.data.readers.sources import Source, Sources
from dmpy_core.errors import DataError, did_you_mean, listing

# One events file serves all the echoes and parts of a scan.
_IMAGE_ONLY = {"echo", "part", "chunk"}
UNNUMBERED = "unnumbered"
_COLUMN_OF_ENTITY = {"sub": "subject", "ses": "session", "run": "run"}


def entities(path: Path | str) -> dict[str, str]:
    """The key-label pairs in a BIDS file name, in order and as written: {'sub': '01', ...}."""
    pairs = (part.partition("-") for part in Path(path).name.split("_"))
    return {key: label for key, dash, label in pairs if dash}


def find_bids(root: Path, task: str | None) -> Sources:
    """The `func/` and `beh/` tables of one task."""
    subjects = natsorted((path for path in root.glob("sub-*") if path.is_dir()), key=str)
    paths = [
        path
        for subject in subjects
        for visit in (subject, *subject.glob("ses-*"))
        for datatype in ("func", "beh")
        for path in (visit / datatype).glob("sub-*.tsv")
        if path.name.endswith(("_events.tsv", "_beh.tsv"))
    ]
    if not paths:
        raise DataError(
            f"`data.path` is the folder {root}, which has no BIDS behaviour (sub-*/func/"
            "*_events.tsv or sub-*/beh/*_beh.tsv). For other files give a pattern, such as "
            f"'{root.name}/*.csv' or '{root.name}/{{subject}}_run{{run}}.csv'."
        )
    paths = natsorted(_of_task(paths, task), key=str)
    sidecars_in = cache(lambda at: sorted(at.glob("*_bold.json"), key=lambda p: len(p.name)))
    tables = [
        Source(path, path.relative_to(root).as_posix(), labels, _sidecars(path, root, sidecars_in))
        for path, labels in zip(paths, _labels(paths), strict=True)
    ]
    for table in tables:
        if table.name.partition("/")[0] != table.labels["subject"]:
            raise DataError(f"{table.name} is in another subject's folder. Move or rename it.")
    participants = root / "participants.tsv"
    sessions = {subject.name: subject / f"{subject.name}_sessions.tsv" for subject in subjects}
    return Sources(
        tables,
        is_bids=True,
        participants=participants if participants.exists() else None,
        sessions={subject: path for subject, path in sessions.items() if path.exists()},
    )


def repetition_times(tables: list[Source], read: Callable[[Path], bytes]) -> dict[str, float]:
    """Seconds per volume for each table whose sidecars give it; the nearest sidecar wins."""

    @cache
    def stated_in(path: Path) -> float | None:
        content = read(path)
        try:
            seconds = json.loads(content).get("RepetitionTime")
            return None if seconds is None else float(seconds)
        except (ValueError, TypeError, AttributeError) as error:
            raise DataError(
                f"{path} should be JSON with RepetitionTime in seconds ({error}). Correct it."
            ) from error

    return {
        table.name: seconds
        for table in tables
        for seconds in map(stated_in, table.sidecars)
        if seconds is not None
    }


def _of_task(paths: list[Path], task: str | None) -> list[Path]:
    task_of = {path: entities(path).get("task", "") for path in paths}
    tasks = sorted(set(task_of.values()))
    if task is None:
        if len(tasks) > 1:
            raise DataError(
                f"The BIDS folder has the tasks {listing(tasks)}. Choose one under `data:`, "
                f"as in `task: {tasks[-1]}`."
            )
        return paths
    wanted = task.removeprefix("task-").casefold()
    chosen = [path for path in paths if task_of[path].casefold() == wanted]
    if not chosen:
        raise DataError(
            f"`data.task` is {task!r}, but the BIDS folder's tasks are: {listing(tasks)}."
            f"{did_you_mean(task, tasks)}"
        )
    return chosen


def _labels(paths: list[Path]) -> list[dict[str, str]]:
    """Subject, session and run, and any other entity that tells files apart."""
    found = [entities(path) for path in paths]
    labels: list[dict[str, str]] = [{} for _ in paths]
    for key in dict.fromkeys(key for pairs in found for key in pairs if key != "task"):
        # BIDS lets a subject with only one run leave out its number.
        absent = "1" if key in _COLUMN_OF_ENTITY else ""
        values = [pairs.get(key, absent) for pairs in found]
        if key in _COLUMN_OF_ENTITY or len(set(values)) > 1:
            for label, value in zip(labels, values, strict=True):
                label[_COLUMN_OF_ENTITY.get(key, key)] = f"sub-{value}" if key == "sub" else value
    # Beside numbered files, one without a number could have come at any time.
    for key, outer in (("ses", ("sub",)), ("run", ("sub", "ses"))):
        parents = [tuple(pairs.get(each) for each in outer) for pairs in found]
        numbered = {parent for parent, pairs in zip(parents, found, strict=True) if key in pairs}
        for label, parent, pairs in zip(labels, parents, found, strict=True):
            if parent in numbered and key not in pairs:
                label[_COLUMN_OF_ENTITY[key]] = UNNUMBERED
    return labels


def _sidecars(table: Path, root: Path, listed: Callable[[Path], list[Path]]) -> tuple[Path, ...]:
    """BIDS's inheritance: a sidecar above the table applies if the table has all its entities."""
    if table.parent.name != "func":
        return ()
    own = entities(table)
    return tuple(
        sidecar
        for folder in reversed(table.relative_to(root).parents)
        for sidecar in listed(root / folder)
        if all(own.get(k) == label or k in _IMAGE_ONLY for k, label in entities(sidecar).items())
    )
