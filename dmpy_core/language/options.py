"""Checks a column of choices, counts its options, and tells them from stray codes and misses."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmpy_core.data.cleaning.stray_codes import looks_like_code, split_levels, stray_codes
from dmpy_core.data.columns import fold
from dmpy_core.data.values import MISSING_AMONG_NUMBERS
from dmpy_core.errors import DataError, listing
from dmpy_core.language.inputs import Trials

MAX_OPTIONS = 100
_MISS_WORDS = MISSING_AMONG_NUMBERS | {
    *("miss", "missed", "timeout", "timedout", "late", "toolate", "slow", "tooslow"),
    *("noresponse", "noresp", "noanswer", "nr", "omission", "omitted", "invalid"),
}
# Only this much of a study is used to judge a code, which keeps the check quick.
_MOST_SUBJECTS, _MOST_TRIALS = 60, 150
_DECISIVE_LOG_ODDS = 4.0


class _Choices(NamedTuple):
    """A column of choices in grouped order, with what helps to judge it."""

    values: pd.Series
    trial: np.ndarray  # each row's place among its subject's trials
    outcomes: np.ndarray | None


def _doubtful_options(choices: _Choices) -> dict[object, str]:
    """The codes that do not behave like an option, each with the reason."""
    counts = choices.values.value_counts()
    counts = counts[counts > 0]
    codes = counts.index.get_indexer(choices.values)  # 0 is the commonest, and -1 is missed
    doubts: dict[object, str] = {}
    odds = {}
    if len(counts) <= 2:
        return doubts
    for code in range(max(1, len(counts) - 3), len(counts)):  # the three rarest
        if _has_no_outcome(choices, codes == code, (codes >= 0) & (codes != code)):
            odds[code] = np.inf
        elif _is_rare(counts.to_numpy(), code) and not _is_inside(counts, code):
            odds[code] = _log_odds_of_stray(choices, codes, code)
    for code in sorted(odds, key=odds.__getitem__, reverse=True)[: len(counts) - 2]:
        if odds[code] == np.inf:
            doubts[counts.index[code]] = "never has an outcome"
        elif odds[code] > _DECISIVE_LOG_ODDS:
            doubts[counts.index[code]] = (
                f"is taken on only {counts.iloc[code]:,} of {counts.sum():,} trials, and not when "
                "a learner would try it"
            )
    return doubts


def _has_no_outcome(choices: _Choices, is_code: np.ndarray, is_other: np.ndarray) -> bool:
    if choices.outcomes is None or is_code.sum() < 2:
        return False
    own = np.unique(choices.outcomes[is_code])
    if len(own) > 1:
        return False
    if np.isnan(own[0]):
        return bool(np.isnan(choices.outcomes[is_other]).mean() < 0.1)
    return own[0] in stray_codes(choices.outcomes)


def _is_inside(counts: pd.Series, code: int) -> bool:
    """Whether a code lies between commoner ones, among four or more numbered options."""
    label, commoner = counts.index[code], counts.index[:code]
    return (
        len(counts) > 3 and counts.index.dtype == float and commoner.min() < label < commoner.max()
    )


def _is_rare(counts: np.ndarray, code: int) -> bool:
    """Whether a code is rare enough to be doubted. `counts` is in falling order.

    Among more than three codes, the poorer option of a pair is rare too, so the bar is higher.
    """
    share = counts[code] / counts.sum()
    if len(counts) == 3:
        return bool(share < 0.25)
    real = counts[counts > 3 * counts[code]]
    if len(real) == len(counts) - 1:
        return bool(share < 0.5 / len(counts))
    is_apart = len(real) >= max(2, len(counts) - 3) and counts[code] < 0.1 * real.min()
    return bool(is_apart and share < 0.03)


def _log_odds_of_stray(choices: _Choices, codes: np.ndarray, code: int) -> float:
    """The log odds that a code is a stray key, equally likely on any trial, and not an option.

    A real option is tried at first, and taken again when it pays. Both hypotheses are scored on a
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
            # Always paying nothing is evidence too, up to a limit.
            odds += min(2.0, -len(own) * np.log(np.mean(paid == own[0])))

    p_chosen, p_code = _learners_probabilities(chosen, rewards, codes.max() + 1, code)
    as_option = np.log(np.where(is_answered, p_chosen, 1)).sum(axis=-1)
    among_others = np.where(is_answered & ~is_taken, p_chosen / (1 - p_code), 1)
    rates = np.array([1e-4, 0.005, 0.015, 0.04, 0.08, 0.15, 0.25])[:, None]
    taken, others = is_taken.sum(axis=1), (is_answered & ~is_taken).sum(axis=1)
    accidents = taken * np.log(rates) + others * np.log1p(-rates)
    as_accident = _mixture_log_lik(np.log(among_others).sum(axis=-1)) + _mixture_log_lik(accidents)
    return odds + as_accident - _mixture_log_lik(as_option)


def _learners_probabilities(
    chosen: np.ndarray, rewards: np.ndarray, options: int, code: int
) -> np.ndarray:
    """The probability of each choice made, and of `code`: (2, learners, subjects, trials)."""
    grid = itertools.product((0, 0.5), (0.15, 0.5), (0, 2, 4, 7, 11, 18), (0, 2))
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


def _mixture_log_lik(log_liks: np.ndarray) -> float:
    """The log-likelihood of all subjects (columns), under the best mixture of the rows."""
    best = log_liks.max(axis=0)
    liks, shares = np.exp(log_liks - best), np.full(len(log_liks), 1 / len(log_liks))
    for _ in range(10):
        counts = shares * (liks / (shares @ liks)).sum(axis=1) + 1 / len(shares)
        shares = counts / counts.sum()
    return float((np.log(shares @ liks) + best).sum())


def _likely_options(choices: _Choices, most: int) -> list[object]:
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
    without(_doubtful_options(rest).__contains__)
    # Last, since -1 and 1 are often the options, with 0 for a miss.
    without(lambda code: code in numbers and code < 0 and counts[code] < 0.25 * counts.sum())
    kept = codes[:most]
    return sorted(kept, key=lambda code: (isinstance(code, str), code))


def _recode_lines(name: str, values: pd.Series, options: list[object]) -> str:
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


def count_outcome_columns(trials: Trials) -> int:
    """How many of the columns outcome_0, outcome_1, ... there are, up to the first gap."""
    return next(option for option in itertools.count() if not trials.has(f"outcome_{option}"))


def count_options(trials: Trials, name: str, outcome: str = "outcome") -> int:
    """The number of options in the column `name`. Raises a DataError where that is in doubt."""
    check_choices(trials, name, MAX_OPTIONS)
    chosen = trials.numbers(name)
    seen = np.unique(chosen[~np.isnan(chosen)]).astype(int)
    offered = count_outcome_columns(trials)
    if offered > max(seen.max(initial=0), 1):
        return offered
    say = "model.replace(options={0}), or `options: {0}` in the config."
    if len(seen) < 2 or seen[-1] >= len(seen):
        found = f"holds only {listing(seen)}" if len(seen) else "is empty"
        recode = (
            f"If those are all the codes, {_recoding_advice(trials, name)}" if len(seen) > 1 else ""
        )
        raise DataError(
            f"{name!r} {found}, but options are numbered from 0 and the model counts them in the "
            f"data. {recode}If some were never chosen, say how many there are: {say.format('N')}"
        )
    if len(seen) == 2 or all(trials.has(f"probability_{option}") for option in seen):
        return len(seen)
    meant = f"If the task does have {len(seen)} options, say so with {say.format(len(seen))}"
    choices = _choices(trials, name, outcome)
    if mixed := _mixed_codings(trials, choices):
        raise DataError(f"{name!r} would give the model {len(seen)} options, but {mixed} {meant}")
    doubts = _doubtful_options(choices)
    if not doubts and (offered > 1 or (trials.has("outcome_1") and trials.has("outcome_2"))):
        bare = (option for option in seen if not trials.has(f"outcome_{option}"))
        doubts = {option: f"has no column outcome_{option}, as others do" for option in bare}
    if doubts:
        lines = _recode_lines(name, choices.values, [c for c in seen if c not in doubts])
        raise DataError(
            f"{name!r} would give the model {len(seen)} options, but "
            f"{' and '.join(f'{code:g} {why}' for code, why in doubts.items())}. If that is a "
            f"missed trial or a stray key, put this under `data` in the config:{lines}{meant}"
        )
    return len(seen)


def check_choices(trials: Trials, name: str, options: int) -> None:
    """Raise a DataError, with a recoding to paste, unless a column holds 0 to `options` - 1."""
    rule = "Options are numbered from 0" + (f" to {options - 1}" if options < MAX_OPTIONS else "")
    if trials.labels(name) is not None:
        is_wrong = trials.column(name).notna().to_numpy()[trials.rows]
    else:
        values = trials.numbers(name)
        is_wrong = (values < 0) | (values >= options) | (np.floor(values) < values)
    if is_wrong.any():
        trials.refuse(name, is_wrong, f"{rule}: {_recoding_advice(trials, name, options)}")


def _choices(trials: Trials, name: str, outcome: str = "outcome") -> _Choices:
    values = trials.column(name).iloc[trials.rows].reset_index(drop=True)
    if trials.labels(name) is None:
        values = pd.Series(trials.numbers(name))
    trial = np.arange(len(values)) - np.repeat(trials.starts, trials.counts)
    has_outcomes = trials.has(outcome) and trials.labels(outcome) is None
    return _Choices(values, trial, trials.numbers(outcome) if has_outcomes else None)


def _mixed_codings(trials: Trials, choices: _Choices) -> str | None:
    # Whole sessions, since a subject may well keep to two of three options for one run.
    sessions = trials.run_starts("session").cumsum() - 1
    values = choices.values
    values = values.to_numpy() if values.dtype == float else values.map(str, "ignore").to_numpy()
    split = split_levels(values, sessions, trials.subject_of_rows)
    if split is None or min(rows.sum() for rows in split.rows) < 20:
        return None
    return (
        f"it is {split.describe(trials.subject_of_rows)}. If their files code the options "
        "differently, no one mapping suits both: bring them to one coding, from 0, in the "
        "DataFrame or with `prepare` under `data` in the config."
    )


def _recoding_advice(trials: Trials, name: str, options: int = MAX_OPTIONS) -> str:
    """Advice with a mapping to paste, in which codes for a miss become missing."""
    choices = _choices(trials, name)
    counts = choices.values.value_counts()
    has_fractions = choices.values.dtype == float and (counts.index % 1 != 0).any()
    is_mostly_lost = counts.iloc[options:].sum() > 0.25 * counts.sum() and len(counts) > 2 * options
    if len(counts) > MAX_OPTIONS or is_mostly_lost or (has_fractions and len(counts) > 4):
        return (
            f"it has {len(counts)} different values, so it is not a choice among these options. "
            "If it is a rating or an estimate, give the model a continuous response: "
            f"responses={{{name!r}: 'beta'}} for one from 0 to 1, as DMpy assumes, or "
            f"responses={{{name!r}: 'normal'}}. Otherwise, name the right column under `data` in "
            f"the config, with `columns: {{{name}: THE_FILES_NAME}}`. "
        )
    if mixed := _mixed_codings(trials, choices):
        return mixed + " "
    if choices.values.dtype != float and len(set(map(fold, counts.index))) < len(counts):
        return (
            f"it holds {listing(map(repr, counts.index))}. Number them from 0, giving all "
            f"spellings of an option one number and a miss null, with `recode: {{{name}: {{old: "
            "new}}` under `data` in the config, or Series.map in Python. "
        )
    kept = _likely_options(choices, options)
    advice = "check this mapping (null is a missed trial) and put it under `data` in the config:"
    advice += _recode_lines(name, choices.values, kept)
    if len(kept) < len(counts) and options == MAX_OPTIONS:
        advice += "If a null there is an option too, give it a number, and the model `options`. "
    return advice
