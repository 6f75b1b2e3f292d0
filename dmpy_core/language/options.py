"""Telling a task's options from the other codes in a column of choices."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmpy_core.data.cleaning.stray_codes import looks_like_code, stray_codes
from dmpy_core.data.columns import fold
from dmpy_core.data.values import MISSING_AMONG_NUMBERS

_MISS_WORDS = MISSING_AMONG_NUMBERS | {
    *("miss", "missed", "timeout", "timedout", "late", "toolate", "slow", "tooslow"),
    *("noresponse", "noresp", "noanswer", "nr", "omission", "omitted", "invalid"),
}
# The opening trials of the first subjects are evidence enough.
_MOST_SUBJECTS, _MOST_TRIALS = 60, 150
_DECISIVE = 4.0  # log odds


class Choices(NamedTuple):
    """A column of choices in grouped order, with what helps to judge it."""

    values: pd.Series
    trial: np.ndarray  # each row's place among its subject's trials
    outcomes: np.ndarray | None


def doubtful_options(choices: Choices) -> dict[object, str]:
    """The codes that do not behave like an option, each with the reason."""
    counts = choices.values.value_counts()
    counts = counts[counts > 0]
    codes = counts.index.get_indexer(choices.values)  # 0 is the commonest, and -1 is missed
    doubts: dict[object, str] = {}
    odds = {}
    for code in range(max(1, len(counts) - 3), len(counts) if len(counts) > 2 else 0):
        if _has_no_outcome(choices, codes == code, (codes >= 0) & (codes != code)):
            odds[code] = np.inf
        elif _is_rare(counts.to_numpy(), code) and not _is_inside(counts, code):
            odds[code] = _odds_of_accident(choices, codes, code)
    for code in sorted(odds, key=odds.__getitem__, reverse=True)[: len(counts) - 2]:
        if odds[code] == np.inf:
            doubts[counts.index[code]] = "never has an outcome"
        elif odds[code] > _DECISIVE:
            doubts[counts.index[code]] = (
                f"is taken on only {counts.iloc[code]:,} of {counts.sum():,} trials, and not when "
                "a learner would try it"
            )
    return doubts


def _has_no_outcome(choices: Choices, is_code: np.ndarray, is_other: np.ndarray) -> bool:
    if choices.outcomes is None or is_code.sum() < 2:
        return False
    own = np.unique(choices.outcomes[is_code])
    if len(own) > 1:
        return False
    if np.isnan(own[0]):
        return bool(np.isnan(choices.outcomes[is_other]).mean() < 0.1)
    return own[0] in stray_codes(choices.outcomes)


def _is_inside(counts: pd.Series, code: int) -> bool:
    """Whether it has its place in a row of four or more numbered options."""
    label, commoner = counts.index[code], counts.index[:code]
    return (
        len(counts) > 3 and counts.index.dtype == float and commoner.min() < label < commoner.max()
    )


def _is_rare(counts: np.ndarray, code: int) -> bool:
    """Among more than three codes, the poorer of a pair is rare too, so a stray must stand out."""
    share = counts[code] / counts.sum()
    if len(counts) == 3:
        return bool(share < 0.25)
    real = counts[counts > 3 * counts[code]]
    if len(real) == len(counts) - 1:
        return bool(share < 0.5 / len(counts))
    is_apart = len(real) >= max(2, len(counts) - 3) and counts[code] < 0.1 * real.min()
    return bool(is_apart and share < 0.03)


def _odds_of_accident(choices: Choices, codes: np.ndarray, code: int) -> float:
    """The log odds that a code is an accident, equally likely on any trial, and not an option.

    A real option is tried at first, and taken again when it pays. Both readings are scored on a
    grid of simple learners.
    """
    subject = (choices.trial == 0).cumsum() - 1
    is_used = (subject < _MOST_SUBJECTS) & (choices.trial < _MOST_TRIALS)
    at = subject[is_used], choices.trial[is_used]
    chosen = np.full((at[0].max() + 1, at[1].max() + 1), -1)
    chosen[at] = codes[is_used]
    rewards = np.full(chosen.shape, np.nan)
    is_taken, is_answered = chosen == code, chosen >= 0
    odds = 0.0
    if choices.outcomes is not None and not np.isnan(paid := choices.outcomes[codes >= 0]).all():
        low, high = np.nanquantile(paid, [0.02, 0.98])
        rewards[at] = np.clip((choices.outcomes[is_used] - low) / ((high - low) or 1), 0, 1)
        own = choices.outcomes[codes == code]
        if (own == own[0]).all() and own[0] in (0, low):
            odds += min(2.0, -len(own) * np.log(np.mean(paid == own[0])))

    chances = _chances(chosen, rewards, codes.max() + 1, code)
    as_option = np.log(np.where(is_answered, chances[0], 1)).sum(axis=-1)
    among_others = np.where(is_answered & ~is_taken, chances[0] / (1 - chances[1]), 1)
    rates = np.array([1e-4, 0.005, 0.015, 0.04, 0.08, 0.15, 0.25])[:, None]
    taken, others = is_taken.sum(axis=1), (is_answered & ~is_taken).sum(axis=1)
    accidents = taken * np.log(rates) + others * np.log1p(-rates)
    as_accident = _pooled(np.log(among_others).sum(axis=-1)) + _pooled(accidents)
    return odds + as_accident - _pooled(as_option)


def _chances(chosen: np.ndarray, rewards: np.ndarray, options: int, code: int) -> np.ndarray:
    """The probability of each choice made, and of `code`: (2, learners, subjects, trials)."""
    grid = product((0, 0.5), (0.15, 0.5), (0, 2, 4, 7, 11, 18), (0, 2))
    start, rate, beta, stickiness = np.array(list(grid)).T[:, :, None, None]
    values = np.zeros((len(start), len(chosen), options)) + start
    last = np.zeros(values.shape[1:], dtype=bool)
    chances = np.empty((2, len(start), *chosen.shape))
    for trial, (choice, reward) in enumerate(zip(chosen.T, rewards.T, strict=True)):
        weights = np.exp(beta * values + np.where(last, stickiness, 0))
        p = 0.995 * weights / weights.sum(axis=-1, keepdims=True) + 0.005 / options
        chances[..., trial] = p[:, np.arange(len(chosen)), choice], p[..., code]
        last = choice[:, None] == np.arange(options)
        values += rate * np.where(last, np.nan_to_num(reward[:, None] - values), 0)
    return chances


def _pooled(log_liks: np.ndarray) -> float:
    """The log-likelihood of all subjects (columns), under the best mixture of the rows."""
    best = log_liks.max(axis=0)
    liks, shares = np.exp(log_liks - best), np.full(len(log_liks), 1 / len(log_liks))
    for _ in range(10):
        counts = shares * (liks / (shares @ liks)).sum(axis=1) + 1 / len(shares)
        shares = counts / counts.sum()
    return float((np.log(shares @ liks) + best).sum())


def likely_options(choices: Choices, most: int) -> list[object]:
    """The codes that are probably the options, in order: at most `most`, and no code for a miss."""
    counts = choices.values.value_counts()
    codes = list(counts.index[counts > 0])
    numbers = [code for code in codes if not isinstance(code, str)]

    def is_spelt_as_miss(code: Any) -> bool:
        if isinstance(code, str):
            return "".join(filter(str.isalnum, fold(code))) in _MISS_WORDS or bool(numbers)
        return looks_like_code(code) and all(abs(n - code) > 1 for n in numbers if n != code)

    def without(unwanted: Callable[[Any], bool]) -> None:
        for code in codes[::-1]:
            if len(codes) > 2 and unwanted(code):
                codes.remove(code)

    without(is_spelt_as_miss)
    rest = choices._replace(values=choices.values.where(choices.values.isin(codes)))
    without(doubtful_options(rest).__contains__)
    # Last, since -1 and 1 are often the options, with 0 for a miss.
    without(lambda code: code in numbers and code < 0 and counts[code] < 0.25 * counts.sum())
    kept = codes[:most]
    return sorted(kept, key=lambda code: (isinstance(code, str), code))


def recode_lines(name: str, values: pd.Series, options: list[object]) -> str:
    """The config's and Python's lines that number `options` from 0, and make the rest missed."""
    rest = [code for code in values.dropna().unique() if code not in options]
    pairs = [(code, str(number)) for number, code in enumerate(options)]
    pairs += [(code, "null") for code in rest]
    entries = ", ".join(f"{k!r}: {v}" if isinstance(k, str) else f"{k:g}: {v}" for k, v in pairs)
    return (
        f"\n    recode: {{{name}: {{{entries}}}}}\n"
        f"or in Python:\n    data[{name!r}] = data[{name!r}].map("
        f"{{{entries.replace(': null', ': np.nan')}}})\n"
    )
