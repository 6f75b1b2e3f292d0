"""The first trials of a model, with its functions run as plain Python."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmpy_core.errors import ModelError
from dmpy_core.language.calls import Argument, Call, run, split_results
from dmpy_core.language.graph import Node, compute, leaf
from dmpy_core.language.inputs import Trials
from dmpy_core.language.labels import Label
from dmpy_core.language.returns import function_name
from dmpy_core.language.traced import TracedModel
from dmpy_core.language.values import Real, Truth, Whole, wrap

_CHECKED_TRIALS = 12


@dataclass(frozen=True)
class Replayed:
    """A call on one trial: the plain arguments, and the results that the graph gives."""

    position: int
    role: str
    call: Call
    arguments: dict[str, Any]
    results: list[np.ndarray]
    has_fault: bool


def typical_values(traced: TracedModel) -> dict[str, float]:
    """Parameter values near their priors' medians, all different so that mix-ups show."""
    return {
        name: float(p.individual.bounds.to_natural(p.individual.quantile(0.35 + 0.3 / (2 + i))))
        for i, (name, p) in enumerate(traced.parameters.items())
    }


def replay(
    traced: TracedModel, trials: Trials, parameters: Mapping[str, float], count: int
) -> Iterator[Replayed]:
    """Each call of the user's functions on the first subject's first `count` trials."""
    roots = [part for carry in traced.carries for part in carry[1:]]
    for call, runs in traced.calls.values():
        roots += [runs, *(node for each in call.arguments.values() for node in _nodes(each))]
    columns = {each: trials.values(each.key, traced.labels) for each in traced.needs(roots)[1]}
    fixed: dict[Node, Any] = {leaf("parameter", name): x for name, x in parameters.items()}
    carried = compute([carry.start for carry in traced.carries], dict(fixed))
    for position in range(min(count, trials.counts[0])):
        values = fixed | {each: column[position] for each, column in columns.items()}
        values |= zip([carry.leaf for carry in traced.carries], carried, strict=True)
        for role, (call, runs) in traced.calls.items():
            if compute([runs], values)[0]:
                arguments = {name: _plain(each, values) for name, each in call.arguments.items()}
                results = [np.reshape(compute(_nodes(r), values), r.shape) for r in call.results]
                has_fault = any(compute(list(call.faults.values()), values))
                yield Replayed(position, role, call, arguments, results, has_fault)
        carried = compute([carry.next for carry in traced.carries], values)


def _nodes(argument: Argument) -> list[Node]:
    return [argument.node] if isinstance(argument, Label) else list(argument.flat)


def _plain(argument: Argument, values: dict[Node, Any]) -> Any:
    numbers = [float(number) for number in compute(_nodes(argument), values)]
    if isinstance(argument, Label):
        return argument.labels[int(numbers[0])] if numbers[0] >= 0 else Real(np.nan)
    if argument.ndim == 0 and argument.item().is_truth:
        return Truth(numbers[0])
    if argument.ndim == 0 and argument.item().op == "column" and numbers[0].is_integer():
        return Whole(numbers[0])
    return wrap(np.reshape(numbers, argument.shape))


def check_against_python(traced: TracedModel, trials: Trials) -> None:
    """Refuse a function whose graph misses something, such as a global that it changes."""
    splitters: dict[str, Any] = {}
    for each in replay(traced, trials, typical_values(traced), _CHECKED_TRIALS):
        call = each.call
        if each.role not in splitters:
            is_vector = call.leading == 1 and call.results[0].ndim > 0
            splitters[each.role] = split_results(call.function, call.leading, is_vector)
        if each.has_fault:
            continue
        try:
            with np.errstate(all="ignore"):
                returned = splitters[each.role](run(call.function, each.arguments))
                results = [np.array(np.array(item, dtype=object), dtype=float) for item in returned]
        except Exception:
            # The graph raises the same faults by itself, on every trial and with their place.
            continue
        for position, (plain, ours) in enumerate(zip(results, each.results, strict=False)):
            with np.errstate(invalid="ignore"):
                gap = np.abs(plain - ours) / (1 + np.abs(ours))
            if np.any((gap > 1e-7) & (gap < np.inf)):
                name = call.names[position] or f"result {position + 1}"
                raise ModelError(
                    f"{function_name(call.function)} gives {name} = {plain} at "
                    f"{trials.place(each.position)} as plain Python, but {ours} when compiled. It "
                    "must depend on its arguments alone: no random numbers, no tests of type or "
                    "identity, and no variable outside it that it changes. Keep memory in a state. "
                    "An array of integers, like np.array([0, 0]), also rounds what is put in it."
                )
