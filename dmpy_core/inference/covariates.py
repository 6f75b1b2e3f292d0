"""Whether a column that an effect names plainly is a quantity or a set of groups."""

import numpy as np
import pandas as pd

from dmpy_core.data.cleaning.stray_codes import stray_codes
from dmpy_core.data.columns import fold
from dmpy_core.data.values import is_number, show
from dmpy_core.errors import DataError, listing

_MOST_GROUPS = 8


def refuse_unclear(name: str, values: pd.Series, subjects: np.ndarray) -> None:
    """`values` has one for each subject, or for each trial if they vary within subjects."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return
    term = name if name.isidentifier() else f"`{name}`"
    if values.dtype == float:
        _refuse_coded_numbers(name, term, values.to_numpy(), subjects)
    else:
        _refuse_numbers_in_text(name, term, values, subjects)


def _no_value(name: str, codes: list[str]) -> str:
    return (
        f"If that means that there is no value, fill in the real one or exclude those subjects: an "
        f"effect needs {name!r} on every row. (`missing: {{{name}: [{listing(codes)}]}}` under "
        "`data` in the config reads it as empty.)"
    )


def _refuse_coded_numbers(name: str, term: str, values: np.ndarray, subjects: np.ndarray) -> None:
    levels = np.unique(values)
    if len(levels) < 3:
        return  # a slope and a difference are the same thing
    if codes := stray_codes(values):
        who = listing(pd.unique(subjects[np.isin(values, codes)]))
        shown = list(map(show, codes))
        raise DataError(
            f"{name!r} is {listing(shown)} for subjects {who}, far from its other values. "
            f"{_no_value(name, shown)} If it is real, write I({term}) in the effect's formula."
        )
    is_small = levels[0] in (0, 1) and levels[-1] <= 9
    is_serial = levels[0] >= 100 and (np.diff(levels) == 1).all()
    if len(levels) <= _MOST_GROUPS and (levels % 1 == 0).all() and (is_small or is_serial):
        raise DataError(
            f"{name!r} is {listing(map(show, levels))}, which could be groups or amounts. In the "
            f"effect's formula, write C({term}) for a difference between each and the first, or "
            f"I({term}) for one slope through them."
        )


def _refuse_numbers_in_text(name: str, term: str, values: pd.Series, subjects: np.ndarray) -> None:
    labels = values.unique().tolist()
    words = [label for label in labels if not is_number(label.strip().replace(",", "."))]
    numbers = len(labels) - len(words)
    groups = f"If each value is a group, write C({term}) in the effect's formula."
    if words and numbers >= 2 and numbers > len(words):
        who = listing(pd.unique(subjects[values.isin(words)]))
        raise DataError(
            f"{name!r} holds numbers, but {listing(map(repr, words))} for subjects {who}, so each "
            f"of its {len(labels)} values would be a group. {_no_value(name, words)} {groups}"
        )
    if not words and numbers > 2 and (numbers > _MOST_GROUPS or len(values) < 2 * numbers):
        raise DataError(
            f"{name!r} has numbers held as text, so its {numbers} values would be groups. "
            f"For a slope, convert it with pd.to_numeric. {groups}"
        )
    spellings = pd.Series(labels).groupby([fold(label) for label in labels]).agg(list)
    for alike in spellings[spellings.map(len) > 1]:
        raise DataError(
            f"{name!r} has {' and '.join(map(repr, alike))}, which would be different groups. "
            f"Spell them alike, in the config with `recode` under `data`. {groups}"
        )
