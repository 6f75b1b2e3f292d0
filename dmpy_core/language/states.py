"""What a model remembers between trials: its states and lags, and when they reset."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dmpy_core.errors import ModelError
from dmpy_core.graph import arrays
from dmpy_core.graph.functions import is_present
from dmpy_core.graph.nodes import NAN, Node, leaf, node, where
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import MAX_STATE_SIZE, Model, PerOption, start_elements
from dmpy_core.language.options import count_options
from dmpy_core.language.parameters import Parameter, element_name
from dmpy_core.language.resets import reset_columns
from dmpy_core.language.traced_model import Carry
from dmpy_core.language.tracer import calls, large_arrays
from dmpy_core.language.tracer.calls import ArrayGraph, Graphs, elements_of, whole_of


def element_names(name: str, shape: Sequence[int]) -> np.ndarray:
    """An array of this shape, of the names of its elements."""
    names = [element_name(name, position) for position in np.ndindex(*shape)]
    return np.array(names, dtype=object).reshape(shape)


def map_nodes(function: Callable[..., Node], *arrays: np.ndarray | Node) -> np.ndarray:
    """Apply a function of nodes element by element, giving an array of nodes."""
    return np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


class StateBuilder:
    """Builds the graphs of a model's states and lags.

    `states` and `lags` hold each one's value on this trial, as an array of nodes. `close` and
    `close_lag` say what it is on the next, and add to `carries`. A `Parameter` that is declared as
    a state's start is added to the given `parameters`.
    """

    def __init__(self, model: Model, trials: Trials, parameters: dict[str, Parameter | float]):
        self._model, self._trials, self._parameters = model, trials, parameters
        self._carried: dict[str, tuple[Graphs, Graphs]] = {}
        self.carries: list[Carry] = []
        # For a column that gives a state its start: whether an earlier row gave it.
        self.seen: dict[str, list[Node]] = {}
        self._resets = {name: reset_columns(model.resets(name), trials) for name in model.states}
        per_state = self._resets.values() or [reset_columns(model.resets(""), trials)]
        self.any_reset = tuple(dict.fromkeys(name for names in per_state for name in names))
        size = sum(start_elements(start).size for start in model.states.values())
        if size > MAX_STATE_SIZE:
            raise ModelError(
                f"The states hold {size:,} numbers, over the limit of {MAX_STATE_SIZE:,}."
            )
        self._starts = {name: self._start(name) for name in model.state_order}
        self.states = {
            name: self._open(name, start, self._resets[name])
            for name, start in self._starts.items()
        }
        self._lagged = {name: self._open_lag(name) for name in model.lags}
        self.lags = {name: steps[-1] for name, steps in self._lagged.items()}

    def _start(self, name: str) -> Graphs:
        declared = self._model.states[name]
        elements = start_elements(declared)
        if isinstance(declared, str) and declared in self._model.vectors:
            elements = element_names(declared, self._model.vectors[declared])
        if isinstance(declared, PerOption):
            first_response = self._model.response_columns[0]
            count = self._model.options or count_options(
                self._trials, first_response, self._model.outcome
            )
            elements = np.array([elements.tolist()] * count, dtype=object)
        is_lagged = any(lag.source == name for lag in self._model.lags.values())
        is_whole = elements.size > large_arrays.MOST_UNROLLED and elements.ndim and not is_lagged
        if is_whole and not any(isinstance(each, Parameter | str) for each in elements.flat):
            return ArrayGraph(arrays.constant(elements.astype(float)))
        free = {id(each): each for each in elements.flat if isinstance(each, Parameter)}
        names: dict[int, str] = {}
        start = np.empty(elements.shape, dtype=object)
        for position, each in np.ndenumerate(elements):
            if isinstance(each, Parameter):
                if id(each) not in names:
                    suffix = position[:2] if len(free) > 1 else ()
                    suffix = position if f"{name}_start" in self._model.vectors else suffix
                    names[id(each)] = element_name(f"{name}_start", suffix)
                    if self._parameters.setdefault(names[id(each)], each) is not each:
                        raise ModelError(f"{names[id(each)]!r} is declared twice. Keep one.")
                each = names[id(each)]
            if each in self._parameters:
                start[position] = parameter_node(each, self._parameters[each])
            elif isinstance(each, str):
                self._trials.column(each)
                start[position] = leaf("column", ("first", each, *self._resets[name]))
                seen = leaf("column", ("seen", each, *self._resets[name]))
                self.seen.setdefault(each, []).append(seen > 0)
            else:
                start[position] = node(each)
        if is_whole and not any(each.op == "column" for each in start.flat):
            return ArrayGraph(whole_of(start))
        if start.size > calls.MOST_ELEMENTS:
            raise ModelError(
                f"The state {name!r} holds {start.size:,} numbers. One that is lagged, or that "
                f"starts from a column, can hold at most {calls.MOST_ELEMENTS:,}."
            )
        return start

    def _open(self, name: str, start: Graphs, resets: tuple[str, ...]) -> Graphs:
        """New carry leaves, and from them this trial's value: the start after a reset."""
        is_reset = leaf("column", ("reset", *resets)) > 0
        if isinstance(start, ArrayGraph):
            whole = arrays.carried(name, start.shape)
            # A start that is the same throughout is kept as one number.
            is_uniform = start.node.op == "array" and not start.node.args[0].free
            first = start.node.args[0] if is_uniform else start.node
            self._carried[name] = ArrayGraph(whole), np.array(first, dtype=object)
            return ArrayGraph(arrays.reset(is_reset, first, whole) if resets else whole)
        carried = np.empty(start.shape, dtype=object)
        for position in np.ndindex(start.shape):
            carried[position] = leaf("carry", element_name(f"{name}:", position))
        from_column = any(each.op == "column" for each in start.flat)
        # A start from a column is not known before the first trial, so it enters as a reset.
        self._carried[name] = carried, np.full_like(start, node(0)) if from_column else start
        if not (resets or from_column):
            return carried
        return map_nodes(where, is_reset, start, carried)

    def _open_lag(self, name: str) -> list[Any]:
        lag = self._model.lags[name]
        fill = np.array(NAN if lag.fill is None else node(lag.fill), dtype=object)
        start = self._starts.get(lag.source, fill)
        resets = self._resets.get(lag.source, self.any_reset)
        return [self._open(f"{name}-{step}", start, resets) for step in range(lag.depth)]

    def close(self, name: str, following: Graphs) -> None:
        """Say what a state is on the next trial."""
        carried, start = self._carried[name]
        self.carries += map(Carry, carried.flat, start.flat, following.flat)

    def close_lag(self, name: str, now: np.ndarray) -> None:
        """Move a lag on by one trial, given its source's value `now`."""
        lag, steps = self._model.lags[name], self._lagged[name]
        if now.shape != steps[0].shape:
            raise ModelError(
                f"The lag {name!r} is of {lag.source!r}, a vector that is no state. Lag one "
                f"element, such as {element_name(lag.source, (0,) * now.ndim)!r}."
            )
        if (fill := lag.fill) is not None:
            now = map_nodes(lambda value: where(is_present(value), value, fill), now)
        for step, following in enumerate([now, *steps[:-1]]):
            self.close(f"{name}-{step}", following)


def updated(learns: Node, new: Graphs, old: Graphs) -> Graphs:
    """A state's next value: `new` on a trial that teaches, and else as it was."""
    if isinstance(old, ArrayGraph):
        return ArrayGraph(arrays.merged(learns, whole_of(new), old.node))
    return map_nodes(where, learns, elements_of(new), old)


def parameter_node(name: str, declared: Parameter | float) -> Node:
    """The leaf of a free parameter, or the constant of a fixed one."""
    return leaf("parameter", name) if isinstance(declared, Parameter) else node(declared)
