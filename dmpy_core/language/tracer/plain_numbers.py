"""A traced argument's values, as the numbers that a user's own loop would pass."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dmpy_core.language.tracer.calls import Argument
from dmpy_core.language.tracer.labels import Label
from dmpy_core.language.tracer.values import Real, Truth, Whole, wrap


def with_tensor_methods(argument: Argument, values: Iterable[Any]) -> Any:
    """An argument with these values, as numbers that also have Theano's methods."""
    numbers = [float(number) for value in values for number in np.ravel(value)]
    if isinstance(argument, Label):
        return argument.labels[int(numbers[0])] if numbers[0] >= 0 else Real(np.nan)
    if argument.ndim == 0 and argument.flat[0].is_truth:
        return Truth(numbers[0])
    if argument.ndim == 0 and argument.flat[0].op == "column" and numbers[0].is_integer():
        return Whole(numbers[0])
    return wrap(np.reshape(numbers, argument.shape))


def as_python(argument: Argument, numbers: np.ndarray) -> Any:
    """An argument with these values, as Python's own bool, int, float or text, or an array."""
    if isinstance(argument, Label):
        return argument.labels[int(numbers[0])] if numbers[0] >= 0 else np.nan
    if argument.ndim:
        return numbers.reshape(argument.shape).copy()
    node, number = argument.flat[0], float(numbers[0])
    if node.is_truth:
        return bool(number)
    return int(number) if node.op in ("column", "constant") and number.is_integer() else number


def as_numpy(whole: set[str]) -> Callable[[Argument, np.ndarray], Any]:
    """A function like `as_python` that gives NumPy's numbers; integers for the columns `whole`."""

    def form(argument: Argument, numbers: np.ndarray) -> Any:
        value = as_python(argument, numbers)
        if isinstance(argument, Label) or argument.ndim:
            return value
        if isinstance(value, bool):
            return np.bool_(value)
        key = argument.flat[0].key if argument.flat[0].op == "column" else ("", "")
        is_whole = key[0] == "trial" or (key[0] == "data" and key[1] in whole)
        return np.array(value if is_whole else float(value))[()]

    return form
