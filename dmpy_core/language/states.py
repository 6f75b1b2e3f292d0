"""What a model remembers between trials: its states and lags, and when they reset."""

from collections.abc import Callable

import numpy as np

from dmpy_core.errors import ModelError
from dmpy_core.graph.functions import is_present
from dmpy_core.graph.nodes import NAN, Node, leaf, node, where
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import MAX_STATE_SIZE, Model, PerOption, start_elements
from dmpy_core.language.options import count_options
from dmpy_core.language.parameters import Parameter
from dmpy_core.language.resets import reset_columns
from dmpy_core.language.traced_model import Carry


def element_name(name: str, position: tuple[int, ...]) -> str:
    """The name of an array's element, such as "q_0_1"; for a scalar, the name itself."""
    return "_".join([name, *map(str, position)])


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
        self._carried: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.carries: list[Carry] = []
        # For a column that gives a state its start: whether an earlier row gave it.
        self.seen: dict[str, list[Node]] = {}
        self._resets = {name: reset_columns(model.resets(name), trials) for name in model.states}
        per_state = self._resets.values() or [reset_columns(model.resets(""), trials)]
        self.any_reset = tuple(dict.fromkeys(name for names in per_state for name in names))
        self._starts = {name: self._start(name) for name in model.state_order}
        size = sum(start.size for start in self._starts.values())
        if size > MAX_STATE_SIZE:
            raise ModelError(
                f"The states hold {size:,} numbers, over the limit of {MAX_STATE_SIZE:,}."
            )
        self.states = {
            name: self._open(name, start, self._resets[name])
            for name, start in self._starts.items()
        }
        self._lagged = {name: self._open_lag(name) for name in model.lags}
        self.lags = {name: steps[-1] for name, steps in self._lagged.items()}

    def _start(self, name: str) -> np.ndarray:
        declared = self._model.states[name]
        elements = start_elements(declared)
        if isinstance(declared, PerOption):
            first_response = self._model.response_columns[0]
            count = self._model.options or count_options(
                self._trials, first_response, self._model.outcome
            )
            elements = np.array([elements.tolist()] * count, dtype=object)
        free = {id(each): each for each in elements.flat if isinstance(each, Parameter)}
        names: dict[int, str] = {}
        start = np.empty(elements.shape, dtype=object)
        for position, each in np.ndenumerate(elements):
            if isinstance(each, Parameter):
                if id(each) not in names:
                    suffix = position[:2] if len(free) > 1 else ()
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
        return start

    def _open(self, name: str, start: np.ndarray, resets: tuple[str, ...]) -> np.ndarray:
        """New carry leaves, and from them this trial's value: the start after a reset."""
        carried = np.empty(start.shape, dtype=object)
        for position in np.ndindex(start.shape):
            carried[position] = leaf("carry", element_name(f"{name}:", position))
        from_column = any(each.op == "column" for each in start.flat)
        # A start from a column is not known before the first trial, so it enters as a reset.
        self._carried[name] = carried, np.full_like(start, node(0)) if from_column else start
        if not (resets or from_column):
            return carried
        return map_nodes(where, leaf("column", ("reset", *resets)) > 0, start, carried)

    def _open_lag(self, name: str) -> list[np.ndarray]:
        lag = self._model.lags[name]
        fill = np.array(NAN if lag.fill is None else node(lag.fill), dtype=object)
        start = self._starts.get(lag.source, fill)
        resets = self._resets.get(lag.source, self.any_reset)
        return [self._open(f"{name}-{step}", start, resets) for step in range(lag.depth)]

    def close(self, name: str, following: np.ndarray) -> None:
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


def parameter_node(name: str, declared: Parameter | float) -> Node:
    """The leaf of a free parameter, or the constant of a fixed one."""
    return leaf("parameter", name) if isinstance(declared, Parameter) else node(declared)
