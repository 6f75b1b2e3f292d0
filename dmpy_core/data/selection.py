"""Leaving data out: subjects, runs and files (`exclude`), and rows (`keep`, `drop`)."""

import re
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
from natsort import natsorted

from dmpy_core.data.columns import require_column
from dmpy_core.data.layouts import LINE, RUN_KEYS, SOURCE
from dmpy_core.data.settings import DataSettings, Exclusion, Value
from dmpy_core.data.values import as_ids, loose_id, matches, show, typed
from dmpy_core.errors import DataError, did_you_mean, listing

EXCLUSION_COLUMNS = [*RUN_KEYS, "file", "reason"]


def select_rows(table: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
    """Apply `keep` and `drop`, which use the files' own names and codes."""
    kept = np.ones(len(table), dtype=bool)
    for key, conditions in (("keep", settings.keep), ("drop", settings.drop)):
        for name, wanted in conditions.items():
            column = table[require_column(table.columns.drop(LINE), name, f"`data.{key}`")]
            found = natsorted(column.dropna().unique())
            for value in wanted:
                _refuse_octal(value, key, name, found)
                # A misspelt value would silently leave practice in, or a condition out.
                if value is not None and not matches(column, [value]).any():
                    raise DataError(
                        f"`data.{key}.{name}` lists {value!r}, which no row has."
                        f"{did_you_mean(str(value), found)} The values are: {listing(found)}."
                    )
            listed = matches(column, wanted)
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

    def __init__(self, exclusions: list[Exclusion]) -> None:
        self._waiting = list(exclusions)
        self._applied: list[dict[str, str]] = []
        self.subjects_gone: set[str] = set()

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
            excluded |= self._matched(rule, units)
        if excluded.all():
            raise DataError("`data.exclude` leaves no data. Remove some of its entries.")
        if "subject" in units:
            left = set(units["subject"][~excluded])
            self.subjects_gone |= {loose_id(s) for s in units["subject"] if s not in left}
        return table[~excluded[unit_of_row]]

    def table(self) -> pd.DataFrame:
        """What was excluded. An exclusion that could never be applied is an error."""
        for rule in self._waiting:
            raise DataError(
                f"`data.exclude` has {rule.conditions()}, but the data have no such session or run "
                "column. Name it under `data.columns`, or remove that key."
            )
        rows = natsorted(self._applied, key=lambda row: list(row.values()))
        return pd.DataFrame(rows, columns=EXCLUSION_COLUMNS, dtype="str")

    def _matched(self, rule: Exclusion, units: pd.DataFrame) -> np.ndarray:
        matched = np.ones(len(units), dtype=bool)
        if rule.subject is not None and loose_id(rule.subject) in self.subjects_gone:
            known = set(map(loose_id, units["subject"]))
            if loose_id(rule.subject) not in known:
                return ~matched
        for key, value in rule.conditions().items():
            candidates = units[key][matched]
            matched &= _rows_with(units[key], key, value)
            if not matched.any():
                found = natsorted(map(show, candidates.unique()))
                raise DataError(
                    f"`data.exclude` has {rule.conditions()}, but there is no such {key}."
                    f"{did_you_mean(str(value), found)} There are: {listing(found)}."
                )
        named = [key for key in units if key in rule.conditions() or rule.file is not None]
        for unit in units.loc[matched, named].drop_duplicates().to_dict("records"):
            labels = {key: show(unit.get(key, "")) for key in EXCLUSION_COLUMNS}
            self._applied.append(labels | {"reason": rule.reason})
        return matched


def _rows_with(column: pd.Series, key: str, value: Value) -> np.ndarray:
    if key == "file":
        patterns = (str(value), f"*/{value}")
        return np.array([n == value or any(fnmatchcase(n, p) for p in patterns) for n in column])
    labels = [show(label) for label in column.unique()]
    _refuse_octal(value, "exclude", key, labels)
    if key != "subject":
        prefix = "ses-" if key == "session" else "run-"
        return matches(column, [value.removeprefix(prefix) if isinstance(value, str) else value])
    for spelling in (show(value), f"sub-{show(value)}"):
        if spelling in labels:
            return (column == spelling).to_numpy()
    if similar := [label for label in labels if loose_id(label) == loose_id(value)]:
        raise DataError(
            f"`data.exclude` has subject {value}, and the data have {similar[0]}. Write it as the "
            f'data do, in quotes so that YAML keeps its zeros: "{similar[0]}".'
        )
    return np.zeros(len(column), dtype=bool)


def _refuse_octal(number: Value, setting: str, key: str, labels: list[str]) -> None:
    """YAML reads an unquoted 010 as 8, which would exclude someone else."""
    if not isinstance(number, int):
        return
    for label in labels:
        digits = label.removeprefix("sub-")
        if re.fullmatch("0[0-7]+", digits) and int(digits, 8) == number != int(digits):
            raise DataError(
                f"`data.{setting}` has {key} {number}, which is also how YAML reads an unquoted "
                f'{digits}. Put the {key} that you mean in quotes, as in "{label}".'
            )
