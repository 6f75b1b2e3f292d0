"""Putting rows in trial order, and refusing those whose order is in doubt."""

import re

import numpy as np
import pandas as pd
from natsort import natsorted
from pandas.api.types import is_numeric_dtype

from dmpy_core.data.cleaning.counters import find_disorder
from dmpy_core.data.cleaning.gaps import run_numbers
from dmpy_core.data.cleaning.selection import rows_meant
from dmpy_core.data.columns import find_column, fold
from dmpy_core.data.notes import Notes, place, places, present
from dmpy_core.data.readers.bids import UNNUMBERED
from dmpy_core.data.roles import BLOCK_KEYS, ROW_ORDER, RUN_KEYS, SOURCE, column_map
from dmpy_core.data.settings import DataSettings, Value
from dmpy_core.data.values import as_text, show
from dmpy_core.errors import DataError, listing

# Labels whose meaning gives their order, which the alphabet would get wrong.
_EARLY = ("pre", "pretest", "before", "baseline", "practice", "training", "train")
_LATE = ("post", "posttest", "after", "followup", "retest")
_STAGE = dict.fromkeys(_EARLY, -1) | dict.fromkeys(_LATE, 1)
_MOST_CONDITIONS = 50
_SORT_OR_KEEP = (
    "Under `data:`, set `sort: true` to put them in order, or `sort: false` if the rows are "
    "in the order in which they happened."
)


def in_trial_order(table: pd.DataFrame, settings: DataSettings, notes: Notes) -> pd.DataFrame:
    """Subjects in natural order, then sessions, runs and trials in the order they happened."""
    _refuse_shared_runs(table)
    table = _sorted(table, [_natural_rank(table["subject"])])
    for key in settings.order:
        if key not in table:
            raise DataError(f"`data.order` names {key}, but the data have no such column.")
    keys = present(table, RUN_KEYS)
    ranks = [_natural_rank(table["subject"])]
    for depth in range(1, len(keys)):
        ranks.append(_time_rank(table, keys[: depth + 1], settings, notes))
    counter = "trial" if "trial" in table else find_column(table, "onset")
    if counter and not is_numeric_dtype(table[counter]):
        counter = None
    if settings.sort:
        if counter is None:
            raise DataError(
                "`data.sort` needs trial numbers or onsets. Name their column under `data:`, "
                "as in `columns: {trial: N}`."
            )
        ranks += _within_run_ranks(table, keys, counter)
    table = _sorted(table, ranks)
    if counter:
        _check_counter(table, counter, settings)
    if "trial" not in table and "trial" not in column_map(settings) and settings.join is None:
        _refuse_unjoined_events(table)
    # A model checks the order too, and needs to know what has been settled here.
    goes_down = (run_numbers(table, key).groupby("parent")["number"].diff() < 0 for key in keys[1:])
    if settings.sort is False or any(each.any() for each in goes_down):
        return table.assign(**{ROW_ORDER: np.arange(len(table))})
    if counter is None and ROW_ORDER not in table:
        _refuse_other_counters(table)
    return table


def _refuse_other_counters(table: pd.DataFrame) -> None:
    if found := find_disorder(table, starts(table, ["subject"]), present(table, RUN_KEYS[1:])):
        raise DataError(
            f"Trials are out of order: these rows have a lower {found.column} than the row before:"
            f"{places(table, found.rows)}If that column counts the trials, put `columns: {{trial: "
            f"{found.column}}}` and `sort: true` under `data:`. If the rows are in the order in "
            "which they happened, set `sort: false`."
        )


def starts(table: pd.DataFrame, keys: list[str]) -> np.ndarray:
    """Which rows differ from the row before in any of `keys`."""
    group = table.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()
    return np.diff(group, prepend=-1) != 0


def _sorted(table: pd.DataFrame, ranks: list[np.ndarray]) -> pd.DataFrame:
    return table.take(np.lexsort(ranks[::-1])).reset_index(drop=True)


def _natural_rank(column: pd.Series) -> np.ndarray:
    if is_numeric_dtype(column):
        return column.to_numpy()
    # Sorting twice settles ties such as 7 and 007 whatever order the rows came in.
    return pd.Index(natsorted(sorted(column.unique()))).get_indexer(column)


def _refuse_shared_runs(table: pd.DataFrame) -> None:
    keys = present(table, BLOCK_KEYS)
    files = table[[*keys, SOURCE]].drop_duplicates()
    shared = files[files.duplicated(keys, keep=False)]
    if len(shared):
        ids, first = next(iter(shared.groupby(keys, sort=False)))
        run = ", ".join(f"{key} {show(label)}" for key, label in zip(keys, ids, strict=True))
        raise DataError(
            f"{listing(first[SOURCE])} all hold {run}, so their order is unknown. If they are "
            "separate runs, put {run} or {session} in `data.path`, or name the column that tells "
            "them apart, as in `columns: {run: acq}`. If one is a false start or a copy, add "
            f'`exclude: [{{file: "{first[SOURCE].iloc[0]}"}}]` under `data:`, with the right name.'
        )


def _time_rank(
    table: pd.DataFrame, keys: list[str], settings: DataSettings, notes: Notes
) -> np.ndarray:
    """A number per row that sorts the last of `keys` (session or run) into time order."""
    *outer, key = keys
    column = table[key]
    for name, stated in settings.order.items():
        if name == key:
            return _stated_rank(column, stated)
    _refuse_unnumbered(table, keys)
    time = find_column(table, "acq_time")  # from BIDS's sessions.tsv
    if key == "session" and time and as_text(table[time]).str.match(r"\d{4}-\d\d-\d\d").all():
        return _natural_rank(table.groupby(keys)[time].transform("min"))
    labels = [show(label) for label in column.unique()]
    stems = {re.sub("[0-9]+", "#", fold(label)) for label in labels}
    is_numbered = is_numeric_dtype(column) or len(stems) == 1
    in_one_file = (table.groupby(outer)[SOURCE].transform("nunique") == 1).to_numpy()
    rank = _natural_rank(column)
    if not is_numbered:
        rank = _rank_of_words(column, rank, in_one_file, notes)
    if settings.sort is False:
        return np.where(in_one_file, 0, rank)
    # Rows are grouped first, so that a table sorted by run and then by session still has stretches.
    grouped = table[keys].assign(rank=rank).reset_index(names="position")
    grouped = grouped.iloc[np.argsort(grouped.groupby(outer, sort=False).ngroup(), kind="stable")]
    stretches = grouped[starts(grouped, keys) & in_one_file[grouped["position"]]]
    if settings.sort is None:
        _refuse_misplaced(table, stretches, keys, is_numbered)
    if is_numbered:
        return rank
    return np.where(in_one_file, table.groupby(keys, sort=False).ngroup(), rank)


def _refuse_unnumbered(table: pd.DataFrame, keys: list[str]) -> None:
    *outer, key = keys
    is_unnumbered = table[key] == UNNUMBERED
    is_unclear = is_unnumbered & (table.groupby(outer)[key].transform("nunique") > 1)
    if is_unclear.any():
        files = table[SOURCE][is_unclear].unique()
        labels = ", ".join(f'"{each}"' for each in natsorted(table[key][~is_unnumbered].unique()))
        raise DataError(
            f"{listing(files, 5)} has no {key} in its name, though the subject's other files do, "
            f"so its place among them is unknown. Under `data:`, write `order: {{{key}: "
            f"[{UNNUMBERED}, {labels}]}}` if it came first, `order: {{{key}: [{labels}, "
            f'{UNNUMBERED}]}}` if it came last, or `exclude: [{{file: "{files[0]}"}}]` if it is '
            "practice or a copy."
        )


def _refuse_misplaced(
    table: pd.DataFrame, stretches: pd.DataFrame, keys: list[str], is_numbered: bool
) -> None:
    """Within a file, a run must not come back, and numbered runs must count upwards."""
    *outer, key = keys
    wrong = stretches.duplicated(keys)
    if is_numbered:
        # Files listed by name come as 1, 10, 2: that order has a known cause, and is put right.
        spelling = stretches[key].map(show).rank(method="dense")
        parents = [stretches[name] for name in outer]
        backwards = stretches["rank"].groupby(parents).diff() < 0
        not_by_name = (spelling.groupby(parents).diff() < 0).groupby(parents).transform("any")
        wrong |= backwards & not_by_name
    if wrong.any():
        rows = np.isin(np.arange(len(table)), stretches["position"][wrong])
        raise DataError(
            f"These rows start a {key} that is out of order:{places(table, rows)}If {key}s start "
            f"again on another day, name that column, as in `columns: {{session: day}}`. "
            f"{_SORT_OR_KEEP}"
        )


def _rank_of_words(
    column: pd.Series, rank: np.ndarray, in_one_file: np.ndarray, notes: Notes
) -> np.ndarray:
    """Sort named sessions or runs by meaning (pre before post), and then by `rank`."""
    labels = natsorted(column.unique())
    stage = {label: _STAGE.get(fold(label), 0) for label in labels}
    if not in_one_file.all() and len(set(stage.values())) < len(labels):
        message = (
            f"The {column.name} labels do not show their order; it was taken to be "
            f"{listing(sorted(labels, key=stage.__getitem__))}. If learning carries over between "
            f"them, give the order as `order: {{{column.name}: [...]}}`."
        )
        notes.add("unknown_order", message)
    return column.map(stage).to_numpy(int) * len(labels) + rank


def _stated_rank(column: pd.Series, labels: list[Value]) -> np.ndarray:
    rank = np.full(len(column), -1)
    for position, label in enumerate(labels):
        rank[rows_meant(column, label, f"data.order.{column.name}")] = position
    if (rank < 0).any():
        left_out = listing(map(show, column[rank < 0].unique()))
        raise DataError(f"`data.order.{column.name}` leaves out {left_out}. List every label.")
    return rank


def _within_run_ranks(table: pd.DataFrame, keys: list[str], counter: str) -> list[np.ndarray]:
    """Sort keys within a run: the counter, after the block if it starts again in each block."""
    if table[counter].isna().any():
        raise DataError(
            f"`data.sort` cannot place rows with no {counter}:"
            f"{places(table, table[counter].isna())}Fill it in, or leave them out with `data.drop`."
        )
    ranks = [table[counter].to_numpy()]
    if "block" in table and table.duplicated([*keys, counter]).any():
        numbered = is_numeric_dtype(table["block"])
        as_met = table.groupby([*keys, "block"], sort=False).ngroup()
        ranks.insert(0, (table["block"] if numbered else as_met).to_numpy())
    return ranks


def _check_counter(table: pd.DataFrame, counter: str, settings: DataSettings) -> None:
    """Trial numbers, or else onsets, must rise within each stretch of one run and block."""
    if settings.sort is False:
        return
    keys = present(table, BLOCK_KEYS)
    stretch = starts(table, keys).cumsum()
    if "block" in table and is_numeric_dtype(table["block"]):
        # A named block can come round again with a new count; a numbered one cannot.
        stretch = table.groupby(keys, sort=False).ngroup().to_numpy()
    values = table[counter]
    repeated = pd.DataFrame({"stretch": stretch, "value": values}).duplicated() & values.notna()
    if repeated.any() and counting_condition(table, values, stretch):
        return
    if repeated.any():
        position = int(repeated.argmax())
        same = (stretch == stretch[position]) & (values == values[position])
        raise DataError(
            f"Duplicate trials: these rows repeat an earlier row's {counter}:"
            f"{places(table, repeated)}The first repeats {place(table, int(same.argmax()))}. "
            "Delete rows that were saved twice. If the count starts again in each run or block, "
            "name that column, as in `columns: {block: Phase}`. If each trial has several event "
            "rows, use `data.join`. If the rows are right as they stand, set `sort: false`."
        )
    backwards = values < values.groupby(stretch).ffill().groupby(stretch).shift()
    if backwards.any():
        raise DataError(
            f"Trials are out of order: these rows have a lower {counter} than the row before:"
            f"{places(table, backwards)}{_SORT_OR_KEEP}"
        )


def counting_condition(table: pd.DataFrame, counts: pd.Series, stretch: np.ndarray) -> str | None:
    """The column whose interleaved conditions each count their own trials, as in HDDM's data.

    `counts` holds the trial numbers, which start again in each `stretch`. None if there is none.
    """
    for name in table.columns.difference([*BLOCK_KEYS, SOURCE]):
        conditions, labels = pd.factorize(table[name])
        if not 2 <= len(labels) <= _MOST_CONDITIONS:
            continue
        steps = counts.groupby([stretch, conditions]).diff().dropna()
        is_counted = (steps > 0).all() and (steps == 1).mean() > 0.9
        # The event rows of a trial share its number too, but always come in the same order.
        openers = pd.Series(conditions).groupby([stretch, counts.to_numpy()]).first()
        if is_counted and openers.value_counts(normalize=True).max() < 0.8:
            return name
    return None


def _refuse_unjoined_events(table: pd.DataFrame) -> None:
    """Refuse event rows, shown by a column that counts 1, 1, 2, 2 with one choice to a number."""
    if "choice" not in table or table["choice"].nunique() < 2:
        return
    first = starts(table, present(table, RUN_KEYS))
    for name in table.select_dtypes("int64").columns.difference([*BLOCK_KEYS, "choice"]):
        step = np.diff(table[name].to_numpy(), prepend=0)
        trial = (first | (step != 0)).cumsum()
        counts_up = np.isin(step[~first], (0, 1)).all() and trial[-1] >= 10 * first.sum()
        repeats = len(table) >= 1.5 * trial[-1]
        if counts_up and repeats and table["choice"].groupby(trial).nunique().max() == 1:
            raise DataError(
                f"Each value of {name} has several rows with one choice, so trials would be "
                f"counted more than once. Join them under `data:`, with `join: {{by: {name}, "
                "event: ..., events: ...}`. If each row is a trial, set `columns: {trial: null}`."
            )
