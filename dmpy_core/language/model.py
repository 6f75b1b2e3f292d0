"""A model as its author declares it: two functions, with their states and parameters."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from dmpy_core.errors import ModelError, did_you_mean, listing
from dmpy_core.language.likelihoods.base import OtherQuantity
from dmpy_core.language.options import MAX_OPTIONS
from dmpy_core.language.parameters import FromOutcomes, Parameter, elements_of_vector, with_elements
from dmpy_core.language.responses import Response
from dmpy_core.language.tracer.calls import result_names
from dmpy_core.language.tracer.inspection import function_name, return_statements
from dmpy_core.language.tracer.whole_loops import explaining_loops

MAX_STATE_SIZE = 100_000
_MAX_LAG = 200


@dataclass(frozen=True)
class PerOption:
    """A state with one element per option, each starting at `start`.

    The data say how many options there are, unless the model's `options` does.
    """

    start: float | Parameter | str = 0


@dataclass(frozen=True)
class Lag:
    """The value that a state, an output or a column had `depth` trials ago.

    Where there is none, since the last reset or because it was missing, a state gives its start.
    Anything else gives `fill`, or without one is missing.
    """

    source: str
    depth: int = 1
    fill: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.depth, int) and 1 <= self.depth <= _MAX_LAG):
            raise ModelError(
                f"The lag of {self.source!r} has depth {self.depth!r}. "
                f"Give a whole number from 1 to {_MAX_LAG}."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A learning function and an observation function, with what their arguments mean.

    Parameters
    ----------
    learning
        `f(outcome, trial, ...)`, returning the new states and then any outputs. `None` for a
        model that does not learn.
    observation
        Returns the prediction, then any outputs. With `None` the first state is the prediction.
    states
        Each state's start: a number, a `Parameter`, the name of a column or parameter, a vector
        or matrix of those, or `PerOption`.
    parameters
        A `Parameter` for each free one; a plain number, a NumPy array or `FromOutcomes` fixes it.
    responses
        The predicted columns in time order, each with its likelihood or a `Response`. A likelihood
        that spans several columns has a tuple of them as its key.
    reset_on
        The columns whose change resets the states, for all states or by state.
    bind
        For an argument, the name of the state, parameter or column that it stands for, in every
        function that takes it. "learning.x" and "observation.x" name one function's alone.
    lags
        For an argument, the `Lag` that it stands for.
    allow_missing
        Arguments that arrive as NaN when missing, instead of the trial being skipped.
    options
        The number of options for `PerOption` states, where the data do not assign it.
    coding
        For a column such as `outcome`, the set of values, or the (lowest, highest) pair, that
        the model assumes. Data that differ are refused. A range also says that far-out values, or
        subjects' differing values, are meant.
    as_written
        Fit the model even if the data fit far better with the options, or the outcome's meaning,
        the other way round.
    name, description
        For messages and the report. The name defaults to that of the first function.
    """

    learning: Callable[..., Any] | None
    observation: Callable[..., Any] | None = None
    states: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, Parameter | FromOutcomes | float | np.ndarray] = field(
        default_factory=dict
    )
    _: KW_ONLY
    responses: Any = "choice"
    reset_on: Sequence[str] | Mapping[str, Sequence[str]] | None = None
    bind: Mapping[str, str] = field(default_factory=dict)
    lags: Mapping[str, Lag] = field(default_factory=dict)
    allow_missing: Sequence[str] = ()
    options: int | None = None
    coding: Mapping[str, Set[float] | tuple[float, float]] = field(default_factory=dict)
    as_written: bool = False
    name: str = ""
    description: str = ""

    def __post_init__(self) -> None:
        def assign(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        for role, function in (("learning", self.learning), ("observation", self.observation)):
            if not (function is None or callable(function)):
                raise ModelError(f"The {role} model must be a function or None, not {function!r}.")
        if (main := self.learning or self.observation) is None:
            raise ModelError("A model needs a learning function, an observation function or both.")
        assign("name", self.name or function_name(main))
        assign("description", inspect.cleandoc(self.description))
        assign("states", dict(self.states or {}))
        assign("parameters", dict(self.parameters or {}))
        assign("allow_missing", _names(self.allow_missing))
        responses = self.responses
        if not isinstance(responses, Mapping):
            responses = dict.fromkeys(_names(responses))
        if not responses:
            raise ModelError("A model needs a response. Leave `responses` out to use 'choice'.")
        responses = {k: v if isinstance(v, Response) else Response(v) for k, v in responses.items()}
        assign("responses", responses)
        assign("parameters", _without_unused_from_outcomes(self))
        _check_declarations(self)
        with explaining_loops((self.learning, self.observation), bool(self.states)):
            _check_bindings(self)
            _check_arguments(self)
            if self.learning is not None:
                _check_first_arguments(self)
                _check_returned_states(self, self.learning)

    @property
    def vectors(self) -> dict[str, Sequence[int]]:
        """The shape of each parameter that is a vector or a matrix."""
        starts = {f"{name}_start": x for name, x in self.states.items() if isinstance(x, Parameter)}
        declared = {**self.parameters, **starts}
        shapes = {name: np.ravel(getattr(x, "shape", ())).tolist() for name, x in declared.items()}
        return {name: shape for name, shape in shapes.items() if shape}

    def replace(self, **changes: Any) -> "Model":
        """A copy with these arguments changed.

        `parameters` and `states` replace only the entries that they name. A vector parameter
        keeps its shape: give one thing for all its elements, an array, or elements by name.
        """
        changes["parameters"] = with_elements(self.parameters, changes.get("parameters", {}))
        for group in ("parameters", "states"):
            changes[group] = {**getattr(self, group), **changes.get(group, {})}
        return replace(self, **changes)

    def arguments(self, function: Callable[..., Any] | None) -> dict[str, str]:
        """For each argument of one of the model's functions, the name that it stands for."""
        return {a: a for a in _signature(function)} | self.bound(function)

    def bound(self, function: Callable[..., Any] | None) -> dict[str, str]:
        """As `arguments`, for only those arguments that `bind` renames."""
        role = "learning" if function is self.learning else "observation"
        found = {}
        for argument in _signature(function):
            # The learning function must take every state, so a plain bind cannot take one from it.
            is_kept = role == "learning" and argument in self.states.keys() - self.bind.values()
            if f"{role}.{argument}" in self.bind:
                found[argument] = self.bind[f"{role}.{argument}"]
            elif argument in self.bind and not is_kept:
                found[argument] = self.bind[argument]
        return found

    @property
    def names_taken(self) -> list[str]:
        """What the arguments of the learning function, then the observation function, stand for."""
        return [*self.arguments(self.learning).values(), *self.arguments(self.observation).values()]

    @property
    def counts_options(self) -> bool:
        """Whether the size of a state waits for the number of options in the data."""
        return self.options is None and any(isinstance(s, PerOption) for s in self.states.values())

    @property
    def takes_outcomes(self) -> bool:
        """Whether a parameter is a `FromOutcomes`, and so waits for the task's outcomes."""
        return any(isinstance(each, FromOutcomes) for each in self.parameters.values())

    @property
    def outcome(self) -> str:
        """The column that the learning function takes first."""
        first = next(iter(_signature(self.learning)), "")
        return self.bound(self.learning).get(first, "outcome")

    @property
    def declared_responses(self) -> dict[tuple[str, ...], Response]:
        """`responses`, with every key as a tuple of columns."""
        return {_names(columns): response for columns, response in self.responses.items()}

    @property
    def response_columns(self) -> list[str]:
        """The columns that the model predicts, in time order."""
        return [column for columns in self.declared_responses for column in columns]

    @property
    def prediction_names(self) -> list[str]:
        """What trial tables and the learning function call each response's prediction."""
        names = ["_".join(["prediction", *columns]) for columns in self.declared_responses]
        return names if len(names) > 1 else ["prediction"]

    @property
    def likelihood_defaults(self) -> dict[str, Parameter | float]:
        """The parameters that the likelihoods add, such as an SD, for want of one of that name."""
        observed = result_names(self.observation, len(self.responses)) if self.observation else []
        given = {*self.parameters, *self.states, *self.lags}
        given |= set(filter(None, observed)) - set(self.arguments(self.observation).values())
        return {n: x for n, x in _quantities(self) if n not in given and x is not None}

    @property
    def state_order(self) -> list[str]:
        """The states, in the order in which the learning function takes and returns them."""
        return [n for n in list(self.arguments(self.learning).values())[2:] if n in self.states]

    def resets(self, state: str) -> tuple[str, ...]:
        """The columns whose change resets this state, as `reset_on` gives them."""
        if isinstance(self.reset_on, Mapping):
            return _names(self.reset_on[state])
        return _names(self.reset_on or ())

    def __repr__(self) -> str:
        lines = [f"Model {self.name}"]
        for role, function in (("learning", self.learning), ("observation", self.observation)):
            if function is not None:
                lines.append(
                    f"  {role}: {function_name(function)}({listing(_signature(function))})"
                )
        lines += [f"  state {name}: starts at {start!r}" for name, start in self.states.items()]
        for name, parameter in self.parameters.items():
            if isinstance(parameter, Parameter):
                bounds, prior = parameter.bounds, parameter.prior or "default"
                lines.append(f"  {name}: {bounds.lower:g} to {bounds.upper:g}, prior {prior}")
            elif isinstance(parameter, FromOutcomes):
                lines.append(f"  {name}: fixed at the {parameter.statistic} outcome")
            else:
                lines.append(f"  {name}: fixed at {parameter:g}")
        return "\n".join([*lines, f"  responses: {listing(self.responses)}"])


def start_elements(start: Any) -> np.ndarray:
    """A state's start as an array; `PerOption` gives its one element."""
    return elements_of_vector(start.start if isinstance(start, PerOption) else start)


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _signature(function: Callable[..., Any] | None) -> list[str]:
    return [] if function is None else list(inspect.signature(function).parameters)


def _quantities(model: Model) -> list[OtherQuantity]:
    declared = model.declared_responses.items()
    return [each for columns, one in declared for each in one.quantities(columns).values()]


def _without_unused_from_outcomes(model: Model) -> dict[str, Any]:
    """The parameters, less any `FromOutcomes` that a variant's new starts have left unused."""
    starts = {name: list(start_elements(start).flat) for name, start in model.states.items()}
    named = {each for start in starts.values() for each in start if isinstance(each, str)}
    named |= set(model.names_taken)
    fitted = {f"{n}_start" for n in starts if any(isinstance(e, Parameter) for e in starts[n])}
    return {
        name: each
        for name, each in model.parameters.items()
        if not isinstance(each, FromOutcomes) or name in named - fitted
    }


def _check_declarations(model: Model) -> None:
    groups = {"state": model.states, "parameter": model.parameters, "lag": model.lags}
    groups["response"] = dict.fromkeys(model.response_columns)
    for columns, response in model.declared_responses.items():
        family = response.family()
        if len(columns) != len(family.roles) or max(map(model.response_columns.count, columns)) > 1:
            raise ModelError(
                f"`responses` gives the {family.name} likelihood the columns {list(columns)}. It "
                f"takes {len(family.roles)} ({listing(family.roles)}), each named only once."
            )
    for name in {name for group in groups.values() for name in group}:
        kinds = [kind for kind, group in groups.items() if name in group]
        if len(kinds) > 1:
            raise ModelError(f"{name!r} is declared twice, as a {' and a '.join(kinds)}. Keep one.")
    for name, value in model.parameters.items():
        numbers = list(np.ravel(value)) if isinstance(value, np.ndarray) else [value]
        is_valid = (
            isinstance(x, Parameter) or (isinstance(x, Real) and np.isfinite(float(x)))
            for x in numbers
        )
        if not (isinstance(value, FromOutcomes) or all(is_valid)):
            raise ModelError(
                f"The parameter {name!r} is {value!r}. Give dm.Parameter(lower, upper), or a "
                "number to fix it."
            )
    for name, start in model.states.items():
        elements = start_elements(start)
        if elements.size == 0 or not all(
            isinstance(e, Real | Parameter | str) for e in elements.flat
        ):
            raise ModelError(
                f"The state {name!r} starts at {start!r}. Give a number, a Parameter, a column's "
                "name, or a vector or matrix of those."
            )
    if isinstance(model.reset_on, Mapping) and model.reset_on.keys() != model.states.keys():
        raise ModelError(
            f"reset_on names {listing(model.reset_on)}, but the states are "
            f"{listing(model.states)}. Give each state a list; [] carries it on."
        )
    if model.options is not None and not 2 <= model.options <= MAX_OPTIONS:
        raise ModelError(f"options is {model.options}. It must be from 2 to {MAX_OPTIONS}.")


def _check_bindings(model: Model) -> None:
    """Refuse bind={"a": "b"} if both functions take `a` and it is still declared.

    The author probably means it for only one of them.
    """
    in_both = set(_signature(model.learning)) & set(_signature(model.observation))
    spare = {*model.parameters, *model.lags} - set(model.bind.values())
    for argument in sorted(in_both & spare & model.bind.keys()):
        name = model.bind[argument]
        raise ModelError(
            f"Both functions take {argument!r}, which is declared and also bound to {name!r}. "
            f"If both mean {name!r}, remove {argument!r} from the declarations. If only one does, "
            f"write bind={{'observation.{argument}': {name!r}}} or "
            f"bind={{'learning.{argument}': {name!r}}}."
        )


def _check_arguments(model: Model) -> None:
    densities = [r.likelihood for r in model.responses.values() if callable(r.likelihood)]
    functions = [f for f in (model.learning, model.observation, *densities) if f is not None]
    for function in functions:
        for each in inspect.signature(function).parameters.values():
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise ModelError(f"{function_name(function)} takes {each}. Name every argument.")
    every = [argument for function in functions for argument in _signature(function)]
    learning = list(model.arguments(model.learning).values())
    declared = {*model.states, *model.parameters, *model.lags}
    if model.learning is not None and (len(learning) < 2 or declared & set(learning[:2])):
        raise ModelError(
            f"{function_name(model.learning)}({listing(learning)}) must take the outcome first "
            "and the trial number second, even if it uses neither: (o, t, ...)."
        )
    used = {name for function in functions for name in model.arguments(function).values()}
    qualified = {f"learning.{a}" for a in _signature(model.learning)}
    qualified |= {f"observation.{a}" for a in _signature(model.observation)}
    unknown = {
        "bind": model.bind.keys() - qualified - set(every),
        "allow_missing": set(model.allow_missing) - {*every, *used, "outcome"},
    }
    for option, names in unknown.items():
        for name in names:
            raise ModelError(
                f"{option} names {name!r}, which is no argument of the model's functions "
                f"({listing(every)}).{did_you_mean(name, every)}"
            )
    for name in model.states.keys() - set(learning[2:]):
        raise ModelError(
            f"The state {name!r} is not an argument of the learning function."
            f"{did_you_mean(name, learning[2:])} Add it there, or remove it from `states`."
        )
    used |= {e for s in model.states.values() for e in start_elements(s).flat if isinstance(e, str)}
    others = [each.name for each in _quantities(model)]
    for name in sorted(declared - used - set(others)):
        raise ModelError(
            f"{name!r} is declared, but neither function takes it."
            f"{did_you_mean(name, [*every, *others])} Remove it, rename it, or say which argument "
            f"it is with bind={{'argument': {name!r}}}."
        )
    if model.observation is None and (not model.states or len(model.responses) > 1):
        raise ModelError(
            "With no observation function the first state is the prediction, so the model needs "
            "a state and exactly one response."
        )


def _check_first_arguments(model: Model) -> None:
    """Refuse `learn(trial, outcome, ...)`: the first two arguments go by position."""
    first, second = _signature(model.learning)[:2]
    bound, responses = model.bound(model.learning), set(map(str.lower, model.response_columns))
    misplaced = {"t", "trial", *responses} - {"outcome"}
    is_first_wrong = first not in bound and first.lower() in misplaced
    is_second_wrong = second.lower() in {"o", "outcome", "reward", *responses}
    if is_first_wrong or (bound[second] != "t" if second in bound else is_second_wrong):
        raise ModelError(
            f"The learning function starts with ({first}, {second}, ...), but is always given the "
            "outcome first and the trial number second. Write (outcome, trial, ...), and put "
            "other arguments, such as the choice, after them."
        )


def _check_returned_states(model: Model, learning: Callable[..., Any]) -> None:
    arguments = list(model.arguments(learning).items())[2:]
    order = [argument for argument, name in arguments if name in model.states]
    for returned in return_statements(learning):
        for position, name in enumerate(returned):
            if isinstance(name, str) and name in order and order.index(name) != position:
                rest = [str(item or "...") for item in returned if item not in order]
                updated = [state if state in returned else f"new_{state}" for state in order]
                raise ModelError(
                    f"{function_name(learning)} returns the state {name!r} in position "
                    f"{position + 1}, but states re-enter in the order of the arguments "
                    f"({listing(order)}). Write: return {', '.join(updated + rest)}"
                )
