"""Slips that only the data can show, found by a quick fit under the other reading.

A model may give the probability of the wrong option, take rewards for "option 1 was right" or the
reverse, or take the choice for the outcome. Each such reading is the same graph on other columns.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import xlogy

from dmpy_core.engine.kernel import Kernel, point_leaves
from dmpy_core.engine.lowering import NOT_LOWERED
from dmpy_core.errors import ModelError
from dmpy_core.inference.search import Objective, climb, stratified
from dmpy_core.language.functions import add_up
from dmpy_core.language.graph import Node, compute, leaf, leaves, ordered, where
from dmpy_core.language.inputs import Trials, data_leaf
from dmpy_core.language.parameters import Distribution
from dmpy_core.language.traced import TracedModel

# The response as it is scored, apart from the choice that the model learns from.
_SCORED = leaf("column", ("scored_choice",))
_MOST_SUBJECTS, _MOST_ROWS = 32, 20_000
_DRAWS, _STARTS = 64, 8
# The other reading must gain this much log-likelihood in all, per trial and in the median subject.
_TOTAL, _PER_TRIAL, _PER_SUBJECT = 20, 0.01, 1
# What it loses in some subjects must be at most this share of what it gains in others.
_LOSSES = 0.2


@dataclass(frozen=True)
class _Columns:
    """What is scored, and the choice and outcome from which the model learns."""

    scored: np.ndarray
    choice: np.ndarray
    outcome: np.ndarray | None


@dataclass(frozen=True)
class _Reading:
    columns: _Columns
    # The same with the outcomes shuffled: what the reading gains from habits of choice alone.
    control: Callable[[], _Columns] | None
    finding: str
    advice: str


class _QuickFit:
    """Each of some subjects' log-likelihood at its best, less that of a plain bias."""

    def __init__(self, traced: TracedModel, trials: Trials) -> None:
        self._response = traced.responses[0]
        term = replace(self._response, value=_SCORED).log_density()
        self._traced = replace(traced, log_lik=where(self._response.is_scored, term, 0), faults={})
        self._trials = trials
        count = int(np.clip(_MOST_ROWS // trials.counts.mean(), 1, _MOST_SUBJECTS))
        spread = np.linspace(0, len(trials.counts) - 1, count)
        self._subjects = np.unique(spread.round().astype(int))
        self._priors = [each.individual for each in traced.parameters.values()]
        levels = 0.02 + 0.96 * stratified(len(self._priors), _DRAWS, np.random.default_rng(0))
        draws = [prior.quantile(row) for prior, row in zip(self._priors, levels, strict=True)]
        self._draws = np.reshape(draws, (len(draws), _DRAWS))
        self._free = point_leaves(len(draws))
        carries, needed = self._traced.needs([self._traced.log_lik])
        self.reads = set(needed)
        self.learns_from = set(leaves([carry.next for carry in carries], "column"))
        operations = {each.op for each in ordered([term, *(carry.next for carry in carries)])}
        self.is_quick = not operations & NOT_LOWERED
        self._values: dict[Node, np.ndarray] = {}

    def _kernel(self, columns: _Columns) -> Kernel:
        given = {_SCORED: columns.scored, self._response.value: columns.choice}
        if columns.outcome is not None:
            given[data_leaf(self._traced.outcome)] = columns.outcome
        for each in self.reads - given.keys() - self._values.keys():
            self._values[each] = self._trials.values(each.key, self._traced.labels)
        natural = [p.bounds.natural(x) for p, x in zip(self._priors, self._free, strict=True)]
        return Kernel(self._traced, self._trials, natural, extra=self._values | given)

    def gains(self, columns: _Columns, is_thorough: bool) -> tuple[np.ndarray, float]:
        """The gains, and the number of trials scored. A thorough search climbs from the draws."""
        kernel, subjects = self._kernel(columns), self._subjects
        blocks = kernel.blocks(np.repeat(subjects, _DRAWS))
        values = kernel.log_lik(blocks, np.tile(self._draws, len(subjects)))
        values = np.nan_to_num(values, nan=-np.inf, neginf=-np.inf).reshape(len(subjects), _DRAWS)
        best = values.max(axis=1)
        if is_thorough and self._priors:
            starts = self._draws[:, np.argsort(-values, axis=1)[:, :_STARTS]]
            penalty = add_up(map(Distribution.log_density, self._priors, self._free))
            widths = np.array([prior.centre_and_width[1] for prior in self._priors])
            found = climb(Objective(kernel, penalty, widths), subjects, [starts], 1e-3, 100)
            best = np.fmax(best, kernel.log_lik(kernel.blocks(subjects), found.points[..., 0]))
        # A lag that may be missing counts as present; it is so on all but a few trials.
        inputs = {
            each: kernel.column(each) if each.op == "column" else np.zeros(1)
            for each in leaves([self._response.is_scored])
        }
        is_scored = compute([self._response.is_scored], inputs)[0] > 0
        counts = np.array(
            [
                np.add.reduceat(is_scored & (columns.scored == k), self._trials.starts, dtype=float)
                for k in (0, 1)
            ]
        )[:, subjects]
        shares = counts / np.maximum(counts.sum(axis=0), 1)
        return best - xlogy(counts, shares).sum(axis=0), counts.sum()


def refuse_misreading(traced: TracedModel, trials: Trials) -> None:
    """Refuse a model of two options if another reading of it fits overwhelmingly better."""
    if traced.responses[0].options != 2:
        return
    fit = _QuickFit(traced, trials)
    choice = trials.numbers(traced.responses[0].name)
    is_number = traced.outcome not in (*traced.labels, traced.responses[0].name)
    has_outcome = is_number and data_leaf(traced.outcome) in fit.learns_from
    written = _Columns(choice, choice, trials.numbers(traced.outcome) if has_outcome else None)
    readings = list(_readings(traced, trials, written, fit)) if fit.is_quick else []
    if not readings or np.isnan(choice).all():
        return
    quick = fit.gains(written, is_thorough=False)[0]
    found = []
    for reading in readings:
        if not _is_far_better(*fit.gains(reading.columns, is_thorough=False), quick, share=0.5):
            continue
        own = fit.gains(written, is_thorough=True)[0]
        other, count = fit.gains(reading.columns, is_thorough=True)
        if _is_far_better(other, count, own) and _is_learning(fit, reading, other, count):
            is_known = np.isfinite(own) & np.isfinite(other)
            found.append(((other - own)[is_known], reading))
    if found:
        lead, reading = max(found, key=lambda each: each[0].sum())
        raise ModelError(
            f"The data fit {traced.name} far better if {reading.finding}: by {lead.sum():.0f} in "
            f"log-likelihood, and in {(lead > 0).sum()} of the {len(lead)} subjects tried.\n"
            f"{reading.advice}\nIf the model and the data are as you mean them, say so with "
            "model.replace(as_written=True), or `as_written: true` for the model in a config."
        )


def _is_far_better(gains: np.ndarray, count: float, rival: np.ndarray, share: float = 1) -> bool:
    """Whether `gains` overwhelm `rival`, at a `share` of the usual margins."""
    is_compared = np.isfinite(rival)
    lead = gains[is_compared] - rival[is_compared]
    return bool(
        lead.sum() > share * max(_TOTAL, _PER_TRIAL * count)
        and np.median(lead) > share * _PER_SUBJECT
        and -lead[lead < 0].sum() < _LOSSES / share * lead[lead > 0].sum()
    )


def _is_learning(fit: _QuickFit, reading: _Reading, gains: np.ndarray, count: float) -> bool:
    """Whether a reading owes its lead to the task, and not to a bias or a habit that it mimics."""
    if not _is_far_better(gains, count, np.zeros_like(gains), share=0.5):
        return False
    if reading.control is None:
        return True
    control, _ = fit.gains(reading.control(), is_thorough=True)
    return _is_far_better(gains, count, control, share=0.5)


def _readings(
    traced: TracedModel, trials: Trials, written: _Columns, fit: _QuickFit
) -> Iterator[_Reading]:
    response, choice, outcome = traced.responses[0], written.choice, written.outcome
    name, subject = response.name, np.repeat(np.arange(len(trials.counts)), trials.counts)

    def shuffled(values: np.ndarray) -> np.ndarray:
        """Within each subject, with the missed trials left where they are."""
        rows = np.flatnonzero(~np.isnan(values) & ~np.isnan(choice))
        keys = subject[rows] + np.random.default_rng(0).random(len(rows))
        mixed = values.copy()
        mixed[rows] = values[rows[np.argsort(keys)]]
        return mixed

    reads_choice = response.value in fit.learns_from
    # The library's bandits treat the options alike, so they cannot have them the wrong way round.
    modules = [str(getattr(call.function, "__module__", "")) for call, _ in traced.calls.values()]
    if not (reads_choice and all(module.startswith("dmpy_core.") for module in modules)):
        flipped = replace(written, scored=1 - choice)
        yield _Reading(
            flipped,
            None if outcome is None else lambda: replace(flipped, outcome=shuffled(outcome)),
            "its prediction is taken for the other option's",
            "A single number must be the probability of option 1, and a list must start with "
            "option 0. If the function gives p for option 0, return [p, 1 - p]. If the data number "
            f"the options the other way, add `recode: {{{name}: {{0: 1, 1: 0}}}}` under `data`, or "
            f"data[{name!r}] = 1 - data[{name!r}]."
            + ("" if outcome is None else " If a high outcome is a bad one, recode the outcome."),
        )
    if outcome is None:
        return
    levels = np.unique(outcome[~np.isnan(outcome) & ~np.isnan(choice)])
    if len(levels) == 2 or (len(levels) > 2 and not reads_choice):
        total = levels[0] + levels[-1]

        def converted(values: np.ndarray) -> _Columns:
            mirrored = np.where(choice == 0, total - values, np.nan)
            return replace(written, outcome=np.where(choice == 1, values, mirrored))

        yield _Reading(
            converted(outcome),
            lambda: converted(shuffled(outcome)),
            *_about_outcomes(name, traced.outcome, total, reads_choice),
        )
    if reads_choice and levels.tolist() == [0, 1]:
        swap = f"{traced.outcome!r} and {name!r}"
        yield _Reading(
            _Columns(choice, outcome, choice),
            lambda: _Columns(choice, shuffled(outcome), choice),
            f"its learning function is given {swap} in each other's place",
            "The function's first argument is the outcome, and the option chosen comes later, "
            f"under the name {name!r}: (outcome, t, {name}, ...). Check what it does with each.",
        )
        yield _Reading(
            _Columns(outcome, outcome, choice),
            lambda: _Columns(outcome, outcome, shuffled(choice)),
            f"the columns {swap} are exchanged",
            "If they are mixed up, correct `columns` under `data`, or write data.rename(columns="
            f"{{{name!r}: {traced.outcome!r}, {traced.outcome!r}: {name!r}}}).",
        )


def _about_outcomes(
    choice: str, outcome: str, total: float, takes_rewards: bool
) -> tuple[str, str]:
    """The finding and the advice. One line converts either meaning into the other."""
    reward, right = "the reward for the option chosen", "whether option 1 was right"
    held, wanted = (right, reward) if takes_rewards else (reward, right)
    model = "rescorla_wagner" if takes_rewards else "delta_rule or hgf_bandit"
    return (
        f"{outcome!r} holds {held}, while the model takes it as {wanted}",
        f"If it does, use a model for such outcomes, such as {model} (in a config, `models: "
        f"[{model.split()[0]}]`), or convert the column:\n    data[{outcome!r}] = np.where("
        f"data[{choice!r}] == 1, data[{outcome!r}], {total:g} - data[{outcome!r}])",
    )
