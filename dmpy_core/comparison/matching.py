"""Lines models up on the same subjects, trials and responses, or says where they differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.comparison.scoring import score
from dmpy_core.comparison.settings import CompareSettings
from dmpy_core.comparison.stored_score import RESPONSE, Score
from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.inference.results.fit import Fit
from dmpy_core.language.likelihoods import family_named
from dmpy_core.support.status import Status

type Candidates = Mapping[str, Fit | Score | Sequence[Fit | Score]]

LEVELS = ("hierarchical", "individual")
BIC_LIKE = ("bic", "ibic")


@dataclass(frozen=True)
class Lineup:
    """The models of one level. Those in `ranked` hold the same trials, in the same order."""

    level: str
    given: dict[str, Score]
    ranked: dict[str, Score]
    failures: dict[str, str]  # why each other model is not ranked
    left_out: list[str]  # subjects whose fit failed in some model

    def by_subject(self, column: str) -> np.ndarray:
        """A column of the ranked scores as (subjects, models), as log probabilities."""
        values = np.column_stack([each.subjects[column] for each in self.ranked.values()])
        return values / -2 if column in BIC_LIKE else values

    def by_trial(self, criterion: str) -> np.ndarray | None:
        """As `by_subject`, (trials, models); None for a criterion that has no value by trial."""
        column = "log_lik" if criterion == "bic" else criterion
        tables = [each.trials for each in self.ranked.values()]
        if column not in tables[0] or tables[0][column].isna().all():
            return None
        trials = np.column_stack([table[column].dropna() for table in tables])
        # BIC's penalty is spread evenly.
        return trials + (self.by_subject(criterion).sum(axis=0) - trials.sum(axis=0)) / len(trials)

    @cached_property
    def chance(self) -> np.ndarray:
        """Each subject's chance level: the highest of the models'.

        A model that ignores which options were on offer has too low a one.
        """
        return np.fmax.reduce(self.by_subject("chance"), axis=1)


def line_up(
    fits: Candidates, cores: int | None, options: dict[str, Any], evidence: bool = False
) -> Iterator[Lineup]:
    """A `Lineup` for each level that has fits. Raises if the models cannot be compared.

    Fits that are not yet scored are scored with `options`. `evidence` is the default of that
    option.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ConfigError('Give the fits by name, as in dm.compare({"first": fit, "other": fit2}).')
    holdout = CompareSettings.of(options).holdout
    levels: dict[str, dict[str, list[Score]]] = {level: {} for level in LEVELS}
    for name, given in fits.items():
        for each in given if isinstance(given, Sequence) else [given]:
            if not isinstance(each, Score):
                each = score(each, cores, **({"evidence": evidence} | options))
            elif holdout and each.criterion != f"elpd_{holdout}":
                raise ConfigError(
                    f"The score of {name} was made without holdout={holdout!r}. Give "
                    "the fit itself, or score it again with that option."
                )
            levels[each.level].setdefault(name, []).append(each)
    for level, parts in levels.items():
        if parts:
            yield _line_up(level, {name: Score.join(batches) for name, batches in parts.items()})


def _line_up(level: str, given: dict[str, Score]) -> Lineup:
    (first_name, first), *others = given.items()
    for name, other in others:
        _check_alike(first_name, first, name, other)
    failures = {name: each.message for name, each in given.items() if each.status == Status.FAILED}
    usable = {name: each for name, each in given.items() if name not in failures}
    rows = [row for each in usable.values() for row in each.subjects.itertuples()]
    failed = {str(row.subject) for row in rows if row.status == Status.FAILED}
    with_trials = {str(row.subject) for row in rows if row.n_trials > 0}
    names = [str(name) for name in first.subjects.subject]
    kept = [name for name in names if name in with_trials and name not in failed]
    ranked = {name: each.select(kept) for name, each in usable.items()}
    if not kept:
        failures |= dict.fromkeys(ranked, "No subject has a usable fit in every model.")
        ranked = {}
    for name in list(ranked)[1:]:
        _check_same_trials(*next(iter(ranked.items())), name, ranked[name])
    for name, each in list(ranked.items()):
        # Leaving these subjects out would hide the very thing that counts against the model.
        is_impossible = ~np.isfinite(each.subjects[each.criterion])
        if is_impossible.any():
            names_at_fault = listing(each.subjects.subject[is_impossible])
            failures[name] = (
                f"{each.criterion} is not finite for {names_at_fault}"
                ": the model gives a response no probability. Add a lapse rate, or use priors."
            )
            del ranked[name]
    return Lineup(level, given, ranked, failures, [name for name in names if name in failed])


def _check_alike(name: str, one: Score, other_name: str, other: Score) -> None:
    if one.criterion != other.criterion:
        raise ConfigError(
            f"The {one.level} fit of {name} ({one.method}) is scored by {one.criterion}, and that "
            f"of {other_name} ({other.method}) by {other.criterion}. These cannot be ranked "
            "together: fit and score both in the same way."
        )
    own, others = (
        {column.lower(): family_named(family).is_discrete for column, family in x.responses.items()}
        for x in (one, other)
    )
    if own.keys() != others.keys():
        raise DataError(
            f"{name} predicts {listing(one.responses)}, but {other_name} predicts "
            f"{listing(other.responses)}. Models are compared only on the same responses: give "
            "both the same `responses`, or compare them separately."
        )
    for response in own:
        if {own[response], others[response]} == {True, False}:  # None is unknown, and passes
            raise DataError(
                f"One of {name} and {other_name} gives {response!r} a probability and the other a "
                "density, and these cannot be compared. Give both the same kind of likelihood."
            )
    ours, theirs = (set(each.subjects.subject.astype(str)) for each in (one, other))
    if ours != theirs:
        holder, lacker = (name, other_name) if ours - theirs else (other_name, name)
        raise DataError(
            f"The {one.level} fit of {holder} has subjects that {lacker} lacks: "
            f"{listing(sorted(ours - theirs or theirs - ours), 6)}. Fit every model to the same "
            "data."
        )


def _scored(each: Score) -> pd.DataFrame:
    """The responses, indexed by the subject's position and the trial."""
    owners = np.repeat(np.arange(len(each.subjects)), each.subjects.n_trials)
    columns = {name.lower(): each.trials[RESPONSE + name].to_numpy() for name in each.responses}
    table = pd.DataFrame(columns, pd.MultiIndex.from_arrays([owners, each.trials.trial]))
    return table.sort_index(axis=1)


def _check_same_trials(name: str, one: Score, other_name: str, other: Score) -> None:
    ours, theirs = _scored(one).align(_scored(other))
    differs = ((ours != theirs) & (ours.notna() | theirs.notna())).to_numpy()
    if differs.any():
        row, column = np.argwhere(differs)[0]
        (subject, trial), values = ours.index[row], (ours.iat[row, column], theirs.iat[row, column])
        first, second = ("not scored" if np.isnan(value) else f"{value:g}" for value in values)
        raise DataError(
            f"{name} and {other_name} are not scored on the same data: they differ on "
            f"{differs.any(axis=1).sum():,} trials. At subject {one.subjects.subject[subject]}, "
            f"trial {trial}, {ours.columns[column]!r} is {first} for {name} and {second} for "
            f"{other_name}. Fit both to one table. If one model cannot predict some trials (a "
            "column that it reads is missing), set `scored` to 0 on those rows."
        )
    if one.criterion == "elpd_future" and not one.subjects.n_held_out.equals(
        other.subjects.n_held_out.astype(one.subjects.n_held_out.dtype)
    ):
        raise ConfigError(
            f"{name} and {other_name} hold out different trials. Give both one `future_share`."
        )
