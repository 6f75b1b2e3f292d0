"""Finds mix-ups that only the data can show, by a quick fit under a rival coding of them.

A model may give the probability of the wrong option, take rewards for "option 1 was right" or the
reverse, or take the choice for the outcome. Each rival is the same graph on rearranged columns.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dmpy_core.engine.kernel import Kernel
from dmpy_core.engine.program import point_leaves
from dmpy_core.errors import ModelError
from dmpy_core.graph.functions import add_up
from dmpy_core.graph.nodes import compute, leaf, leaves, ordered, where
from dmpy_core.inference.optimize.bfgs import Objective, climb
from dmpy_core.inference.preparation.subsample import sample_of_subjects
from dmpy_core.inference.statistics.normals import stratified
from dmpy_core.language.inputs import Trials, data_leaf
from dmpy_core.language.parameters import Distribution
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.language.tracer.inspection import is_built_in

# The response as it is scored, apart from the choice that the model learns from.
_SCORED = leaf("column", ("scored_choice",))
_MOST_SUBJECTS, _MOST_ROWS = 32, 20_000
_DRAWS, _STARTS = 64, 8
# The rival must gain this much log-likelihood in all, per trial and in the median subject.
_TOTAL, _PER_TRIAL, _PER_SUBJECT = 20, 0.01, 1
# What it loses in some subjects must be at most this share of what it gains in others.
_LOSSES = 0.2
# The total where repeating or alternating choices would explain as much as the rival.
_TOTAL_BESIDE_HABIT = 45


class ChoiceData(NamedTuple):
    """The choices that are scored, and the choices and outcomes from which the model learns.

    Each has a value for each row of `QuickFit.trials`.
    """

    scored: np.ndarray
    choice: np.ndarray
    outcome: np.ndarray  # all NaN if the model learns from none


class QuickFit:
    """Maximises the likelihood for each subject of `trials`, a sample of the study."""

    def __init__(self, traced: TracedModel, trials: Trials) -> None:
        self._response = traced.responses[0]
        term = self._response.family.log_density([_SCORED])
        self._traced = replace(
            traced, log_lik=where(self._response.family.is_scored, term, 0), faults={}
        )
        self.trials = sample_of_subjects(trials, _MOST_ROWS, most=_MOST_SUBJECTS)
        self._priors = [each.individual for each in traced.parameters.values()]
        levels = 0.02 + 0.96 * stratified(len(self._priors), _DRAWS, np.random.default_rng(0))
        draws = [prior.quantile(row) for prior, row in zip(self._priors, levels, strict=True)]
        self._draws = np.reshape(draws, (len(draws), _DRAWS))
        self._free = point_leaves(len(draws))
        nodes = self._traced.likelihood_nodes
        self._values = {
            each: self.trials.values(each.key, traced.labels)
            for each in nodes
            if each.op == "column" and each is not _SCORED
        }

    def _kernel(self, columns: ChoiceData) -> Kernel:
        given = {_SCORED: columns.scored, self._response.value: columns.choice}
        if not np.isnan(columns.outcome).all():
            given[data_leaf(self._traced.outcome)] = columns.outcome
        natural = [p.bounds.natural(x) for p, x in zip(self._priors, self._free, strict=True)]
        return Kernel(self._traced, self.trials, natural, extra=self._values | given)

    def gains(self, columns: ChoiceData, is_thorough: bool = True) -> tuple[np.ndarray, float]:
        """Each subject's best log-likelihood less that of a shared bias, and the trials scored.

        The best is that of some draws from the prior. A thorough search also climbs from them.
        """
        kernel, subjects = self._kernel(columns), np.arange(len(self.trials.counts))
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
        counts = self._counts(columns, True)
        return best - _log_lik_of_bias(counts), counts.sum()

    def gains_of_habit(self, columns: ChoiceData) -> np.ndarray:
        """Each subject's gain, as in `gains`, for a model that knows only the response before."""
        follows_1 = np.roll(columns.scored, 1) == 1
        parts = [self._counts(columns, rows) for rows in (follows_1, ~follows_1)]
        return sum(map(_log_lik_of_shares, parts)) - _log_lik_of_bias(parts[0] + parts[1])

    def _counts(self, columns: ChoiceData, among: np.ndarray | bool) -> np.ndarray:
        """How often each option is scored, as (options, subjects)."""
        kernel, scored = self._kernel(columns), self._response.family.is_scored
        # A lag that may be missing counts as present; it is so on all but a few trials.
        inputs = {x: kernel.column(x) if x.op == "column" else 0.0 for x in leaves([scored])}
        rows = among & (compute([scored], inputs)[0] > 0)
        is_option = [rows & (columns.scored == option) for option in (0, 1)]
        return np.add.reduceat(is_option, self.trials.starts, axis=1, dtype=float)


def _log_lik_of_shares(counts: np.ndarray) -> np.ndarray:
    return (counts * np.log(np.maximum(counts, 1) / np.maximum(counts.sum(axis=0), 1))).sum(axis=0)


def _log_lik_of_bias(counts: np.ndarray) -> np.ndarray:
    totals = np.maximum(counts.sum(axis=1), 1)
    return np.log(totals / totals.sum()) @ counts


@dataclass(frozen=True)
class _Rival:
    """`rearranged` recodes the data. `control` removes from them whatever could be learned."""

    rearranged: Callable[[ChoiceData], ChoiceData]
    control: Callable[[ChoiceData], ChoiceData] | None
    finding: str
    advice: str
    # Whether it must double the gain, as when it scores another column, which may just be easier.
    must_double: bool = False


def refuse_if_a_rival_fits_better(traced: TracedModel, trials: Trials) -> None:
    """Raise a ModelError if a model of two options fits overwhelmingly better on recoded data."""
    response = traced.responses[0]
    if not response.family.predicts_probabilities or response.options != 2:
        return
    fit = QuickFit(traced, trials)
    choice = fit.trials.numbers(response.name)
    if np.isnan(choice).all():
        return
    has_outcome = traced.outcome in traced.learns_from - {*traced.labels, response.name}
    outcome = fit.trials.numbers(traced.outcome) if has_outcome else np.full_like(choice, np.nan)
    written, found = ChoiceData(choice, choice, outcome), []
    rivals = list(_rivals(traced, fit.trials, written))
    if not rivals:
        return
    rough, _ = fit.gains(written, is_thorough=False)
    for rival in rivals:
        other, count = fit.gains(rival.rearranged(written), is_thorough=False)
        if not _is_far_better(other, count, rough, share=0.5):
            continue
        if (lead := _confirmed_lead(fit, rival, written)) is not None:
            found.append(
                f"The data fit {traced.name} far better if {rival.finding}: by {lead.sum():.0f} "
                f"in log-likelihood, and in {(lead > 0).sum()} of the {len(lead)} subjects tried.\n"
                f"{rival.advice}\n"
            )
    if found:
        raise ModelError(
            f"{''.join(found)}If the model and the data are as you mean them, say so with "
            "model.replace(as_written=True), or `as_written: true` for the model in a config."
        )


def _confirmed_lead(fit: QuickFit, rival: _Rival, written: ChoiceData) -> np.ndarray | None:
    """Each subject's gain under the rival, or None if it only mimics a bias or a habit."""
    own, _ = fit.gains(written)
    other, count = fit.gains(rival.rearranged(written))
    baseline = np.fmax(2 * own, own) if rival.must_double else own
    beats_bias = _is_far_better(other, count, np.zeros_like(other), share=0.5)
    if not (beats_bias and _is_far_better(other, count, baseline)):
        return None
    if rival.control is not None:
        control = rival.control(written)
        with np.errstate(invalid="ignore"):
            own_learning = own - fit.gains(control)[0]
            learning = other - fit.gains(rival.rearranged(control))[0]
        # Over a few subjects, a rival can mimic a habit better than its control by luck.
        is_like_habit = other.sum() < fit.gains_of_habit(rival.rearranged(written)).sum()
        for least in (own_learning, np.zeros_like(own)):
            is_lucky = is_like_habit and np.nansum(learning - least) < _TOTAL_BESIDE_HABIT
            if is_lucky or not _is_far_better(learning, count, least, share=0.5):
                return None
    return other[np.isfinite(own)] - own[np.isfinite(own)]


def _is_far_better(gains: np.ndarray, count: float, baseline: np.ndarray, share: float = 1) -> bool:
    """Whether subjects' `gains` on `count` trials beat `baseline` by a `share` of the margins."""
    is_compared = np.isfinite(baseline)
    lead = gains[is_compared] - baseline[is_compared]
    return bool(
        lead.sum() > share * max(_TOTAL, _PER_TRIAL * count)
        and np.median(lead) > share * _PER_SUBJECT
        and -lead[lead < 0].sum() < _LOSSES / share * lead[lead > 0].sum()
    )


def _shuffled(trials: Trials, columns: ChoiceData, by_choice: bool = True) -> ChoiceData:
    """With each subject's outcomes in random order; `by_choice` keeps each option's own."""
    rows = np.flatnonzero(~np.isnan(columns.outcome) & ~np.isnan(columns.choice))
    groups = 2 * np.repeat(np.arange(len(trials.counts)), trials.counts)[rows]
    if by_choice:
        groups = groups + columns.choice[rows]
    mixed = np.argsort(groups + np.random.default_rng(0).random(len(rows)))
    outcome = columns.outcome.copy()
    outcome[rows[np.argsort(groups, kind="stable")]] = columns.outcome[rows[mixed]]
    return columns._replace(outcome=outcome)


def _backwards(trials: Trials, columns: ChoiceData) -> ChoiceData:
    """Each subject's last trial first. Habits and a task's blocks survive that; learning cannot."""
    ends = np.repeat(2 * trials.starts + trials.counts - 1, trials.counts)
    rows = ends - np.arange(len(ends))
    return ChoiceData(columns.scored[rows], columns.choice[rows], columns.outcome[rows])


def _flipped(columns: ChoiceData) -> ChoiceData:
    return columns._replace(scored=1 - columns.scored)


def _reflected(total: float, columns: ChoiceData) -> ChoiceData:
    return columns._replace(outcome=total - columns.outcome)


def _converted(total: float, columns: ChoiceData) -> ChoiceData:
    """Rewards as "option 1 was right", or the reverse: `total` is the best plus the worst."""
    is_chosen = [columns.choice == 1, columns.choice == 0]
    outcome = np.select(is_chosen, [columns.outcome, total - columns.outcome], np.nan)
    return columns._replace(outcome=outcome)


def _exchanged(columns: ChoiceData, in_data: bool) -> ChoiceData:
    scored = columns.outcome if in_data else columns.scored
    return ChoiceData(scored, choice=columns.outcome, outcome=columns.choice)


def _rivals(traced: TracedModel, trials: Trials, written: ChoiceData) -> Iterator[_Rival]:
    name = traced.responses[0].name
    outcome = None if np.isnan(written.outcome).all() else written.outcome
    reads_choice = name in traced.learns_from
    is_ours = all(is_built_in(call.function) for call, _ in traced.calls.values())
    shuffled = partial(_shuffled, trials)
    # Flipping is not tried on built-in bandits, which treat the options alike, nor on a model of
    # habit alone, whose subjects may simply alternate.
    if not (reads_choice and (is_ours or outcome is None)):
        yield _Rival(
            _flipped,
            None if outcome is None else partial(shuffled, by_choice=not reads_choice),
            "its prediction is taken for the other option's",
            "A single number must be the probability of option 1, and a list must start with "
            "option 0. If the function gives p for option 0, return [p, 1 - p]. If the data number "
            f"the options the other way, add `recode: {{{name}: {{0: 1, 1: 0}}}}` under `data`, or "
            f"data[{name!r}] = 1 - data[{name!r}]."
            + ("" if outcome is None else " If a high outcome is a bad one, recode the outcome."),
        )
    if outcome is None:
        return
    levels = np.unique(outcome[~np.isnan(outcome) & ~np.isnan(written.choice)])
    if reads_choice and is_ours and len(levels) > 1:
        yield _Rival(
            partial(_reflected, levels[0] + levels[-1]),
            partial(shuffled, by_choice=False),
            f"a low {traced.outcome!r} is the good one",
            "The model takes it as a reward. If it is a loss or a shock, or 1 is a win and 2 a "
            f"loss, `recode` it under `data`, or write data[{traced.outcome!r}] = "
            f"-data[{traced.outcome!r}].",
        )
    if len(levels) == 2 or (len(levels) > 2 and not reads_choice):
        total = levels[0] + levels[-1]
        texts = _about_outcomes(name, traced.outcome, total, reads_choice)
        yield _Rival(partial(_converted, total), shuffled, *texts)
    if not reads_choice or levels.tolist() != [0, 1]:
        return
    both = f"{traced.outcome!r} and {name!r}"
    # With two choices and two outcomes an exchange hardly shows in the fit. So the graph must
    # suggest it too, by doing arithmetic with the choice and only indexing with the outcome.
    updates = ordered(traced.updates([traced.log_lik]))
    operands = {
        arg
        for each in updates
        if not (each.is_truth or each.op in ("trunc", "position"))
        for arg in each.args
    }
    if data_leaf(name) in operands and data_leaf(traced.outcome) not in operands and not is_ours:
        yield _Rival(
            partial(_exchanged, in_data=False),
            None,
            f"its learning function is given {both} in each other's place",
            "The function's first argument is the outcome, and the option chosen comes later, "
            f"under the name {name!r}: (outcome, t, {name}, ...). Check what it does with each.",
        )
    yield _Rival(
        partial(_exchanged, in_data=True),
        partial(_backwards, trials),
        f"the columns {both} are exchanged",
        "If they are mixed up, correct `columns` under `data`, or write data.rename(columns="
        f"{{{name!r}: {traced.outcome!r}, {traced.outcome!r}: {name!r}}}).",
        must_double=True,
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
