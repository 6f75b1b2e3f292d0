"""When states start afresh: what `reset_on` means in a study, and when that is in doubt."""

import numpy as np
import pandas as pd

from dmpy_core.data.cleaning.counters import Divider, find_dividers, lengths
from dmpy_core.data.columns import fold
from dmpy_core.errors import DataError
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model


def reset_columns(names: tuple[str, ...], trials: Trials) -> tuple[str, ...]:
    """The columns that reset a state: `names`, and the ones that they imply.

    A new session is a new run, and a new run is a new block if blocks lie within runs.
    """
    folded = set(map(fold, names))
    if "block" in folded and "run" not in folded and _blocks_lie_in_runs(trials):
        names = (*(key for key in ("session", "run") if trials.has(key)), *names)
    if "run" in folded and trials.has("session"):
        names = ("session", *(n for n in names if fold(n) != "run" or trials.has("run")))
    return tuple(dict.fromkeys(names))


def _blocks_lie_in_runs(trials: Trials) -> bool:
    blocks, runs = trials.changes(["block"]), trials.run_starts("run")
    if not (runs & ~blocks).any() or _is_numbered_on(trials, ["block"]):
        return False
    return bool((blocks & ~runs).any()) or blocks.sum() == len(trials.starts)


def _is_numbered_on(trials: Trials, names: list[str]) -> bool:
    """Whether a column only counts up within each subject, so that no value is used twice."""
    is_later = ~trials.changes([])
    changes = trials.changes(names) & is_later
    if len(names) > 1 or not changes.any() or trials.labels(names[0]) is not None:
        return False
    return bool((np.diff(trials.numbers(names[0]), prepend=0)[changes] > 0).all())


def require_reset_rule(model: Model, trials: Trials) -> None:
    """Raise a DataError if subjects have several runs and the model gives no `reset_on`."""
    if model.reset_on is not None:
        return
    for name in ("run", "session", "block"):
        if trials.has(name):
            codes = trials.codes(name)
            known, starts = np.where(codes < 0, np.nan, codes), trials.starts
            if (np.fmin.reduceat(known, starts) < np.fmax.reduceat(known, starts)).any():
                raise _undecided(model, name, f"Subjects have more than one {name}")
    for divider in _dividers(model, trials):
        name, place = divider.column, trials.place(int(divider.rows.argmax()))
        if not divider.restarts:
            raise _undecided(model, name, f"{name!r} divides the trials as runs do (at {place})")
        raise _undecided(
            model,
            "run",
            f"{name!r} starts again at {place}, so subjects seem to have several runs (to number "
            f"them, write data['run'] = data[{name!r}].diff().lt(0).cumsum(), in a config within "
            "`prepare`)",
        )


def _undecided(model: Model, name: str, finding: str) -> DataError:
    return DataError(
        f"{finding}, and the model {model.name} does not say what happens between them. Give "
        f"reset_on=[{name!r}] to start afresh in each {name}, or reset_on=[] to carry states on. "
        f"In a config: `reset_on: [{name}]` or `reset_on: []`; for a ready-made model: "
        "model.replace(reset_on=...)."
    )


def _dividers(model: Model, trials: Trials) -> list[Divider]:
    """The columns that divide trials as runs do, but for those that the model itself reads."""
    return find_dividers(
        trials.grouped, trials.changes([]), [*model.names_taken, *model.response_columns]
    )


def check_resets(model: Model, trials: Trials, resets: list[tuple[str, ...]]) -> None:
    """Refuse columns that would reset states far more or less often than can be meant.

    `resets` has the resetting columns of each state.
    """
    stated = [names for names in dict.fromkeys(resets) if names]
    if not stated:
        return
    named = [Divider(k, trials.run_starts(k)) for k in ("session", "run") if trials.has(k)]
    others = [each for each in _dividers(model, trials) if not each.restarts]
    for names in stated:
        for name in names:
            _refuse_interleaved(trials, name, names)
        for divider in [*named, *others]:
            _refuse_spanning(trials, names, divider)


def _stretch_advice(names: tuple[str, ...]) -> str:
    return (
        f"number the stretches, with data['stretch'] = data[{list(names)}].ne(data[{list(names)}]"
        ".shift()).any(axis=1).cumsum() (in a config, within `prepare`), and give "
        "reset_on=['stretch']."
    )


def _refuse_interleaved(trials: Trials, name: str, names: tuple[str, ...]) -> None:
    starts = trials.changes([name])
    sizes = lengths(starts)
    if sizes.max() == 1 and len(sizes) >= 10 * len(trials.starts):
        is_short, returns = True, len(sizes)
    else:
        is_short = sizes.mean() < 4 or (sizes == 1).mean() >= 0.25
        labels = trials.column(name).to_numpy()[trials.rows[starts]]
        stretches = pd.DataFrame({"run": trials.runs[starts], "label": labels})
        if fold(name) in ("session", "run"):
            stretches["run"] = trials.changes([]).cumsum()[starts]
        returns = int(stretches.duplicated().sum())
    if not is_short or returns < max(4, 0.2 * len(sizes)):
        return
    keys = trials.spellings([*(key for key in ("subject", "session", "run") if key != name), name])
    raise DataError(
        f"reset_on has {name!r}, whose values are interleaved: states would be wiped on "
        f"{starts.sum():,} of {len(starts):,} trials. If each {name} has values of its own, let "
        f"the model keep a row for each, as in q[{name}, choice], and take {name!r} out of "
        f"reset_on; or put the trials of each together, with data.sort_values({keys}, "
        "kind='stable') (in a config, within `prepare`, and with `sort: false`). If it only flags "
        f"each block's first trial, reset on data[{name!r}].cumsum(). If states do start afresh "
        f"at every change, {_stretch_advice(names)}"
    )


def _refuse_spanning(trials: Trials, names: tuple[str, ...], divider: Divider) -> None:
    """Refuse resets that would carry states across the start of a new run, or the like.

    With blocks of gain, loss in one run and loss, gain in the next, a reset on the block's kind
    would take the two loss blocks for one.
    """
    first, resets = trials.changes([]), trials.changes(names)
    outer = divider.rows | first
    is_missed = outer & ~resets
    if not is_missed.any() or any(_is_numbered_on(trials, [name]) for name in names):
        return
    labels = trials.grouped.loc[resets, trials.spellings(names)]
    comes_back = labels.assign(_subject=first.cumsum()[resets]).duplicated().any()
    is_constant = resets.sum() == first.sum() and not {"run", "block"}.isdisjoint(map(fold, names))
    is_finer = (resets & ~outer).any() and resets.sum() >= outer.sum()
    if fold(divider.column) not in ("session", "run") and outer.sum() > resets.sum():
        comes_back = False  # the divider lies within the stretches, so the resets already cover it
    if is_finer or comes_back or is_constant:
        both = [divider.column, *names]
        raise DataError(
            f"A new {divider.column} starts at {trials.place(int(is_missed.argmax()))}, but "
            f"{' and '.join(map(repr, names))} stays the same, so states would be carried into "
            f"it. To start afresh there too, give reset_on={both}, or in a config "
            f"`reset_on: [{', '.join(both)}]`. To carry them on, "
            + ("give reset_on=[]." if is_constant else _stretch_advice(names))
        )
