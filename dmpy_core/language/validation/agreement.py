"""Compares a model's graph with its functions, run as plain Python on plain numbers."""

import contextlib
import io
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dmpy_core.errors import ModelError, listing
from dmpy_core.graph.arrays import as_rows
from dmpy_core.graph.nodes import Node, compute, ordered
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.language.tracer.calls import Call, Graphs, argument_nodes, run, split_results
from dmpy_core.language.tracer.inspection import function_name, is_built_in
from dmpy_core.language.tracer.plain_numbers import (
    as_numpy,
    as_python,
    with_tensor_methods,
)
from dmpy_core.language.validation.sample_inputs import (
    SampleInputs,
    cost,
    one_of_each,
    sample_inputs,
)

# The most graph operations, summed over calls, that are spent on each kind of sample input.
_BUDGET = 20_000
_FEWEST_CALLS, _MOST_CALLS = 40, 600
# Threads share the standard output, which is silenced for a function that prints.
_ONE_AT_A_TIME = threading.RLock()
_TOLERANCE = 1e-7
_EXACT = ("where", "negative", "absolute", "floor", "ceil", "rint", "trunc", "detach", "position")


def check_against_python(traced: TracedModel, trials: Trials) -> None:
    """Raise a ModelError if a function gives other numbers than its graph on any sample input."""
    # The library's own functions are held against their equations by its tests.
    calls = [(c, runs) for c, runs in traced.calls.values() if not is_built_in(c.function)]
    if not calls:
        return
    found = sample_inputs(traced, trials, [n for call, runs in calls for n in [runs, *call.nodes]])
    whole = _whole_columns(traced, trials)
    for call, runs in calls:
        silence = contextlib.redirect_stdout(io.StringIO())
        with _ONE_AT_A_TIME, silence if call.prints else contextlib.nullcontext():
            _check_call(call, runs, found, trials, whole)


def _whole_columns(traced: TracedModel, trials: Trials) -> set[str]:
    choices = {response.name for response in traced.responses if response.is_whole}
    return choices | {n for n in traced.data_columns if trials.column(n).dtype.kind in "iu"}


def _check_call(
    call: Call, runs: Node, found: SampleInputs, trials: Trials, whole: set[str]
) -> None:
    known: dict[Node, Any] = dict(found.values)

    def table(nodes: Sequence[Node]) -> np.ndarray:
        return as_rows(nodes, known, len(found.positions)).T

    # Rows with a fault are skipped here: the compiled model reports those, with their place.
    is_run = (table([runs])[:, 0] > 0) & ~table(list(call.faults.values())).any(axis=1)
    given = {name: table(argument_nodes(each)) for name, each in call.arguments.items()}
    compiled = [table(list(result.flat)) for result in call.results]
    nodes = ordered([n for result in call.results for n in result.flat])
    count = int(np.clip(_BUDGET // cost(nodes), _FEWEST_CALLS, _MOST_CALLS))
    usable = np.flatnonzero(is_run)
    branches = one_of_each(list(table([n for n in nodes if n.is_truth and not n.free])[usable].T))
    chosen = [
        usable[usable < found.first_subject][:count],
        usable[branches[:count]],
        usable[usable >= found.in_order][:count],
    ]
    split = split_results(call.function, call.leading, call.is_vector)

    def plain_results(at: int) -> Iterator[list[np.ndarray]]:
        """The results on NumPy's numbers and on Python's; if both fail, on Theano-like ones."""
        has_run = False
        for form in (as_numpy(whole), as_python, with_tensor_methods):
            if has_run and form is with_tensor_methods:
                return
            arguments = {name: form(each, given[name][at]) for name, each in call.arguments.items()}
            if (results := _attempt(call, split, arguments)) is not None:
                has_run = True
                yield results

    def first_difference(at: int, ours: list[np.ndarray]) -> tuple[int, np.ndarray] | None:
        """The position and plain value of a result that differs, on every kind of number."""
        differences = []
        for results in plain_results(at):
            for i, (plain, own) in enumerate(zip(results, ours, strict=False)):
                if _differ(plain, own) and not _is_rounding(call.results[i], found, at, plain):
                    differences.append((i, plain))
                    break
            else:
                return None
        return differences[0] if differences else None

    for at in dict.fromkeys(np.concatenate(chosen).tolist()):
        ours = [each[at] for each in compiled]
        if (difference := first_difference(at, ours)) is not None:
            position, plain = difference
            shown = {n: as_python(a, given[n][at]) for n, a in call.arguments.items()}
            place = trials.place(found.positions[at])
            raise _disagreement(call, position, plain, ours[position], place, shown)


def _attempt(call: Call, split: Callable, arguments: dict[str, Any]) -> list[np.ndarray] | None:
    """The results; None if the call fails, and NaN where NumPy ran out of range on the way."""
    flags: list[str] = []
    try:
        with np.errstate(
            over="call", under="call", divide="ignore", invalid="ignore",
            call=lambda kind, _: flags.append(kind),
        ):  # fmt: skip
            returned = split(run(call.function, arguments))
            results = [_as_floats(x) for x in returned]
    except Exception:
        return None
    return [each * np.nan for each in results] if flags else results


def _as_floats(result: Any) -> np.ndarray:
    elements = result if type(result) is np.ndarray else np.array(result, dtype=object)
    return np.array(elements, dtype=float).ravel()


def _differ(plain: np.ndarray, ours: np.ndarray) -> bool:
    if plain.size not in (1, ours.size):
        return True
    with np.errstate(all="ignore"):
        gap = np.abs(plain - ours) / (1 + np.abs(ours))
    return bool(((gap > _TOLERANCE) & (gap < np.inf)).any())


def _is_rounding(result: Graphs, found: SampleInputs, at: int, plain: np.ndarray) -> bool:
    """Whether errors in the last bit explain a difference, as they can at a tie or in 1 - p."""
    inputs = {each: values[at] for each, values in found.values.items()}
    rng, values = np.random.default_rng(0), dict(inputs)
    for each in ordered(result.flat, inputs):
        (value,) = compute([each], values)
        if (
            each.args
            and not each.is_truth
            and each.op not in _EXACT
            and not (each.shape or each.free)
        ):
            is_whole = (value == np.floor(value)) & (each.op in ("add", "subtract", "multiply"))
            with np.errstate(all="ignore"):
                values[each] = np.where(is_whole, value, value * (1 + rng.normal(0, 4e-16, 32)))
    tries = as_rows(list(result.flat), values, 32)
    if plain.size not in (1, len(tries)):
        return False
    with np.errstate(all="ignore"):
        room = 10 * np.ptp(tries, axis=1) + _TOLERANCE * (1 + np.abs(plain))
        return not (np.abs(plain - tries[:, 0]) > room).any()


def _disagreement(
    call: Call, position: int, plain: np.ndarray, ours: np.ndarray, place: str, arguments: dict
) -> ModelError:
    name = call.names[position] or f"result {position + 1}"
    given = listing((f"{argument} = {value}" for argument, value in arguments.items()), 20)
    return ModelError(
        f"{function_name(call.function)} gives {name} = {plain.squeeze()} as plain Python, but "
        f"{ours.squeeze()} when compiled, on the row of {place}, with {given}. Look for:\n"
        "  an array of integers or truth values, which rounds what is put in it: write "
        "np.zeros(2) or np.array([0.0, 0.0]), and int(a > 0) + int(b > 0)\n"
        '  a number made into text, as in f"{phase}_{choice}": write rates[phase][choice]\n'
        "  something outside the function that it changes: keep memory in a state\n"
        "  random numbers, or a test of type or identity"
    )
