"""Refuses returned values that would be taken for something else, by what they do."""

import re
from itertools import permutations

import numpy as np

from dmpy_core.errors import ModelError, listing
from dmpy_core.graph.nodes import leaves
from dmpy_core.language.tracer.calls import Call
from dmpy_core.language.tracer.inspection import function_name, return_statements
from dmpy_core.language.validation.probes import COUNT, Probes

_NEW = "(new|next|updated|post|posterior)"


def check_returns(probes: Probes) -> None:
    """Raise a ModelError for returned values that seem to be in the wrong order or form."""
    calls = probes.traced.calls
    if "observation" in calls:
        _check_tuple_of_probabilities(calls["observation"][0], probes)
        _check_prediction_first(calls["observation"][0], probes)
    if "learning" in calls:
        _check_state_order(calls["learning"][0], probes)


def _is_probability(values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    return bool(values.size and values.min() > -0.01 and values.max() < 1.01)


def _check_tuple_of_probabilities(call: Call, probes: Probes) -> None:
    """Refuse `return p0, p1`: it reads as P(option 1) and an output, which swaps the options."""
    lasts = [items[-1] for items in return_statements(call.function) if len(items) > call.leading]
    lists_outputs = any(isinstance(item, list) for item in lasts)
    if lists_outputs or len(call.results) == call.leading:
        return
    # Amounts in the data can saturate a prediction, so half of the trials have small ones.
    rng, is_real = np.random.default_rng(0), np.arange(COUNT) < COUNT // 2
    small = {
        each: np.where(is_real, probes.values(np.array(each))[0], rng.uniform(0.1, 0.9, COUNT))
        for each in leaves([n for result in call.results for n in result.flat], "column")
    }
    for first, likelihood in enumerate(probes.traced.likelihoods):
        if likelihood.predicts_vector or not likelihood.predicts_probabilities:
            continue
        own = total = probes.values(call.results[first], small)[0]
        spare = len(call.results) - call.leading
        for count, result in enumerate(call.results[first + 1 : first + 1 + spare], start=2):
            if result.ndim:
                break
            total = total + probes.values(result, small)[0]
            is_known = np.isfinite(total)
            if not (is_known.any() and _is_probability(own)):
                break
            is_one = np.abs(total[is_known] - 1).max() < 0.05
            if is_one and total[is_known].std() < 0.1 * own[is_known].std():
                options = listing(f"p{option}" for option in range(count))
                raise ModelError(
                    f"{function_name(call.function)} returns {count} values that sum to 1, and "
                    "the first would be taken as the probability of option 1. For one probability "
                    f"per option, return a list: [{options}]. If the first is the probability of "
                    "option 1 and the rest are outputs, return p, [other]."
                )


def _check_prediction_first(call: Call, probes: Probes) -> None:
    """Refuse `return value, p`, in which the parameters of `p` have no effect on the fit."""
    if call.leading != 1 or not probes.traced.likelihoods[0].predicts_probabilities:
        return
    for position, result in list(enumerate(call.results))[1:]:
        idle = probes.idle_parameters(result)
        if idle and _is_probability(probes.values(result)):
            first, other = call.names[0] or "its first value", call.names[position] or "p"
            raise ModelError(
                f"{function_name(call.function)} returns {first} first, so that is the prediction, "
                f"and {listing(idle)} would have no effect on the fit. If the prediction is value "
                f"{position + 1}, write: return {other}, {call.names[0] or '...'}. If not, fix "
                f"{listing(idle)} at a number in `parameters`."
            )


def _is_named_as_next(name: str | None, state: str) -> bool:
    own = re.escape(state)
    return bool(name and re.fullmatch(f"{_NEW}_?{own}|{own}_?{_NEW}", name, re.IGNORECASE))


def _check_state_order(call: Call, probes: Probes) -> None:
    """Refuse `return pe, new_v`: states re-enter by position, so `pe` would be carried on."""
    states, results, names = list(probes.states), call.results, call.names
    arguments = [
        next(name for name, given in call.arguments.items() if given is state)
        for state in probes.states.values()
    ]

    def is_named(result: int, state: int) -> bool:
        return _is_named_as_next(names[result], arguments[state])

    def continues(result: int, state: int) -> bool:
        return probes.continues(results[result], states[state])

    def is_misplaced(own: int, other: int) -> bool:
        """Whether the result at `other` is the next value of the state at `own`."""
        is_output = other >= len(states)
        if not is_output and is_named(other, own) and not is_named(other, other):
            return is_named(own, other) or not continues(own, own)
        if list(results[own].flat) == list(probes.states[states[own]].flat):
            is_next = is_named(other, own) or probes.outcome_effect(results[other]) > 0
            return is_output and is_next and continues(other, own)
        if names[own] == arguments[own] or not continues(other, own):
            return False
        is_update = probes.outcome_effect(results[other]) > 0
        # A rate above 1, or a hazard above a half, turns a true update round.
        levels = (None, -2, 2)
        if any(probes.continues(results[own], states[own], level) for level in levels):
            # v - o rises with v too.
            return is_output and is_update and probes.outcome_effect(results[own]) < 0
        if is_output:
            return is_update or is_named(other, own)
        return not continues(other, other) and (is_update or continues(own, other))

    for own, other in permutations(range(len(results)), 2):
        if own >= len(states) or results[own].shape != results[other].shape or is_named(own, own):
            continue
        if is_misplaced(own, other):
            shown = [name or f"<value {i + 1}>" for i, name in enumerate(names)]
            taken, meant = shown[own], shown[other]
            shown[own], shown[other] = meant, taken
            raise ModelError(
                f"{function_name(call.function)} returns {taken} in position {own + 1}, so that "
                f"becomes the state {arguments[own]!r}, though {meant} behaves as its next value. "
                f"States come first, in the order of the arguments ({listing(arguments)}). "
                f"Write: return {', '.join(shown)}\nIf {taken} is meant to be the state, return "
                f"it under the name new_{arguments[own]}."
            )
