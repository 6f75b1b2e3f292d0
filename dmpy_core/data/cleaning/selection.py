"""Which rows the config's values mean, and leaving data out by `exclude`, `keep` and `drop`."""

import re
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
from natsort import natsorted

from dmpy_core.data.columns import fold, require_column
from dmpy_core.data.roles import LINE, RUN_KEYS, SOURCE
from dmpy_core.data.settings import DataSettings, Exclusion, Value
from dmpy_core.data.values import as_ids, confusable, is_number, loose_id, matches, show, typed
from dmpy_core.errors import DataError, did_you_mean, listing

_EXCLUSION_COLUMNS = [*RUN_KEYS, "file", "reason"]


def select_rows(table: pd.DataFrame, settings: DataSettings, roles: dict[str, str]) -> pd.DataFrame:
    """Apply `keep` and `drop`, which use the files' own names and codes."""
    kept = np.ones(len(table), dtype=bool)
    for key, conditions in (("keep", settings.keep), ("drop", settings.drop)):
        for name, wanted in conditions.items():
            column = table[require_column(table.columns.drop(LINE), name, f"`data.{key}`")]
            found = natsorted(column.dropna().unique())
            is_id = column.name == roles.get("subject") or fold(name) in map(fold, settings.labels)
            listed = np.zeros(len(table), dtype=bool)
            for value in wanted:
                rows = rows_meant(column, value, f"data.{key}.{name}", is_id)
                # A misspelt value would silently leave practice in, or a condition out.
                if value is not None and not rows.any():
                    raise DataError(
                        f"`data.{key}.{name}` lists {value!r}, which no row has."
                        f"{did_you_mean(str(value), found)} The values are: {listing(found)}."
                    )
                listed |= rows
            if None in wanted:
                listed |= typed(column).isna().to_numpy()
            kept &= listed == (key == "keep")
    if not kept.any():
        raise DataError("`data.keep` and `data.drop` leave no rows. Loosen one of them.")
    return table if kept.all() else table[kept]


class Excluder:
    """Applies each exclusion once, as early as its IDs are known.

    So an excluded file is never opened, and excluded rows cannot cause an error.
    """

    def __init__(self, exclusions: list[Exclusion], setting: str = "data.exclude") -> None:
        self._setting = setting
        self._waiting = list(exclusions)
        self._applied: list[dict[str, str]] = []
        self.subjects_gone: set[str] = set()
        self.runs_gone: list[dict[str, str]] = []  # subject, session, run and file, where known

    def apply(self, table: pd.DataFrame, roles: dict[str, str]) -> pd.DataFrame:
        """Drop the rows of each waiting exclusion whose keys are all among `roles`."""
        columns = {key: roles[key] for key in RUN_KEYS if key in roles} | {"file": SOURCE}
        ready = [rule for rule in self._waiting if rule.conditions().keys() <= columns.keys()]
        if not ready:
            return table
        self._waiting = [rule for rule in self._waiting if rule not in ready]
        ids = pd.DataFrame({key: table[column] for key, column in columns.items()})
        if "subject" in ids:
            ids["subject"] = as_ids(ids["subject"])
        unit_of_row = ids.groupby(list(ids), sort=False, dropna=False).ngroup().to_numpy()
        units = ids.drop_duplicates()
        excluded = np.zeros(len(units), dtype=bool)
        for rule in ready:
            matched = self._matched(rule, units)
            excluded |= matched
            if rule.conditions().keys() != {"subject"}:
                self.runs_gone += units[matched].map(show).to_dict("records")
        if excluded.all():
            raise DataError(f"`{self._setting}` leaves no data. Remove some of its entries.")
        if "subject" in units:
            left = set(units["subject"][~excluded])
            self.subjects_gone |= {loose_id(s) for s in units["subject"] if s not in left}
        return table[~excluded[unit_of_row]]

    def table(self) -> pd.DataFrame:
        """What was excluded. An exclusion that could never be applied is an error."""
        if self._waiting:
            raise DataError(
                f"`{self._setting}` has {self._waiting[0].conditions()}, but the data have no such "
                "session or run column. Name it under `data.columns`, or remove that key."
            )
        rows = natsorted(self._applied, key=lambda row: list(row.values()))
        return pd.DataFrame(rows, columns=_EXCLUSION_COLUMNS, dtype="str")

    def _matched(self, rule: Exclusion, units: pd.DataFrame) -> np.ndarray:
        matched = np.ones(len(units), dtype=bool)
        if rule.subject is not None and loose_id(rule.subject) in self.subjects_gone:
            known = set(map(loose_id, units["subject"]))
            if loose_id(rule.subject) not in known:
                return ~matched  # an earlier exclusion took the whole subject
        for key, value in rule.conditions().items():
            candidates = units[key][matched]
            matched &= _rows_with(units[key], key, value, self._setting)
            if not matched.any():
                found = natsorted(map(show, candidates.unique()))
                raise DataError(
                    f"`{self._setting}` has {rule.conditions()}, but there is no such {key}."
                    f"{did_you_mean(str(value), found)} There are: {listing(found)}."
                )
        named = [key for key in units if key in rule.conditions() or rule.file is not None]
        for unit in units.loc[matched, named].drop_duplicates().to_dict("records"):
            labels = {key: show(unit.get(key, "")) for key in _EXCLUSION_COLUMNS}
            self._applied.append(labels | {"reason": rule.reason})
        return matched


def _rows_with(column: pd.Series, key: str, value: Value, setting: str) -> np.ndarray:
    if key == "file":
        patterns = (str(value), f"*/{value}")
        return np.array([n == value or any(fnmatchcase(n, p) for p in patterns) for n in column])
    labels = [show(label) for label in column.unique()]
    refuse_misread(value, setting, labels, is_id=key == "subject")
    if key != "subject":
        prefix = "ses-" if key == "session" else "run-"
        label = value.removeprefix(prefix) if isinstance(value, str) else value
        return rows_meant(column, label, setting) | (column == value).to_numpy()
    for spelling in (show(value), f"sub-{show(value)}"):
        if spelling in labels:
            return (column == spelling).to_numpy()
    if similar := [label for label in labels if loose_id(label) == loose_id(value)]:
        raise DataError(
            f"`{setting}` has subject {value}, and the data have {similar[0]}. Write it as the "
            f'data do, in quotes so that YAML keeps its zeros: "{similar[0]}".'
        )
    return np.zeros(len(column), dtype=bool)


def rows_meant(column: pd.Series, value: Value, setting: str, is_id: bool = False) -> np.ndarray:
    """The rows that hold `value`. Among IDs, 1 and 001 differ; anywhere, 1.1 and 1.10 may."""
    rows = matches(column, [value])
    if value is None or column.dtype != "str":
        return rows
    refuse_misread(value, setting, column.dropna().unique().tolist())
    found = column[rows].dropna().unique().tolist()
    if len(found) < 2 or not (is_id or confusable(found)):
        return rows
    if isinstance(value, str) and value in found:
        return (column == value).to_numpy()
    raise DataError(
        f"`{setting}` has {value}, which could be {listing(found)}. Write each that you mean as "
        f'the data do, in quotes: "{found[-1]}".'
    )


def refuse_misread(value: Value, setting: str, labels: list[str], is_id: bool = False) -> None:
    """Refuse a number in the config that could be YAML's reading of another of the `labels`.

    Unquoted, YAML reads 010 as 8, 1_1 as 11 and 1.10 as 1.1, which may be someone else's ID.
    """
    if isinstance(value, bool) or not isinstance(value, int | float):
        return
    for label in labels:
        text = label.removeprefix("sub-")
        if _as_yaml_reads(text) != value:
            continue
        is_respelt = is_id and text != show(value)
        if is_respelt or not is_number(text) or float(text) != value:
            raise DataError(
                f"`{setting}` has {value}, which is also how YAML reads an unquoted {text}. Put "
                f'the one that you mean in quotes, as in "{label}".'
            )


def _as_yaml_reads(text: str) -> float | None:
    if re.fullmatch("0[0-7_]+", text):
        return int(text.replace("_", ""), 8)
    if re.fullmatch(r"[1-9][0-9_]*|[0-9][0-9_]*\.[0-9_]*", text):
        return float(text.replace("_", ""))
    if re.fullmatch("[1-9][0-9]*:[0-5]?[0-9]", text):
        return 60 * int(text.split(":")[0]) + int(text.split(":")[1])
    return None
