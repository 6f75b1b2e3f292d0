"""NumPy and SciPy functions for models, in forms that choose without branching."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dmpy_core.language.values import ARRAY_FUNCTIONS, elementwise, reduction, wrap


def where(condition: Any, *sides: Any) -> Any:
    if not sides:
        return np.nonzero(np.array(condition, dtype=object).astype(bool))
    return elementwise("where", condition, *sides)


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return wrap(a).clip(min if a_min is None else a_min, max if a_max is None else a_max)


def mean(a: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    elements = np.array(a, dtype=object)
    count = elements.size if axis is None else elements.shape[axis]
    return reduction("add", a, axis, keepdims) / count


def var(a: Any, axis: int | None = None, ddof: int = 0) -> Any:
    squares = (wrap(a) - mean(a, axis, keepdims=True)) ** 2
    count = squares.size if axis is None else squares.shape[axis]
    return reduction("add", squares, axis) / (count - ddof)


def _position_of_best(beats: str, a: Any, axis: int | None = None) -> Any:
    elements = np.array(a, dtype=object)
    rows = elements.ravel() if axis is None else np.moveaxis(elements, axis, 0)
    best, position = rows[0], wrap(np.zeros(np.shape(rows)[1:], dtype=int))
    for index, row in enumerate(rows[1:], start=1):
        is_better = elementwise(beats, row, best)
        best, position = where(is_better, row, best), where(is_better, index, position)
    return position


def softmax(x: Any, axis: int | None = None) -> Any:
    """exp(x) as shares of their sum."""
    x = wrap(x)
    # The tracer finds the stable form by itself; plain numbers need the shift.
    is_plain = all(isinstance(each, float | int) for each in np.array(x, dtype=object).flat)
    weights = (x - reduction("maximum", x, axis, keepdims=True) if is_plain else x).exp()
    return weights / reduction("add", weights, axis, keepdims=True)


def logsumexp(a: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    return reduction("logaddexp", a, axis, keepdims)


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return abs(wrap(a) - b) <= atol + rtol * abs(wrap(b))


def _filled_like(value: float) -> Callable[..., Any]:
    return lambda a, dtype=None: wrap(np.full(np.array(a, dtype=object).shape, value))


def _reducing(op: str) -> Callable[..., Any]:
    return lambda a, axis=None, keepdims=False: reduction(op, a, axis, keepdims)


def _dot(a: Any, b: Any) -> Any:
    return wrap(np.dot(np.array(wrap(a), dtype=object), np.array(wrap(b), dtype=object)))


ARRAY_FUNCTIONS.update(
    {
        np.where: where,
        np.clip: clip,
        np.mean: mean,
        np.var: var,
        np.std: lambda a, axis=None, ddof=0: var(a, axis, ddof).sqrt(),
        np.sum: _reducing("add"),
        np.prod: _reducing("multiply"),
        np.max: _reducing("maximum"),
        np.amax: _reducing("maximum"),
        np.min: _reducing("minimum"),
        np.amin: _reducing("minimum"),
        np.any: lambda a, axis=None: reduction("logical_or", wrap(a) != 0, axis),
        np.all: lambda a, axis=None: reduction("logical_and", wrap(a) != 0, axis),
        np.argmax: partial(_position_of_best, "greater"),
        np.argmin: partial(_position_of_best, "less"),
        np.dot: _dot,
        np.copy: lambda a: wrap(a).copy(),
        np.round: lambda a, decimals=0: wrap(a).round(decimals),
        np.around: lambda a, decimals=0: wrap(a).round(decimals),
        np.isclose: isclose,
        np.nan_to_num: lambda x, nan=0.0: where(elementwise("isnan", x), nan, x),
        np.zeros_like: _filled_like(0.0),
        np.empty_like: _filled_like(0.0),
        np.ones_like: _filled_like(1.0),
        np.full_like: lambda a, fill_value, dtype=None: _filled_like(0.0)(a) + fill_value,
        np.linalg.norm: lambda x: reduction("add", wrap(x) ** 2).sqrt(),
    }
)
