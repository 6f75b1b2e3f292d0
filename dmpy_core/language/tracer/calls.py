"""One call of a user's function: traced into a graph, or run as plain Python."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmpy_core.errors import DmpyError, ModelError, listing
from dmpy_core.graph.functions import blend
from dmpy_core.graph.nodes import Node
from dmpy_core.language.tracer import branching
from dmpy_core.language.tracer.adapting import Adapter
from dmpy_core.language.tracer.branching import (
    MAX_PATHS,
    Faults,
    TooManyPathsError,
    UntraceableError,
)
from dmpy_core.language.tracer.inspection import function_name, return_statements
from dmpy_core.language.tracer.labels import Label
from dmpy_core.language.tracer.values import (
    NUMBER_AS_TEXT,
    PLACEHOLDER,
    TracedTruth,
    nodes_of,
    wrap,
)

# An array of nodes, of shape () for a number, or a column of text.
type Argument = np.ndarray | Label
# Past this many paths, a function is traced again with each `if` joined where it ends.
_FEW_PATHS = 48


def argument_nodes(argument: Argument) -> list[Node]:
    """The graph of each element of an argument, in flat order."""
    return [argument.node] if isinstance(argument, Label) else list(argument.flat)


@dataclass(frozen=True)
class Call:
    """A function's arguments and results as graphs. `leading` results are states or predictions."""

    function: Callable[..., Any]
    arguments: Mapping[str, Argument]
    leading: int
    results: list[np.ndarray]
    faults: Faults
    prints: bool = False

    @property
    def is_vector(self) -> bool:
        """Whether its one state or prediction is an array, so that a returned list means that."""
        return self.leading == 1 and self.results[0].ndim > 0

    @property
    def nodes(self) -> list[Node]:
        """The graphs of all its faults, arguments and results."""
        parts = [*self.arguments.values(), *self.results]
        return [*self.faults.values(), *(each for part in parts for each in argument_nodes(part))]

    @property
    def names(self) -> list[str | None]:
        """The variable under which each result is returned, or None for an expression."""
        return result_names(self.function, self.leading, len(self.results))


def run(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Call a function with arguments by name, whichever way it takes them."""
    signature = inspect.signature(function)
    bound = inspect.BoundArguments(signature, dict(arguments))  # type: ignore[arg-type]
    return branching.enter(function, *bound.args, **bound.kwargs)


def result_names(function: Callable[..., Any], leading: int, count: int = 0) -> list[str | None]:
    """The name of each result, from the last `return` that gives it one, or None.

    The first `leading` results are states or predictions. With `count`, only statements that return
    that many are read.
    """
    names: dict[int, str] = {}
    for items in return_statements(function):
        if len(items) == leading + 1 and isinstance(others := items[-1], list):
            items = [*items[:-1], *others]
        if count and len(items) != count:
            continue
        names |= {position: item for position, item in enumerate(items) if isinstance(item, str)}
    length = max(count, leading, max(names, default=-1) + 1)
    return [names.get(position) for position in range(length)]


def split_results(function: Callable[..., Any], leading: int, is_vector: bool) -> Callable:
    """A function from what `function` returned to its separate results.

    `is_vector` says that a bare list is one vector, and not a list of results.
    """
    last_items = [each[-1] for each in return_statements(function) if len(each) == leading + 1]
    has_list_of_others = not any(isinstance(item, str) for item in last_items)

    def split(returned: Any) -> list[Any]:
        if returned is None:
            raise ValueError(f"{function_name(function)} ends without returning anything")
        return [as_list(item) for item in separate(returned)]

    def separate(returned: Any) -> list[Any]:
        is_list = isinstance(returned, list)
        is_flat = is_list and not any(isinstance(item, list | np.ndarray) for item in returned)
        if not (isinstance(returned, tuple) or (is_list and not (is_vector and is_flat))):
            return [returned]
        if has_list_of_others and len(returned) == leading + 1 and isinstance(returned[-1], list):
            return [*returned[:-1], *returned[-1]]
        return list(returned)

    def as_list(item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        if item and item.keys() == set(range(len(item))):
            return [item[option] for option in range(len(item))]
        raise ModelError(
            f"{function_name(function)} returns a dictionary with the keys {listing(item)}. "
            "Return the probabilities of options as a list or array, from option 0 up: [p0, p1]. "
            "Return states and outputs one after another: return q, pe."
        )

    return split


def _traced(argument: Argument) -> Any:
    is_truth = not isinstance(argument, Label) and argument.ndim == 0 and argument.item().is_truth
    return TracedTruth(argument.item()) if is_truth else wrap(argument)


def trace_call(
    function: Callable[..., Any], arguments: Mapping[str, Argument], leading: int, is_vector: bool
) -> Call:
    """Run a function on graphs. Raises a ModelError, with the line, if that cannot be done.

    It must return at least `leading` results. `is_vector` is as in `split_results`.
    """
    name = function_name(function)
    split = split_results(function, leading, is_vector)
    signature = inspect.signature(function)
    adapters: list[Adapter] = []

    def explore(join_early: bool, limit: int) -> tuple[list[np.ndarray], Faults]:
        adapters.append(Adapter(join_early))
        adapted = adapters[-1].adapt(function)

        def one_path() -> list[np.ndarray]:
            fresh = inspect.BoundArguments(signature, {k: _traced(v) for k, v in arguments.items()})  # type: ignore[arg-type]
            returned = branching.enter(adapted, *fresh.args, **fresh.kwargs)
            adapters[-1].copies.refuse_changes(name)
            return [nodes_of(item) for item in split(returned)]

        return branching.explore(one_path, join, limit)

    def explore_quickly() -> tuple[list[np.ndarray], Faults]:
        with contextlib.suppress(TooManyPathsError):
            return explore(False, _FEW_PATHS)
        try:
            return explore(True, MAX_PATHS)
        except TooManyPathsError:
            raise
        except (Exception, UntraceableError):
            # Joining turns constants into traced values, which cannot be a loop's length.
            return explore(False, MAX_PATHS)

    def join(condition: Node, yes: list[np.ndarray], no: list[np.ndarray]) -> list[np.ndarray]:
        shapes = [[item.shape for item in side] for side in (yes, no)]
        if len(yes) != len(no) or any(a and b and a != b for a, b in zip(*shapes, strict=True)):
            raise ModelError(
                f"{name} returns values of shapes {shapes[0]} on one branch and {shapes[1]} on "
                "another. Return the same values from every branch."
            )
        either = np.frompyfunc(lambda a, b: blend(condition, a, b), 2, 1)
        return [np.array(either(a, b), dtype=object) for a, b in zip(yes, no, strict=True)]

    try:
        results, faults = explore_quickly()
    except DmpyError:
        raise
    except UntraceableError as error:
        place = "" if isinstance(error, TooManyPathsError) else branching.place_of(error)
        problem = f"{name} cannot be compiled: {str(error).rstrip('.')}."
        raise ModelError(f"{problem}\n  at {place}" if place else problem) from None
    except Exception as error:
        problem = f"fails with {type(error).__name__}: {error}"
        if isinstance(error, KeyError) and PLACEHOLDER in problem:
            problem = f"cannot be compiled: {NUMBER_AS_TEXT}."
        raise ModelError(f"{name} {problem}\n  at {branching.place_of(error)}") from error
    if len(results) < leading:
        raise ModelError(
            f"{name} returns {len(results)} value(s), but must return {leading} first: one for "
            "each state (a learning function) or each response (an observation function)."
        )
    return Call(function, arguments, leading, results, faults, adapters[-1].prints)
