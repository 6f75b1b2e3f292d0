"""Refuses arguments that could stand for two things, by what the functions do with them."""

import inspect
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from dmpy_core.errors import ModelError, listing
from dmpy_core.graph.nodes import leaves
from dmpy_core.language.inputs import Trials, data_leaf
from dmpy_core.language.model import Model
from dmpy_core.language.tracer.calls import Call, Graphs, argument_nodes
from dmpy_core.language.tracer.inspection import function_name, is_built_in, reads_argument
from dmpy_core.language.validation.probes import Probes

# Such a name says that the trial number is meant, whatever is done with it.
_COUNTS_TRIALS = re.compile(r"trial|time|step|^_*(t|tr|i|n|idx|index|number)(_|$)", re.IGNORECASE)


def check_arguments(
    model: Model, probes: Probes, by_position: str | None, learned_names: Mapping[str, str]
) -> None:
    """Raise a ModelError for an argument that would be given something other than is meant.

    `by_position` and `learned_names` are those of the `TrialTracer`.
    """
    calls = probes.traced.calls
    if "learning" not in calls:
        return
    learning = calls["learning"][0]
    _check_second(model, learning, probes)
    _check_first(model, learning, probes)
    if "observation" in calls and probes.states:
        observation = calls["observation"][0]
        if by_position is None:
            _check_named_state(model, observation, learning, probes)
            _check_column_for_state(model, observation, probes, learned_names)
        else:
            _check_unnamed_state(observation, learning, probes, by_position)


def _binding(argument: str, name: str) -> str:
    return f"bind={{{argument!r}: {name!r}}} (in a config, `bind: {{{argument}: {name}}}`)"


def refuse_overridden_default(
    model: Model, function: Callable[..., Any], argument: str, trials: Trials
) -> None:
    """Raise if an argument has a default, and a column of its name would silently replace it."""
    default = inspect.signature(function).parameters[argument].default
    is_settled = argument in model.bound(function) or argument in (
        *model.response_columns,
        model.outcome,
    )
    if default is inspect.Parameter.empty or default is None or is_settled:
        return
    column = trials.column(argument)
    is_same = np.ndim(default) == 0 and (column.notna() & (column == default)).all()
    if is_same or not reads_argument(function, argument):
        return
    keep = f"functools.partial({function_name(function)}, {argument}={default!r})"
    raise ModelError(
        f"{function_name(function)} has the default {argument}={default!r}, and the data have a "
        f"column {column.name!r} with other values. To read the column, remove the default or "
        f"give {_binding(argument, str(column.name))}. To keep the default, rename the argument "
        f"or give the model {keep}."
    )


def _check_first(model: Model, call: Call, probes: Probes) -> None:
    """Refuse a first argument that is named after a column other than the outcome."""
    trials, (first, second, *others) = probes.trials, call.arguments
    if first in model.bound(call.function) or not reads_argument(call.function, first):
        return
    name = function_name(call.function)
    for other in others:
        is_outcome = argument_nodes(call.arguments[other]) == argument_nodes(call.arguments[first])
        if is_outcome and reads_argument(call.function, other):
            raise ModelError(
                f"{name} would get the outcome twice: as {first!r}, since it comes first, and as "
                f"{other!r}. Write ({other}, {second}, ...), and take anything else after those "
                f"under its column's name. If both are the outcome, give "
                f"{_binding(first, 'outcome')}."
            )
    if is_built_in(call.function) or not trials.has(first):
        return
    column, outcome = trials.column(first), trials.column(model.outcome)
    if trials.labels(first) is None and trials.labels(model.outcome) is None:
        differs = np.abs(trials.numbers(first) - trials.numbers(model.outcome)) > 0
    else:
        differs = (column.astype(str) != outcome.astype(str)) & column.notna() & outcome.notna()
    if differs.any():
        raise ModelError(
            f"The first argument of {name} gets the column {outcome.name!r}, but it is named "
            f"{first!r}, and the data's {column.name!r} holds other values. To learn from "
            f"{column.name!r}, give {_binding(first, str(column.name))}. To learn from "
            f"{outcome.name!r}, give {_binding(first, 'outcome')}."
        )


def _check_second(model: Model, call: Call, probes: Probes) -> None:
    """Refuse a second argument, which always gets the trial number, that is used as data."""
    first, second, *others = call.arguments
    is_settled = second in ("t", "trial") or second in model.bound(call.function)
    if is_settled or not reads_argument(call.function, second):
        return
    trials, is_column = probes.trials, probes.trials.has(second)
    if is_column and not _is_counter(trials, second):
        found = f"the data have a column {trials.column(second).name!r}"
    elif _COUNTS_TRIALS.search(second) or not (found := _use_of_trial_number(call, probes)):
        return
    fixed = f"({listing([first, 't', second, *others], 50)})"
    if not is_column:
        fixed = "(outcome, t, choice, ...), with every other column after those, under its name"
    raise ModelError(
        f"{function_name(call.function)} starts with ({first}, {second}, ...), so {first!r} gets "
        f"the outcome and {second!r} the trial number, but {found}. Write {fixed}. If {second!r} "
        f"is the trial number, give {_binding(second, 't')}."
    )


def _is_counter(trials: Trials, name: str) -> bool:
    if trials.labels(name) is not None:
        return False
    values = trials.numbers(name)
    steps = np.delete(np.diff(values), trials.starts[1:] - 1)
    steps = steps[~np.isnan(steps)]
    return not steps.size or bool(np.mean(steps == 1) > 0.5)


def _use_of_trial_number(call: Call, probes: Probes) -> str:
    """How the function treats it as a choice or a reward; empty if it does not."""
    (trial,) = argument_nodes(list(call.arguments.values())[1])
    updates = np.array([n for each in call.results[: call.leading] for n in each.flat])
    if trial not in leaves([*updates, *call.faults.values()]):
        return ""
    if call.faults:
        faults = np.array(list(call.faults.values()))
        longest = probes.trials.values(trial.key, {}).max()
        first, last = (probes.values(faults, {trial: t}).any(axis=0) for t in (0.0, longest))
        if last.all() and not first.all():
            return "the function fails on later trials, as it would if that picked an option"
    if not updates.size:
        return ""
    early, *late = (probes.values(updates, {trial: t}) for t in (0.0, 1.0, 2.0, 3.0, 1e2, 1e4, 1e6))
    is_flat = all(np.array_equal(late[1], each, equal_nan=True) for each in late[2:])
    if is_flat and not all(np.array_equal(early, each, equal_nan=True) for each in late[:2]):
        return "the function tells only 0 and 1 from the rest, as for a choice or a reward"
    with np.errstate(invalid="ignore"):
        grows = np.abs(late[-1] - early) > 3 * np.abs(late[-2] - early) + 1e-9
    # A state that notes when something happened grows too, but as a copy.
    if (grows & (np.abs(late[-1] - 1e6) > 2)).any():
        return "the states grow with it without limit, as if they learned from it"
    return ""


def _state_in(call: Call, argument: str, probes: Probes) -> str | None:
    given = call.arguments[argument]
    return next((name for name, state in probes.states.items() if state is given), None)


def _check_unnamed_state(call: Call, learning: Call, probes: Probes, argument: str) -> None:
    """Refuse an unknown first argument, which gets the first state, if that is in doubt."""
    (first, given), *others = probes.states.items()
    name = function_name(call.function)
    twice = [a for a in call.arguments if a != argument and _state_in(call, a, probes) == first]
    if twice and reads_argument(call.function, argument):
        known = listing([*probes.states, *probes.traced.parameters, *probes.traced.fixed], 30)
        raise ModelError(
            f"{name} takes {argument!r}, which is no column, state or parameter ({known}). It "
            f"would get the first state, {first!r}, which is also passed as {twice[0]!r}. Correct "
            "its spelling, declare it in `parameters`, or add the column."
        )
    taken = {_state_in(call, each, probes) for each in call.arguments}
    spare = {n.lower(): n for n, _ in others if n not in taken}
    close = get_close_matches(argument.lower(), [first.lower(), *spare], n=1)
    rivals = [spare[each] for each in close if each in spare]
    for (state, nodes), following in zip(others, learning.results[1:], strict=False):
        if state not in taken and nodes.shape == given.shape and _is_wasted(following, probes):
            rivals.append(state)
    if rivals:
        raise _which_state(call, argument, first, rivals[0], "the first state")


def _is_wasted(following: Graphs, probes: Probes) -> bool:
    """Whether a state holds a parameter's only effect, or the outcome's, and is never used."""
    holds_outcome = probes.outcome in probes.reaches(following.flat) - probes.fitted
    return holds_outcome or bool(probes.idle_parameters(following))


def _check_named_state(model: Model, call: Call, learning: Call, probes: Probes) -> None:
    """Refuse a first argument named after one state where DMpy would pass another, by position."""
    argument, states = next(iter(call.arguments), None), list(probes.states)
    if argument is None or argument in model.bound(call.function):
        return
    named = _state_in(call, argument, probes)
    if named is None or states[0] in {_state_in(call, each, probes) for each in call.arguments}:
        return
    own, first = learning.results[states.index(named)], learning.results[0]
    if own.ndim or first.ndim or not probes.traced.responses[0].options:
        return
    is_dmpys = is_built_in(call.function) and argument == "v"
    # A belief about the options follows the outcome, the choice or another belief.
    is_belief = probes.outcome_effect(own) != 0 or probes.continues(own, states[0])
    is_belief |= probes.traced.responses[0].value in leaves(own.flat)
    could_be_first = probes.outcome_effect(first) > 0
    if (could_be_first and not is_belief) or (is_dmpys and (could_be_first or not is_belief)):
        raise _which_state(call, argument, named, states[0], "the state of that name")


def _which_state(call: Call, argument: str, given: str, other: str, why: str) -> ModelError:
    key = f"observation.{argument}"
    return ModelError(
        f"The first argument of {function_name(call.function)}, {argument!r}, would get {why}, "
        f"{given!r}, and the function would never see {other!r}. If {other!r} is meant, give "
        f"{_binding(key, other)}. If {given!r} is, give {_binding(key, given)}."
    )


def _check_column_for_state(
    model: Model, call: Call, probes: Probes, learned_names: Mapping[str, str]
) -> None:
    """Refuse a column, such as `value`, that would take the place of a state with another name."""
    taken = {_state_in(call, each, probes) for each in call.arguments}
    remembers = any(each.op == "carry" for each in probes.fitted)
    for position, (argument, given) in enumerate(call.arguments.items()):
        if argument in model.bound(call.function) or argument in model.response_columns:
            continue
        state = learned_names.get(argument)
        if state is None and position == 0 and not remembers:
            state = next(iter(probes.states))
        if state and state not in taken and argument_nodes(given) == [data_leaf(argument)]:
            column = str(probes.trials.column(argument).name)
            raise ModelError(
                f"{function_name(call.function)} takes {argument!r}, which could be the state "
                f"{state!r} or the data's column {column!r}. For the state, give "
                f"{_binding(argument, state)}. For the column, give {_binding(argument, column)}."
            )
