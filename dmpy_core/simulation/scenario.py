"""Joins a model, a design and a task, and works out which columns are simulated."""

import inspect
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.errors import ConfigError, DataError, ModelError, listing
from dmpy_core.graph.nodes import leaves
from dmpy_core.language.checked_graph import trace_likelihood
from dmpy_core.language.inputs import Trials, names_read
from dmpy_core.language.model import Model
from dmpy_core.language.options import count_outcome_columns
from dmpy_core.language.outcomes import given_outcomes
from dmpy_core.language.responses import TracedResponse
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.language.tracer.calls import result_names
from dmpy_core.simulation.task_graphs import OutcomeColumns, Recorded, Task, run_columns

type AnyTask = Task | Callable[..., Any] | None

# A name such as outcome_1 is one option's own column, which no choice changes.
_OPTIONS_OWN = re.compile(r"_\d+$")
# Rare feedback, such as a large loss, changes as seldom as a condition, so its name must tell.
_FEEDBACK = re.compile(r"(?i)(^|[\W_])(outcome|reward|feedback|gain|loss|forgone|state)")
_SHORTEST_STRETCH = 8  # trials, on average, for which a condition holds


@dataclass(frozen=True)
class Scenario:
    """All that a simulation needs but parameter values and a seed."""

    traced: TracedModel
    trials: Trials  # the design, with the task's schedule
    task: AnyTask
    wanted: frozenset[str]  # the columns that the model reads or the design holds
    recorded: frozenset[str]  # the responses that a real subject gave
    # Columns that the model reads and that only the task can supply.
    awaited: frozenset[str]


def _with_columns(trials: Trials, columns: Mapping[str, Any]) -> Trials:
    """`trials` with more columns, each a constant or in grouped order."""
    if not columns:
        return trials
    added = {name: trials.ungrouped(x) if np.ndim(x) else x for name, x in columns.items()}
    frame = pd.DataFrame(dict(trials.frame.items()) | added, trials.frame.index, copy=False)
    return replace(trials, frame=frame)


def make_scenario(
    model: Model | TracedModel, trials: Trials, task: AnyTask, seed: int, keep: Collection[str]
) -> Scenario:
    """Trace the model for this design and task, and refuse them if they do not go together.

    `seed` is for the task's schedule. `keep` names columns whose recorded values may be reused.
    """
    if not isinstance(model, Model | TracedModel):
        raise ModelError(f"Expected a dm.Model, found {model!r}. Wrap functions in dm.Model(...).")
    keep = [keep] if isinstance(keep, str) else keep
    task = _chosen_task(model, trials, task)
    if isinstance(task, Task):
        trials = _with_columns(trials, task.schedule(trials, seed))
        if isinstance(model, Model) and model.takes_outcomes and not isinstance(task, Recorded):
            model = given_outcomes(model, task.possible_outcomes(trials))
    traced = _traced(model, trials, task)
    if isinstance(task, Task) and task.gives_reward and _learns_without_responses(traced):
        raise ModelError(
            f"This task's outcome is the reward for the option chosen, but {traced.name} learns "
            "from the outcome without knowing the choice, as if it meant 'option 1 was right'. Use "
            "a model that reads the choice, such as dm.models.delta_rule_counterfactual, or put "
            "which option is right in the design's `outcome` and give no task."
        )
    recorded = frozenset(r.name for r in traced.responses if _is_recorded(r, trials))
    read = set(traced.data_columns) - set(traced.response_columns)
    awaited = {name for name in read if not trials.has(name)}
    if traced.outcome in read - awaited and trials.column(traced.outcome).isna().all():
        awaited.add(traced.outcome)
    if not isinstance(task, Recorded):
        awaited |= _belonging_to_choices(traced, trials, bool(recorded)) - set(keep)
    if task is None and awaited:
        raise not_supplied(traced, trials, awaited, task)
    wanted = frozenset([*read, *trials.names])
    return Scenario(traced, trials, task, wanted, recorded, frozenset(awaited))


def not_supplied(
    traced: TracedModel, trials: Trials, names: Collection[str], task: AnyTask
) -> DataError:
    """The error for columns `names`, which the model reads and nothing gives."""
    name = traced.outcome if traced.outcome in names else min(names)
    if task is None and name == traced.outcome and _learns_from_responses(traced):
        return DataError(
            f"The model {traced.name} learns from its own choices, and recorded outcomes do not "
            "belong to simulated choices. Give a `task` (see dm.tasks), or columns outcome_0, "
            "outcome_1, ... with what each option would give. If the outcomes did not depend on "
            "the responses, give task=dm.tasks.recorded."
        )
    if not trials.has(name) or trials.column(name).isna().all():
        return DataError(
            f"The model {traced.name} reads {name!r}, which is empty or not in the design "
            f"({listing(trials.names, 30)}) and which no task gives. Add the column, or give a "
            "`task` that returns it."
        )
    return DataError(
        f"The model {traced.name} reads {name!r} after a response, and no task gives it. The "
        "recorded values may have followed from the real subject's responses. Give a `task` that "
        f"returns {name!r}, or if it does not depend on them, give keep=[{name!r}]."
    )


def _chosen_task(model: Model | TracedModel, trials: Trials, task: AnyTask) -> AnyTask:
    if isinstance(task, type):
        raise ConfigError(f"task is the class {task.__name__}. Make one: {task.__name__}(...).")
    if task is not None:
        if not callable(task):
            raise ConfigError(
                f"task is {task!r}. Give one of dm.tasks, such as dm.tasks.reversal_bandit(), or "
                "a function task(row, responses, rng)."
            )
        return task
    if isinstance(model, Model):
        roles = [role for each in model.responses.values() for role in each.family().roles]
    else:
        roles = [response.role for response in model.responses]
    if "choice" not in roles:
        return None
    if trials.has("outcome_1") and not trials.has("outcome_0") and trials.has("outcome_2"):
        raise DataError("The design has outcome_1 but no outcome_0. Number the options from 0.")
    options = count_outcome_columns(trials)
    return OutcomeColumns(options) if options > 1 else None


def _traced(model: Model | TracedModel, trials: Trials, task: AnyTask) -> TracedModel:
    """The model, traced with stand-in values in the columns that are yet to be simulated."""
    if isinstance(model, TracedModel):
        absent = [name for name in model.response_columns if not trials.has(name)]
        return trace_likelihood(model, _with_columns(trials, dict.fromkeys(absent, np.nan)))
    first = model.response_columns[0]
    if model.counts_options:
        if not isinstance(task, Recorded) and hasattr(task, "options"):
            model = model.replace(options=task.options)  # type: ignore[union-attr]
        elif not trials.has(first):
            raise DataError(
                f"The model {model.name} takes its number of options from the data, and the design "
                f"has no {first!r}. Give a ready `task` (see dm.tasks), columns outcome_0, "
                "outcome_1, ..., or with a task of your own, model.replace(options=N)."
            )
    stand_ins = {}
    for columns, response in model.declared_responses.items():
        for name, value in zip(columns, response.family().example(response.settings), strict=True):
            if not trials.has(name):
                stand_ins[name] = np.nan if any(map(trials.has, columns)) else value
    unknown = _undeclared(model)
    if isinstance(task, Task):
        unknown = set(task.gives(unknown))
    following = {model.outcome} if task is None else {model.outcome, *unknown}
    for name in following - set(model.response_columns):
        if not trials.has(name):
            stand_ins[name] = max(filter(math.isfinite, model.coding.get(name, [1])), default=1)
    return trace_likelihood(model, _with_columns(trials, stand_ins))


def _undeclared(model: Model) -> set[str]:
    """The arguments of the model's functions that can only be columns."""
    known = {"t", "prediction", *model.states, *model.parameters, *model.lags}
    known |= set(model.prediction_names)
    names: set[str] = set()
    for function, other, positional in (
        (model.learning, model.observation, 2),
        (model.observation, model.learning, 1 if model.states else 0),
    ):
        if function is not None:
            declared = inspect.signature(function).parameters
            arguments = list(model.arguments(function).items())[positional:]
            required = {n for a, n in arguments if declared[a].default is inspect.Parameter.empty}
            leading = len(model.states if other is model.learning else model.responses)
            names |= required - set(result_names(other, leading) if other else ())
    return names - known


def _is_recorded(response: TracedResponse, trials: Trials) -> bool:
    """Whether the design holds free responses, and not just forced ones or a state's start."""
    if not trials.has(response.name):
        return False
    is_free = ~np.isnan(trials.numbers(response.name))
    for each in leaves([response.family.is_predicted], "column"):
        if each.key[0] in ("scored", "seen"):
            is_free &= trials.values(each.key, {}) > 0
    return bool(is_free.any())


def _learns_from_responses(traced: TracedModel) -> bool:
    return traced.outcome in traced.learns_from and traced.reads_past_responses


def _learns_without_responses(traced: TracedModel) -> bool:
    reads_options = any(name.startswith("outcome_") for name in traced.data_columns)
    knows_choice = traced.reads_past_responses or reads_options
    return traced.outcome in traced.learns_from and not knows_choice


def _may_be_feedback(name: str, trials: Trials, cues: Collection[str]) -> bool:
    """Whether a column that only learning reads may be feedback, and not a task's condition."""
    if _OPTIONS_OWN.search(name) or not trials.has(name):
        return False
    if _FEEDBACK.search(name):
        return True
    codes = trials.codes(name)
    stretch = np.cumsum(trials.changes(run_columns(trials)))
    shown = [trials.codes(cue) for cue in cues if trials.has(cue)]
    known = pd.Series(codes).where(codes >= 0)
    # Also from one showing of a cue to the next, since cues may be interleaved.
    for keys in ([stretch], [stretch, *shown]):
        changes = known.groupby(keys).diff().dropna()
        if len(changes) > len(codes) / 2 and (changes != 0).mean() <= 1 / _SHORTEST_STRETCH:
            return False
    return True


def _belonging_to_choices(traced: TracedModel, trials: Trials, has_responses: bool) -> set[str]:
    """The columns whose recorded values may have followed from a real subject's responses."""
    names = {traced.outcome} if _learns_from_responses(traced) else set()
    if has_responses:
        first, *later = (names_read(each.inputs) for each in traced.likelihoods)
        learned = names_read([each.next for each in traced.carries]) - first if names else ()
        feedback = {name for name in learned if _may_be_feedback(name, trials, first)}
        names |= feedback.union(*later) - first
    return names - set(traced.response_columns)
