"""NumPy and SciPy functions for models, in forms that choose without branching."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from dmpy_core.language.tracer import large_arrays
from dmpy_core.language.tracer.large_arrays import LargeArray
from dmpy_core.language.tracer.values import (
    ARRAY_FUNCTIONS,
    Value,
    WholeArray,
    elementwise,
    is_boolean,
    reduction,
    wrap,
)

_LARGEST = float(np.finfo(float).max)


def where(condition: Any, *sides: Any) -> Any:
    """`np.where`. With only a condition, it branches on each element."""
    if not sides:
        return np.nonzero(np.array(condition, dtype=object).astype(bool))
    return elementwise("where", condition, *sides)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, **options: Any) -> Any:
    return wrap(a).clip(**{"min": a_min, "max": a_max} | options)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


def _take(a: Any, indices: Any, axis: int | None = None) -> Any:
    elements = wrap(a).ravel() if axis is None else wrap(a)
    return elements[(slice(None),) * ((axis or 0) % elements.ndim) + (indices,)].copy()


def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    position = obj.__index__() if np.ndim(obj) == 0 and not isinstance(obj, slice) else obj
    return wrap(np.delete(np.array(arr, dtype=object), position, axis))


def _mean(a: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    a = wrap(a)
    count = np.size(a) if axis is None else a.shape[axis]
    return reduction("add", a, axis, keepdims) / count


def _var(a: Any, axis: int | None = None, ddof: int = 0) -> Any:
    squares = (wrap(a) - _mean(a, axis, keepdims=True)) ** 2
    count = squares.size if axis is None else squares.shape[axis]
    return reduction("add", squares, axis) / (count - ddof)


def _sort(a: Any, axis: int = -1) -> Any:
    """An insertion sort that makes every comparison, so that no step depends on the values."""
    rows = list(wrap(np.moveaxis(np.array(a, dtype=object), axis, 0)))
    for end in range(1, len(rows)):
        for i in range(end, 0, -1):
            swap = rows[i] < rows[i - 1]
            rows[i - 1], rows[i] = (
                where(swap, rows[i], rows[i - 1]),
                where(swap, rows[i - 1], rows[i]),
            )
    return wrap(np.moveaxis(np.array(rows, dtype=object), 0, axis))


def _median(a: Any, axis: int | None = None) -> Any:
    elements = np.array(a, dtype=object)
    rows = _sort(elements.ravel() if axis is None else np.moveaxis(elements, axis, 0), 0)
    return (rows[len(rows) // 2] + rows[(len(rows) - 1) // 2]) / 2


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
    if isinstance(x, LargeArray) and x.size > large_arrays.MOST_OPTIONS:
        return (x - logsumexp(x, axis, keepdims=True)).exp()
    # The tracer finds the stable form by itself; plain numbers need the shift.
    is_plain = not any(isinstance(each, Value) for each in np.array(x, dtype=object).flat)
    weights = (x - reduction("maximum", x, axis, keepdims=True) if is_plain else x).exp()
    return weights / reduction("add", weights, axis, keepdims=True)


def logsumexp(a: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """`scipy.special.logsumexp`, for traced values."""
    return reduction("logaddexp", a, axis, keepdims)


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return abs(wrap(a) - b) <= atol + rtol * abs(wrap(b))


def _filled_like(value: float) -> Callable[..., Any]:
    def filled(a: Any, dtype: Any = None) -> Any:
        a = wrap(a)
        is_mask = a.is_mask if isinstance(a, LargeArray) else all(map(is_boolean, np.ravel(a)))
        return wrap(np.full(a.shape, value, bool if dtype is None and is_mask else dtype))

    return filled


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """`np.full`, where the value may be traced."""
    filled = wrap(np.zeros(shape))
    if isinstance(filled, LargeArray) and not is_boolean(fill_value):
        filled[...] = fill_value
    else:
        filled = wrap(np.broadcast_to(np.array(fill_value, dtype=object), shape))
    return filled if dtype is None else filled.astype(dtype)


def _nan_to_num(
    x: Any, nan: float = 0.0, posinf: float = _LARGEST, neginf: float = -_LARGEST
) -> Any:
    finite = where(wrap(x) == np.inf, posinf, where(wrap(x) == -np.inf, neginf, x))
    return where(elementwise("isnan", x), nan, finite)


def _isin(element: Any, test_elements: Any) -> Any:
    tests = [wrap(element) == each for each in np.array(test_elements, dtype=object).flat]
    return reduce(partial(elementwise, "logical_or"), tests, wrap(False))


def _solve(a: Any, b: Any) -> Any:
    """Gauss-Jordan elimination, with the largest pivot chosen without branching."""
    rows = list(wrap(np.column_stack([np.array(a, dtype=object), np.array(b, dtype=object)])))
    for i in range(len(rows)):
        for j in range(i + 1, len(rows)):
            swap = abs(rows[j][i]) > abs(rows[i][i])
            rows[i], rows[j] = where(swap, rows[j], rows[i]), where(swap, rows[i], rows[j])
        unit = rows[i] / rows[i][i]
        rows = [unit if j == i else row - row[i] * unit for j, row in enumerate(rows)]
    return wrap(rows)[:, len(rows) :].reshape(np.array(b, dtype=object).shape)


def _reducing(op: str) -> Callable[..., Any]:
    return lambda a, axis=None, keepdims=False: reduction(op, a, axis, keepdims)


def _dot(a: Any, b: Any) -> Any:
    return wrap(np.dot(np.array(wrap(a), dtype=object), np.array(wrap(b), dtype=object)))


ARRAY_FUNCTIONS.update(
    {
        np.where: where,
        np.clip: _clip,
        np.mean: _mean,
        np.median: _median,
        np.sort: _sort,
        np.select: _select,
        np.take: _take,
        np.delete: _delete,
        np.var: _var,
        np.std: lambda a, axis=None, ddof=0: _var(a, axis, ddof).sqrt(),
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
        np.isclose: _isclose,
        np.allclose: lambda *args, **options: reduction("logical_and", _isclose(*args, **options)),
        np.nan_to_num: _nan_to_num,
        np.isin: _isin,
        np.count_nonzero: lambda a, axis=None: reduction("add", (wrap(a) != 0) * 1, axis),
        np.linalg.solve: _solve,
        np.linalg.inv: lambda a: _solve(a, np.eye(len(a))),
        np.zeros_like: _filled_like(0.0),
        np.empty_like: _filled_like(0.0),
        np.ones_like: _filled_like(1.0),
        np.full_like: lambda a, fill_value, dtype=None: full(np.shape(a), fill_value, dtype),
        np.linalg.norm: lambda x: reduction("add", wrap(x) ** 2).sqrt(),
    }
)


def _for_any_array(function: Callable[..., Any]) -> Callable[..., Any]:
    whole, by_element = large_arrays.FUNCTIONS[function], ARRAY_FUNCTIONS.get(function)

    def either(*args: Any, **options: Any) -> Any:
        given = [x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg])]
        if any(isinstance(each, WholeArray) for each in given):
            return whole(*args, **options)
        result = (by_element or function._implementation)(*args, **options)  # type: ignore[attr-defined]
        return wrap(result) if isinstance(result, np.ndarray) else result

    return either


ARRAY_FUNCTIONS.update({function: _for_any_array(function) for function in large_arrays.FUNCTIONS})
