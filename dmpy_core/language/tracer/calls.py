"""One call of a user's function: traced into a graph, or run as plain Python."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dmpy_core.errors import DmpyError, ModelError, listing
from dmpy_core.graph import arrays
from dmpy_core.graph.functions import blend
from dmpy_core.graph.nodes import Node
from dmpy_core.language.tracer import branching, large_arrays
from dmpy_core.language.tracer.adapting import Adapter
from dmpy_core.language.tracer.branching import (
    MAX_PATHS,
    Faults,
    NeedsElementsError,
    NeedsLoopError,
    TooManyPathsError,
    UntraceableError,
)
from dmpy_core.language.tracer.inspection import function_name, return_statements
from dmpy_core.language.tracer.labels import Label
from dmpy_core.language.tracer.large_arrays import LargeArray
from dmpy_core.language.tracer.values import (
    AS_WHOLE,
    NUMBER_AS_TEXT,
    PLACEHOLDER,
    TracedTruth,
    nodes_of,
    wrap,
)


@dataclass(frozen=True, eq=False)
class ArrayGraph:
    """A large array as one node. It has the attributes of an array of nodes that are used here."""

    node: Node
    shape = property(lambda self: self.node.shape)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    flat = property(lambda self: [self.node])


# An array of nodes, of shape () for a number; or a large array.
type Graphs = np.ndarray | ArrayGraph
type Argument = Graphs | Label  # a label is a column of text
# The most numbers in an array that is taken one by one, as some operations need.
MOST_ELEMENTS = 1000
# Past this many paths, a function is traced again with each `if` joined where it ends.
_FEW_PATHS = 48
type _Explored = tuple[list[Graphs], Faults]


def argument_nodes(argument: Argument) -> list[Node]:
    """The graph of each element of an argument, in flat order."""
    return [argument.node] if isinstance(argument, Label) else list(argument.flat)


def elements_of(graphs: Graphs) -> np.ndarray:
    """With a node for each element."""
    if not isinstance(graphs, ArrayGraph):
        return graphs
    nodes = [arrays.element(graphs.node, position) for position in np.ndindex(graphs.shape)]
    return np.array(nodes, dtype=object).reshape(graphs.shape)


def whole_of(graphs: Graphs) -> Node:
    """As one node."""
    return graphs.node if isinstance(graphs, ArrayGraph) else arrays.stacked(graphs.tolist())


@dataclass(frozen=True)
class Call:
    """A function's arguments and results as graphs. `leading` results are states or predictions."""

    function: Callable[..., Any]
    arguments: Mapping[str, Argument]
    leading: int
    results: list[Graphs]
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
        is_flat = is_list and not any(
            isinstance(item, list | np.ndarray | LargeArray) for item in returned
        )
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
    if isinstance(argument, ArrayGraph):
        return LargeArray.of(argument.node)
    is_truth = not isinstance(argument, Label) and argument.ndim == 0 and argument.item().is_truth
    return TracedTruth(argument.item()) if is_truth else wrap(argument)


def _graphs(result: Any) -> Graphs:
    if isinstance(result, list | tuple):
        result = wrap(result)
    is_large = isinstance(result, LargeArray) and result.size > large_arrays.MOST_UNROLLED
    return ArrayGraph(result.graph) if is_large else nodes_of(result)


@contextlib.contextmanager
def _keeping_arrays_whole() -> Iterator[None]:
    token = AS_WHOLE.set(large_arrays.as_large)
    try:
        yield
    finally:
        AS_WHOLE.reset(token)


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

    def explore(given: Mapping[str, Argument], join_early: bool, limit: int) -> _Explored:
        adapters.append(Adapter(join_early))
        adapted = adapters[-1].adapt(function)

        def one_path() -> list[Graphs]:
            fresh = inspect.BoundArguments(signature, {k: _traced(v) for k, v in given.items()})  # type: ignore[arg-type]
            returned = branching.enter(adapted, *fresh.args, **fresh.kwargs)
            adapters[-1].copies.refuse_changes(name)
            return [_graphs(item) for item in split(returned)]

        return branching.explore(one_path, join, limit)

    def explore_quickly(given: Mapping[str, Argument]) -> _Explored:
        with contextlib.suppress(TooManyPathsError, NeedsLoopError):
            return explore(given, False, _FEW_PATHS)
        try:
            return explore(given, True, MAX_PATHS)
        except (TooManyPathsError, NeedsElementsError):
            raise
        except (Exception, UntraceableError) as error:
            # Joining turns constants into traced values, which cannot be an array's size.
            try:
                return explore(given, False, MAX_PATHS)
            except NeedsLoopError:
                raise error from None

    def explore_arrays() -> _Explored:
        """With large arrays whole if that can be done, and else one element at a time."""
        try:
            with _keeping_arrays_whole():
                return explore_quickly(arguments)
        except (TooManyPathsError, DmpyError):
            raise
        except (Exception, UntraceableError):
            if any(
                isinstance(x, ArrayGraph) and x.size > MOST_ELEMENTS for x in arguments.values()
            ):
                raise
        return explore_quickly(
            {k: x if isinstance(x, Label) else elements_of(x) for k, x in arguments.items()}
        )

    def join(condition: Node, yes: list[Graphs], no: list[Graphs]) -> list[Graphs]:
        shapes = [[item.shape for item in side] for side in (yes, no)]
        if len(yes) != len(no) or any(a and b and a != b for a, b in zip(*shapes, strict=True)):
            raise ModelError(
                f"{name} returns values of shapes {shapes[0]} on one branch and {shapes[1]} on "
                "another. Return the same values from every branch."
            )
        return [_either(condition, a, b) for a, b in zip(yes, no, strict=True)]

    try:
        results, faults = explore_arrays()
    except NeedsElementsError as error:
        raise ModelError(
            f"{name} cannot be compiled: an array of over {MOST_ELEMENTS:,} numbers does not take "
            f"{error}. Use indexing, arithmetic, sum, max, mean and matrix products.\n"
            f"  at {branching.place_of(error)}"
        ) from None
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


def _either(condition: Node, yes: Graphs, no: Graphs) -> Graphs:
    if isinstance(yes, ArrayGraph) or isinstance(no, ArrayGraph):
        shape = yes.shape or no.shape
        sides = (
            whole_of(x) if x.shape else arrays.tabulated(whole_of(x), shape) for x in (yes, no)
        )
        return ArrayGraph(arrays.merged(condition, *sides))
    return np.array(np.frompyfunc(partial(blend, condition), 2, 1)(yes, no), dtype=object)
