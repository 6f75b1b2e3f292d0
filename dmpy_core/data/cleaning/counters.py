"""Finding, by their values, the columns that count trials and those that tell runs apart.

Every table here has each subject's rows together, and `first` marks each subject's first row.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from natsort import natsorted
from pandas.api.types import is_numeric_dtype

from dmpy_core.data.columns import find_column, fold
from dmpy_core.data.roles import BLOCK_KEYS, LINE, ROW_ORDER, SOURCE
from dmpy_core.data.values import is_number

# A name decides only where values cannot: shuffled trial numbers look just like items' IDs.
_COUNTER_NAME = re.compile(
    r"(n|nr|no|num)?trials?(n|no|nr|num|number|index|idx|id|count|counter)?|.*this(trial)?n|onset"
)
_COUNTDOWN_NAME = re.compile("left|remain|to.?go|until|countdown")
_RUN_WORDS = {"run", "block", "blk", "session", "sess", "ses", "day", "visit", "scan", "game"}
_NEVER_COUNT = {"subject", "choice", "outcome", "scored", SOURCE, LINE}
_SHORTEST_COUNT = 10
_SHORTEST_RUN = 5
_MANY_FALLS = 0.3  # shuffled times fall on half of the rows
# Stretches that an analysis made, and that meant nothing to the subject.
_BIN_NAME = re.compile(
    r"(^|[\W_])(bin|half|third|tertile|quartile|quintile|decile|quantile)s?($|[\W_])"
)


class Disorder(NamedTuple):
    """A column that counts trials, the rows on which it goes back, and the columns it counts in."""

    column: str
    rows: np.ndarray
    within: list[str]


class Divider(NamedTuple):
    """A column that splits subjects' trials as runs do, and the rows that start a later part."""

    column: str
    rows: np.ndarray
    restarts: bool = False  # it does not label the parts, but counts trials afresh in each


def lengths(starts: np.ndarray) -> np.ndarray:
    """The length of each stretch of rows, given the rows that start one."""
    return np.diff(np.flatnonzero(starts), append=len(starts))


def find_disorder(
    table: pd.DataFrame, first: np.ndarray, apart: Sequence[str] = ()
) -> Disorder | None:
    """A column that shows the rows to be out of time order, or None.

    Each column that could count trials is judged at the coarsest level (subject, session, run,
    block) within which its values do not repeat. Order across the columns `apart` is not judged.
    """
    numbers = dict(_numeric_columns(table))
    if (stated := numbers.get(ROW_ORDER)) is not None:
        is_same_group = np.diff(_groups(table, first, apart), prepend=-1) == 0
        back = (np.diff(stated, prepend=0) < 0) & is_same_group
        return Disorder(ROW_ORDER, back, list(apart)) if back.any() else None
    counts = {
        name: values
        for name, values in numbers.items()
        if fold(name) not in BLOCK_KEYS
        and not _COUNTDOWN_NAME.search(fold(name))
        and (_is_named_counter(name) or ((values % 1 == 0).all() and np.ptp(values) >= 9))
    }
    # Onsets start again in each run, and are distinct across runs all the same.
    clock = find_column(counts, "onset")
    onsets = counts.pop(clock) if clock else None
    doubts: list[Disorder] = []
    # The order is confirmed by any count that rises throughout.
    is_confirmed = is_confirmed_by_name = False
    levels = list(_nestings(table, first, apart)) if counts or clock else []
    for within in levels:
        if not counts:
            break
        groups = _groups(table, first, within)
        order = groups.argsort(kind="stable")
        starts = np.diff(groups[order], prepend=-1) != 0
        found = []
        for name in list(counts):
            values = counts[name][order]
            if starts.all() or _repeats(values, starts):
                continue
            del counts[name]
            falls = np.diff(values, prepend=np.inf) < 0
            back, is_named = falls & ~starts, _is_named_counter(name)
            if not back.any():
                # Row numbers that were saved after sorting rise too, but never start again.
                is_confirmed |= is_named or (_is_dense(values, starts) and bool(falls[1:].any()))
                is_confirmed_by_name |= is_named
            elif is_named or _counts_trials(values, starts, back):
                found.append(Disorder(name, back[order.argsort()], within))
        # A count that rises outweighs other columns, but says nothing of the levels above its own.
        doubts += [d for d in found if fold(d.column) == "trial" or not is_confirmed_by_name]
    if clock and not is_confirmed:
        back = pd.Series(onsets).groupby(_groups(table, first, levels[-1])).diff().to_numpy() < 0
        if back.mean() > 0.1 or (back.any() and "run" in map(fold, levels[-1])):
            doubts.append(Disorder(clock, back, levels[-1]))
    if not is_confirmed:
        for name in [name for name in numbers if fold(name).endswith("onset") and name != clock]:
            back = (np.diff(numbers[name], prepend=0) < 0) & ~first
            if back.mean() > _MANY_FALLS and not _repeats(numbers[name], first):
                doubts.append(Disorder(name, back, list(apart)))
    named = [each for each in doubts if _is_named_counter(each.column)]
    return next(iter(named if is_confirmed else [*named, *doubts]), None)


def find_dividers(
    table: pd.DataFrame, first: np.ndarray, ignored: Collection[str] = ()
) -> list[Divider]:
    """The columns, besides session, run, block and `ignored`, that divide trials as runs do."""
    numbers = dict(_numeric_columns(table))
    clocks = {}
    for name, values in numbers.items():
        steps = np.diff(values, prepend=np.inf)
        falls = (steps < 0) & ~first
        if falls.any() and (steps != 0)[~first].all() and _are_long(falls | first):
            clocks[name] = falls
    dividers, passed_over = [], {*_NEVER_COUNT, *BLOCK_KEYS, *map(fold, ignored)}
    for name, column in table.items():
        if fold(name) in passed_over or _BIN_NAME.search(fold(name)):
            continue
        codes, labels = _codes(column, numbers.get(name))
        changes = (np.diff(codes, prepend=0) != 0) & ~first
        if not changes.any() or column.isna().any() or not _are_long(changes | first):
            continue
        if _is_named_run(name) or (
            not _names_best_option(table, numbers.get(name))
            and (
                _numbers_runs(codes, labels, changes, first)
                or any(np.array_equal(falls, changes) for falls in clocks.values())
            )
        ):
            dividers.append(Divider(str(name), changes))
    clock = find_column(clocks, "onset")
    for name, falls in clocks.items():
        starts = falls | first
        is_long = np.median(lengths(starts)) >= _SHORTEST_COUNT
        # Numbers that never repeat have been sorted, and did not start again.
        starts_again = name == clock or _repeats(numbers[name], first)
        if _is_named_counter(name) and is_long and starts_again:
            dividers.append(Divider(name, falls, restarts=True))
    return dividers


def _numeric_columns(table: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    """The columns with a finite number on every row, even if they hold it as text."""
    for name, column in table.items():
        if not isinstance(name, str) or fold(name) in _NEVER_COUNT:
            continue
        if not is_numeric_dtype(column):
            if not is_number(str(column.iloc[0])):
                continue
            codes, labels = pd.factorize(column.astype(str), use_na_sentinel=False)
            column = pd.Series(pd.to_numeric(labels.astype(str), errors="coerce").take(codes))
        values = column.to_numpy(float, na_value=np.nan)
        if np.isfinite(values).all():
            yield name, values


def _is_named_counter(name: str) -> bool:
    return _COUNTER_NAME.fullmatch(re.sub(r"[\W_]", "", fold(name))) is not None


def _is_named_run(name: object) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))
    stems = {re.sub(r"(n|nr|no|num|number|id|idx|index)$", "", word.lower()) for word in words}
    return not _RUN_WORDS.isdisjoint({*stems, *map(str.lower, words)})


def _nestings(table: pd.DataFrame, first: np.ndarray, apart: Sequence[str]) -> Iterator[list[str]]:
    """Ever finer sets of columns within which trials might be counted."""
    within = list(apart)
    yield within
    for key in BLOCK_KEYS[1:]:
        name = find_column(table.columns.astype(str), key)
        if name and name not in within:
            within = [*within, name]
            yield within
    for divider in find_dividers(table, first, within):
        if not divider.restarts:
            within = [*within, divider.column]
            yield within


def _groups(table: pd.DataFrame, first: np.ndarray, within: Sequence[str]) -> np.ndarray:
    """A number per row, equal for rows of one subject that agree in the columns `within`."""
    if not within:
        return first.cumsum()
    return table.groupby([first.cumsum(), *within], sort=False, dropna=False).ngroup().to_numpy()


def _repeats(values: np.ndarray, starts: np.ndarray) -> bool:
    """Whether over 2% of the values repeat within the stretches that `starts` marks."""
    steps = np.diff(values)[~starts[1:]]
    if (steps > 0).all():
        return False
    rows = pd.DataFrame({"group": starts.cumsum(), "value": values})
    # The first rows settle it for most columns.
    return any(part.duplicated().mean() > 0.02 for part in (rows[:5000], rows))


def _is_dense(values: np.ndarray, starts: np.ndarray) -> bool:
    """Whether the values fill most of their range, as a count does."""
    at = np.flatnonzero(starts)
    spans = np.maximum.reduceat(values, at) - np.minimum.reduceat(values, at) + 1
    return bool(spans.sum() <= 1.5 * len(values))


def _counts_trials(values: np.ndarray, starts: np.ndarray, back: np.ndarray) -> bool:
    """Whether distinct whole numbers that do not rise throughout are a count, and not IDs."""
    sizes = lengths(starts)
    if np.median(sizes) < _SHORTEST_COUNT:
        return False
    spelt = values[:5000].astype(np.int64).astype(str)
    if back[:5000].any() and ((spelt[1:] > spelt[:-1]) | starts[1:5000]).all():
        return True  # sorted as text: 1, 10, 100, 2
    if not _is_dense(values, starts):
        return False
    falls = np.add.reduceat(back.astype(int), np.flatnonzero(starts))
    # Shuffled IDs fall on half of their steps, with an SD of sqrt(n / 12).
    steps = (~starts).sum()
    mostly_rises = falls.sum() < min(0.25 * steps, steps / 2 - 4 * np.sqrt(steps / 12))
    is_newest_first = falls.sum() > 0.95 * steps
    rises_somewhere = ((falls == 0) & (sizes >= _SHORTEST_COUNT)).any()
    return bool(mostly_rises or is_newest_first or rises_somewhere)


def _are_long(starts: np.ndarray) -> bool:
    """Whether most of the stretches that `starts` marks are long enough to be runs."""
    if starts.sum() * _SHORTEST_RUN > len(starts):
        return False
    return bool((lengths(starts) >= _SHORTEST_RUN).mean() >= 0.8)


def _codes(column: pd.Series, numbers: np.ndarray | None) -> tuple[np.ndarray, pd.Index | None]:
    """A number for each row's value and, unless the column holds numbers, what each stands for."""
    if numbers is not None:
        return numbers, None
    try:
        return pd.factorize(column)
    except TypeError:  # lists in cells
        return np.zeros(len(column)), None


def _numbers_runs(
    codes: np.ndarray, labels: pd.Index | None, changes: np.ndarray, first: np.ndarray
) -> bool:
    """Whether stretches of about one length are numbered upwards: 1, 2, 3, or part1, part2."""
    sizes = lengths(changes | first)
    if (np.abs(sizes / np.median(sizes) - 1) <= 0.25).mean() < 0.7:
        return False
    if labels is not None:
        texts = labels.astype(str)
        if texts.str.replace("[0-9]+", "#", regex=True).nunique() > 1:
            return False
        rank = pd.Index(natsorted(texts.unique())).get_indexer(texts)[codes]
        return bool((np.diff(rank, prepend=0)[changes] > 0).all())
    steps = np.diff(codes, prepend=0)[changes]
    # A change from 0 to 1 alone is a flag, such as "after the reversal".
    starts_low = np.median(codes[first]) in (0, 1) and codes.max() > 1
    return bool(starts_low and (steps > 0).all() and (steps == 1).mean() >= 0.8)


def _names_best_option(table: pd.DataFrame, values: np.ndarray | None) -> bool:
    """Whether choosing the option that a column names pays clearly better than another choice."""
    names = [find_column(table.columns.astype(str), role) for role in ("choice", "outcome")]
    if values is None or not all(name and is_numeric_dtype(table[name]) for name in names):
        return False
    choice, outcome = (table[name].to_numpy(float, na_value=np.nan) for name in names)
    known = np.isfinite(choice + outcome)
    choice, outcome, values = choice[known], outcome[known], values[known]
    for is_taken in (choice == values, choice + 1 == values):
        if is_taken.any() and not is_taken.all() and np.ptp(values) <= np.ptp(choice):
            gain = outcome[is_taken].mean() - outcome[~is_taken].mean()
            if gain > 0.4 * outcome.std():
                return True
    return False
