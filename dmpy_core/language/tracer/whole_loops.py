"""Recognises a likelihood written as one loop over trials, to say how to split it."""

import dis
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from dmpy_core.errors import DmpyError
from dmpy_core.language.tracer.branching import is_users_file
from dmpy_core.language.tracer.inspection import function_name
from dmpy_core.language.tracer.rewriting import codes_in

# What Python says when a trial's number is treated as a whole column.
_AS_A_COLUMN = re.compile(
    r"'(Value|TracedTruth|Label)' (object )?(has no len|is not iterable|is not subscriptable)"
    r"|loop must have a fixed length|must take the outcome first"
)
_HOW_TO_SPLIT = """\
{name} has a loop. If that runs over trials and sums a likelihood, split it: a model is two \
functions of one trial, and dmpy-core runs the loop.
    def learn(outcome, trial, choice, q, alpha):   # the lines that update
        q[choice] += alpha * (outcome - q[choice])
        return q
    def choose(q, beta):                           # the lines that give the probabilities
        return np.exp(beta * q) / np.exp(beta * q).sum()
    dm.Model(learn, choose, states={{"q": [0.5, 0.5]}}, parameters={{...}})
What is set before the loop goes in `states`; the log and the sum go. See "From a loop over \
trials" in docs/writing-a-model.md."""


def _has_loop(function: Any, seen: set[Any]) -> bool:
    """In the function itself, or in a function of the user's that it calls."""
    function = inspect.unwrap(getattr(function, "func", function))
    function = getattr(function, "__func__", function)
    is_new = inspect.isfunction(function) and function not in seen
    if not (is_new and is_users_file(function.__code__.co_filename)):
        return False
    seen.add(function)
    steps = [step for code in codes_in(function.__code__) for step in dis.get_instructions(code)]
    called = [function.__globals__.get(s.argval) for s in steps if s.opname == "LOAD_GLOBAL"]
    return any(step.opname == "JUMP_BACKWARD" for step in steps) or any(
        _has_loop(each, seen) for each in called if inspect.isfunction(each)
    )


@contextmanager
def explaining_loops(
    functions: Iterable[Callable[..., Any] | None], has_states: bool
) -> Iterator[None]:
    """Adds advice on splitting a loop over trials to any error that such a loop would cause."""
    try:
        yield
    except DmpyError as error:
        looping = [each for each in functions if _has_loop(each, set())]
        if not looping or (has_states and not _AS_A_COLUMN.search(str(error))):
            raise
        advice = _HOW_TO_SPLIT.format(name=function_name(looping[0]))  # type: ignore[arg-type]
        raise type(error)(f"{error}\n{advice}") from error.__cause__
