"""Native Python branches on traced values.

The function is run once for each way that its conditions can go, and the results are joined.
Python itself does the running, so every construct means what it always does.
"""

import linecache
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from dmpy_core.errors import ModelError
from dmpy_core.graph.nodes import ONE, ZERO, Node, equal, substitute, truth, where

MAX_PATHS = 4096
_MAX_DECISIONS = 400
_PACKAGE = str(Path(__file__).parents[2])
_LANGUAGE = tuple(str(Path(_PACKAGE, name)) for name in ("graph", "language", "tensor.py"))
_LIBRARIES = (_PACKAGE, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), "<frozen")
_FAULTS = (
    ArithmeticError,
    AssertionError,
    LookupError,
    RuntimeError,
    UnboundLocalError,
    ValueError,
)

# A fault is a condition under which plain Python would have raised, filed under its message.
type Faults = dict[str, Node]


class UntraceableError(BaseException):
    """Something that has no compiled form. A user's `except Exception` must not swallow it."""


class TooManyPathsError(UntraceableError):
    """The conditions of a function can go more ways than we are willing to run."""

    def __init__(self) -> None:
        super().__init__(
            f"its conditions can go more than {MAX_PATHS} ways. Write those inside loops, and "
            "masks, as np.where(condition, a, b)"
        )


class NeedsLoopError(UntraceableError):
    """A loop's length is decided as it runs, and it has not been rewritten by `loops.py`."""

    def __init__(self) -> None:
        super().__init__(
            "a loop must have a fixed length, unless it is a `while` or a `for ... in range(...)` "
            "statement with no `return` or `else`, in a function whose source can be read"
        )


class NeedsElementsError(UntraceableError):
    """Something was done to a large array that can only be done to its elements one by one."""


@dataclass
class _Path:
    """One run of a function, with one answer to each of its conditions."""

    script: list[bool]  # the answers to give at the first decisions; later ones are True
    known: dict[Node, Node]  # the conditions, and the values, that the decisions so far imply
    limit: int = MAX_PATHS
    decisions: list[tuple[Node, bool]] = field(default_factory=list)
    faults: Faults = field(default_factory=dict)
    open_index_at: int | None = None  # decisions made when a list of unknown length was indexed
    result: Any = None
    error: Exception | None = None


_PATH: ContextVar[_Path] = ContextVar("path")


def is_users_file(path: str) -> bool:
    """Whether a source file is the user's own, and not that of an installed library."""
    return not path.startswith(_LIBRARIES)


def describe_line(code: CodeType, number: int) -> str:
    """The file, line number, function and text of a line, for an error message."""
    line = linecache.getline(code.co_filename, number).strip()
    # The closures that join branches are no part of what the user wrote.
    name = code.co_qualname.split(".<locals>.__branch__")[0].rpartition(".")[2]
    place = f"{Path(code.co_filename).name}, line {number}, in {name}"
    return f"{place}:\n    {line}" if line else place


def _place(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The innermost line of the user's, or else the outermost of a ready-made function."""
    outermost = None
    for frame, number in frames:
        if frame.f_code is _ENTRY:
            break
        if is_users_file(frame.f_code.co_filename):
            return describe_line(frame.f_code, number)
        if not frame.f_code.co_filename.startswith(_LANGUAGE):
            outermost = frame.f_code, number
    return describe_line(*outermost) if outermost else "the model"


def enter(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a model's function. No line outside this call is blamed for what happens in it."""
    return function(*args, **options)


_ENTRY = enter.__code__


def current_place() -> str:
    """The user's line that is running now."""
    return _place(traceback.walk_stack(sys._getframe()))


def place_of(error: BaseException) -> str:
    """The user's line that raised an error."""
    return _place(reversed(list(traceback.walk_tb(error.__traceback__))))


def decide(value: Node) -> bool:
    """Which way a condition goes on the path now being run. `explore` later runs the other way."""
    path, condition = _PATH.get(), truth(value)
    if condition.op == "logical_not":
        return not decide(condition.args[0])
    settled = substitute([condition], path.known)[0] if path.known else condition
    if settled.is_constant:
        return bool(settled.key)
    position = len(path.decisions)
    if position >= _MAX_DECISIONS:
        raise NeedsLoopError
    if position >= path.limit:  # each decision is one more path
        raise TooManyPathsError
    answer = path.script[position] if position < len(path.script) else True
    path.decisions.append((condition, answer))
    path.known[condition] = ONE if answer else ZERO
    if condition.op == ("equal" if answer else "not_equal"):
        variable, constant = sorted(condition.args, key=lambda arg: arg.is_constant)
        if constant.is_constant:
            path.known[variable] = constant
    return answer


def decide_index(index: Node, length: int | None = None) -> int:
    """The position that an index holds on this path.

    Without a length, as for a Python list, positions are tried until one raises IndexError.
    """
    path = _PATH.get()
    for position in range(_MAX_DECISIONS if length is None else length):
        before = len(path.decisions)
        if decide(equal(index, position)):
            if length is None and len(path.decisions) > before:
                path.open_index_at = len(path.decisions)
            return position
    raise IndexError(f"an index is not a whole number from 0 to {(length or 0) - 1}")


def add_faults(faults: Faults) -> None:
    """Record, on the path now being run, conditions under which plain Python would raise."""
    path = _PATH.get()
    for message, condition in faults.items():
        if condition.free:
            raise NeedsElementsError("an operation that can fail on some elements")
        path.faults[message] = path.faults.get(message, ZERO) | condition


def add_index_fault(is_outside: Node, length: int) -> None:
    """Record where an index on the line now running is no position along an axis."""
    message = f"an index is not a whole number from 0 to {length - 1}"
    add_faults({f"IndexError: {message}\n  at {current_place()}": is_outside})


def explore(
    run: Callable[[], Any], join: Callable[[Node, Any, Any], Any], limit: int = MAX_PATHS
) -> tuple[Any, Faults]:
    """Run every path of `run`, and give the joined result and the faults.

    `join(condition, yes, no)` merges the results of two sides. A path that raises becomes a fault,
    unless every path does. More than `limit` paths raise a TooManyPathsError.
    """
    outer = _PATH.get(None)
    count, limit = 0, outer.limit if outer else limit

    def follow(script: list[bool]) -> _Path:
        nonlocal count
        count += 1
        path = _Path(script, dict(outer.known) if outer else {}, limit)
        token = _PATH.set(path)
        try:
            path.result = run()
        except Exception as e:
            if isinstance(e, ModelError) or not (isinstance(e, _FAULTS) or type(e) is Exception):
                raise
            path.error = e
            path.faults[f"{type(e).__name__}: {e}\n  at {place_of(e)}"] = ONE
        finally:
            _PATH.reset(token)
        if count > limit:
            raise TooManyPathsError
        return path

    def subtree(path: _Path, depth: int) -> _Path:
        """Everything below the first `depth` decisions of a path that has been run."""
        merged = path
        for position in reversed(range(depth, len(path.decisions))):
            ran_off_list = isinstance(path.error, IndexError) and path.open_index_at == position + 1
            if ran_off_list and position + 1 == len(path.decisions):
                continue
            script = [answer for _, answer in path.decisions[:position]] + [False]
            other = subtree(follow(script), position + 1)
            merged = _joined(path.decisions[position][0], merged, other, join)
        return merged

    whole = subtree(follow([]), 0)
    if whole.error is not None:
        raise whole.error
    return whole.result, whole.faults


def _joined(condition: Node, yes: _Path, no: _Path, join: Callable[..., Any]) -> _Path:
    merged = _Path([], {})
    for message in yes.faults | no.faults:
        sides = [side.faults.get(message, ZERO) for side in (yes, no)]
        merged.faults[message] = where(condition, *sides)
    if yes.error is None and no.error is None:
        merged.result = join(condition, yes.result, no.result)
    else:
        survivor = no if no.error is None else yes
        merged.result, merged.error = survivor.result, survivor.error
    return merged
