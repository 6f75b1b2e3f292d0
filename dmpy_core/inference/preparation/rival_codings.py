"""Slips that only the data can show, found by a quick fit under the other reading.

A model may give the probability of the wrong option, take rewards for "option 1 was right" or the
reverse, or take the choice for the outcome. Each such reading is the same graph on other columns.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dmpy_core.errors import ModelError
from dmpy_core.inference.preparation.quick_fit import ChoiceData, QuickFit
from dmpy_core.language.inputs import Trials, data_leaf
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.language.tracer.inspection import is_built_in

# The other reading must gain this much log-likelihood in all, per trial and in the median subject.
_TOTAL, _PER_TRIAL, _PER_SUBJECT = 20, 0.01, 1
# What it loses in some subjects must be at most this share of what it gains in others.
_LOSSES = 0.2
# The total where repeating or alternating choices would explain as much as the other reading.
_TOTAL_BESIDE_HABIT = 45


@dataclass(frozen=True)
class _Rival:
    """`rearranged` gives its columns from the data's. `control` gives data without the learning."""

    rearranged: Callable[[ChoiceData], ChoiceData]
    control: Callable[[ChoiceData], ChoiceData] | None
    finding: str
    advice: str
    # For another response, which may just be easier to predict.
    must_double: bool = False


def refuse_if_a_rival_fits_better(traced: TracedModel, trials: Trials) -> None:
    """Refuse a model of two options if another reading of it fits overwhelmingly better."""
    if not traced.likelihoods[0].predicts_probabilities or traced.responses[0].options != 2:
        return
    fit = QuickFit(traced, trials)
    choice = trials.numbers(traced.responses[0].name)
    is_number = traced.outcome not in (*traced.labels, traced.responses[0].name)
    has_outcome = is_number and data_leaf(traced.outcome) in fit.learns_from
    written = ChoiceData(choice, choice, trials.numbers(traced.outcome) if has_outcome else None)
    readings = list(_rivals(traced, trials, written, fit)) if fit.is_quick else []
    if not readings or np.isnan(choice).all():
        return
    rough, _ = fit.gains(written, is_thorough=False)
    found = []
    for reading in readings:
        other, count = fit.gains(reading.rearranged(written), is_thorough=False)
        if not _is_far_better(other, count, rough, share=0.5):
            continue
        if (lead := _confirmed_lead(fit, reading, written)) is not None:
            found.append(
                f"The data fit {traced.name} far better if {reading.finding}: by {lead.sum():.0f} "
                f"in log-likelihood, and in {(lead > 0).sum()} of the {len(lead)} subjects tried.\n"
                f"{reading.advice}\n"
            )
    if found:
        raise ModelError(
            f"{''.join(found)}If the model and the data are as you mean them, say so with "
            "model.replace(as_written=True), or `as_written: true` for the model in a config."
        )


def _confirmed_lead(fit: QuickFit, reading: _Rival, written: ChoiceData) -> np.ndarray | None:
    """Each subject's lead, if it comes from the task, and not from mimicking a bias or a habit."""
    own, _ = fit.gains(written)
    other, count = fit.gains(reading.rearranged(written))
    rival = np.fmax(2 * own, own) if reading.must_double else own
    beats_bias = _is_far_better(other, count, np.zeros_like(other), share=0.5)
    if not (beats_bias and _is_far_better(other, count, rival)):
        return None
    if reading.control is not None:
        control = reading.control(written)
        with np.errstate(invalid="ignore"):
            own_learning = own - fit.gains(control)[0]
            learning = other - fit.gains(reading.rearranged(control))[0]
        # Over a few subjects, a reading can mimic a habit better than its control by luck.
        is_like_habit = other.sum() < fit.gains_of_habit(reading.rearranged(written)).sum()
        for least in (own_learning, np.zeros_like(own)):
            is_lucky = is_like_habit and np.nansum(learning - least) < _TOTAL_BESIDE_HABIT
            if is_lucky or not _is_far_better(learning, count, least, share=0.5):
                return None
    return other[np.isfinite(own)] - own[np.isfinite(own)]


def _is_far_better(gains: np.ndarray, count: float, rival: np.ndarray, share: float = 1) -> bool:
    """Whether `gains` overwhelm `rival`, at a `share` of the usual margins."""
    is_compared = np.isfinite(rival)
    lead = gains[is_compared] - rival[is_compared]
    return bool(
        lead.sum() > share * max(_TOTAL, _PER_TRIAL * count)
        and np.median(lead) > share * _PER_SUBJECT
        and -lead[lead < 0].sum() < _LOSSES / share * lead[lead > 0].sum()
    )


def _shuffled(trials: Trials, columns: ChoiceData, by_choice: bool = True) -> ChoiceData:
    """With each subject's outcomes in random order; `by_choice` keeps each option's own."""
    assert columns.outcome is not None
    rows = np.flatnonzero(~np.isnan(columns.outcome) & ~np.isnan(columns.choice))
    groups = 2 * np.repeat(np.arange(len(trials.counts)), trials.counts)[rows]
    if by_choice:
        groups = groups + columns.choice[rows]
    mixed = np.argsort(groups + np.random.default_rng(0).random(len(rows)))
    outcome = columns.outcome.copy()
    outcome[rows[np.argsort(groups, kind="stable")]] = columns.outcome[rows[mixed]]
    return replace(columns, outcome=outcome)


def _backwards(trials: Trials, columns: ChoiceData) -> ChoiceData:
    """Each subject's last trial first. Habits and a task's blocks survive that; learning cannot."""
    assert columns.outcome is not None
    ends = np.repeat(2 * trials.starts + trials.counts - 1, trials.counts)
    rows = ends - np.arange(len(ends))
    return ChoiceData(columns.scored[rows], columns.choice[rows], columns.outcome[rows])


def _flipped(columns: ChoiceData) -> ChoiceData:
    return replace(columns, scored=1 - columns.scored)


def _reflected(total: float, columns: ChoiceData) -> ChoiceData:
    assert columns.outcome is not None
    return replace(columns, outcome=total - columns.outcome)


def _converted(total: float, columns: ChoiceData) -> ChoiceData:
    """Rewards as "option 1 was right", or the reverse: `total` is the best plus the worst."""
    assert columns.outcome is not None
    is_chosen = [columns.choice == 1, columns.choice == 0]
    outcome = np.select(is_chosen, [columns.outcome, total - columns.outcome], np.nan)
    return replace(columns, outcome=outcome)


def _exchanged(columns: ChoiceData, in_data: bool) -> ChoiceData:
    assert columns.outcome is not None
    return ChoiceData(
        columns.outcome if in_data else columns.scored, columns.outcome, columns.choice
    )


def _rivals(
    traced: TracedModel, trials: Trials, written: ChoiceData, fit: QuickFit
) -> Iterator[_Rival]:
    name, outcome = traced.responses[0].name, written.outcome
    reads_choice = traced.responses[0].value in fit.learns_from
    is_ours = all(is_built_in(call.function) for call, _ in traced.calls.values())
    shuffled = partial(_shuffled, trials)
    # Built-in bandits treat the options alike. A model of habit alone may just meet alternators.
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
    # With two of each, the exchange hardly shows in the fit, so the graph must suggest it too.
    learns_choice = traced.responses[0].value in fit.computes_with
    if learns_choice and data_leaf(traced.outcome) not in fit.computes_with and not is_ours:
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
