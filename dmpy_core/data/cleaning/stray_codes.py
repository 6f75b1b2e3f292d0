"""Finding numbers that are codes for "no value", and subjects whose values are coded otherwise."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmpy_core.errors import listing

# What people type for a missing value, and the ends of the integer types.
_CODE = re.compile(r"9+|9+[78]|88+|77+|666+|255|3276[78]|65535|214748364[78]|4294967295")
_MOST_LEVELS = 4


class Split(NamedTuple):
    """Two ways in which one column is coded, in words, with a mask of the rows that use each."""

    descriptions: tuple[str, str]
    rows: tuple[np.ndarray, np.ndarray]

    def describe(self, subjects: np.ndarray) -> str:
        """Such as '0 and 1 for subjects a, b, but -1 and 1 for subjects c'."""
        return ", but ".join(
            f"{description} for subjects {listing(pd.unique(subjects[rows]), 8)}"
            for description, rows in zip(self.descriptions, self.rows, strict=True)
        )


def looks_like_code(value: float) -> bool:
    """Whether it is spelt like -999 or 99, or is too large for any measurement."""
    return abs(value) >= 1e15 or (value % 1 == 0 and bool(_CODE.fullmatch(f"{abs(value):.0f}")))


def stray_codes(values: np.ndarray) -> list[float]:
    """The values that are spelt like a code and lie far from all others. A jackpot is not."""
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    # Only the outermost can be far from the rest.
    outer = np.unique(np.concatenate([levels[:4], levels[-4:]]))
    suspects = [float(value) for value in outer if looks_like_code(value)]
    # One digit is also a likely number of points, so it must be rare too.
    shares = dict(zip(levels, counts / counts.sum(), strict=True))
    suspects = [value for value in suspects if abs(value) >= 10 or shares[value] < 0.15]
    # So is a round number such as -100, far below values that are otherwise never negative.
    is_lone_negative = len(levels) > 2 and levels[0] < 0 <= levels[1]
    if is_lone_negative and levels[0] % 100 == 0 and levels[0] <= -50 * np.ptp(levels[1:]):
        suspects.append(float(levels[0]))
    is_usual = ~np.isin(levels, suspects)
    if not is_usual.any():
        return []
    low, high = levels[is_usual][[0, -1]]
    strays = [value for value in suspects if _is_far(value, low, high)]
    # Beside 0 and 1, -1 stands out by being rare, and among measurements by being common.
    if levels.tolist() == [-1, 0, 1] and shares[-1] < 0.04:
        strays.append(-1.0)
    if len(levels) > 12 and levels[0] == -1 and levels[1] >= 0 and counts[0] > 2 * counts[1] + 2:
        strays.append(-1.0)
    return strays


def _is_far(value: float, low: float, high: float) -> bool:
    """Whether `value` is too far outside the other values, `low` to `high`, to be one of them."""
    gap, span = max(low - value, value - high), high - low
    if span == 0:
        return value < -9 and low >= 0 and gap > 10 * low
    if abs(value) < 10:
        return gap >= 3.5 * span
    return gap > (span / 4 if value < 0 <= low else 1.5 * span)


def split_levels(values: np.ndarray, parts: np.ndarray, subjects: np.ndarray) -> Split | None:
    """Find parts of a study that use 0 and 1 where others use -1 and 1, or the like; else None.

    Each array has an entry per row, and `parts` numbers the subjects or their runs from 0. Two sets
    of values that most subjects have both of, such as gains and losses, are taken as the design.
    """
    codes, levels = pd.factorize(values)
    if not 2 < len(levels) <= 2 * _MOST_LEVELS:
        return None
    known = codes >= 0
    counts = np.zeros((parts.max() + 1, len(levels)), dtype=int)
    np.add.at(counts, (parts[known], codes[known]), 1)
    is_common = counts >= np.maximum(2, 0.05 * counts.sum(axis=1, keepdims=True))
    telling = (counts.sum(axis=1) >= 10) & (is_common.sum(axis=1) > 1)
    sets = Counter(tuple(np.flatnonzero(row)) for row in is_common[telling])
    if not 1 < len(sets) <= 4:
        return None
    (usual, _), *others = sets.most_common()
    for other, _ in others:
        own = [list(set(a) - set(b)) for a, b in ((usual, other), (other, usual))]
        if len(usual) != len(other) or len(usual) > _MOST_LEVELS:
            continue
        if levels.dtype == float and not _are_rescaled(levels[list(usual)], levels[list(other)]):
            continue
        one, two = (counts[:, each].sum(axis=1) for each in own)
        # Values that never meet by chance would need few of both.
        if ((one > 0) & (two > 0)).any() or min(one.sum(), two.sum()) < 5:
            continue
        rows = ((one > 0)[parts], (two > 0)[parts])
        if not _is_within_subjects(rows, subjects):
            words = [" and ".join(map(_spelt, sorted(levels[list(s)]))) for s in (usual, other)]
            return Split((words[0], words[1]), rows)
    return None


def split_units(
    values: np.ndarray, parts: np.ndarray, subjects: np.ndarray, ratio: float
) -> Split | None:
    """Find parts whose values are `ratio` or more times the others', as cents are to euros.

    The arrays are those of `split_levels`. Gives None if there are no such parts.
    """
    is_sized = np.abs(values) > 0
    by_part = pd.Series(np.abs(values[is_sized])).groupby(parts[is_sized])
    middle = by_part.median()[by_part.size() >= 10].sort_values()
    steps = middle.to_numpy()[1:] / middle.to_numpy()[:-1]
    if not len(steps) or steps.max() < ratio:
        return None
    # What is the same on all of a subject's trials describes the subject, and may be any size.
    middle = middle[pd.Series(values).groupby(parts).nunique()[middle.index] > 2]
    steps = middle.to_numpy()[1:] / middle.to_numpy()[:-1]
    if not len(steps) or steps.max() < ratio:
        return None
    small, large = middle.iloc[: steps.argmax() + 1], middle.iloc[steps.argmax() + 1 :]
    rows = (np.isin(parts, small.index), np.isin(parts, large.index))
    low, high = (np.abs(values[each & is_sized]) for each in rows)
    # A change of unit moves the whole distribution, and a taste for one option only its middle.
    shares = [0.25, 0.5, 0.9]
    moved = np.quantile(high, shares) / np.quantile(low, shares)
    if moved.min() < 0.7 * ratio or _is_within_subjects(rows, subjects):
        return None
    return Split((f"about {small.median():.3g}", f"about {large.median():.3g}"), rows)


def _are_rescaled(one: np.ndarray, other: np.ndarray) -> bool:
    steps = np.diff(np.sort(one)) / np.diff(np.sort(other))
    return bool(np.allclose(steps, steps[0]))


def _is_within_subjects(rows: tuple[np.ndarray, np.ndarray], subjects: np.ndarray) -> bool:
    one, two = (set(pd.unique(subjects[each])) for each in rows)
    return 2 * len(one & two) > len(one | two)


def _spelt(value: object) -> str:
    return repr(value) if isinstance(value, str) else f"{value:g}"
