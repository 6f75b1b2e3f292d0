"""Versions of the builtins, and of `math`, NumPy and SciPy, that accept traced values."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from dmpy_core.language.tracer import array_functions
from dmpy_core.language.tracer.branching import NeedsLoopError, UntraceableError
from dmpy_core.language.tracer.labels import Label
from dmpy_core.language.tracer.values import (
    NeedsNumberError,
    Value,
    WholeArray,
    as_node,
    elementwise,
    refuse_function,
    wrap,
)

MATH_TO_UFUNC = {
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "atanh": "arctanh",
    "asinh": "arcsinh",
    "pow": "power", "lgamma": "gammaln", "radians": "deg2rad", "degrees": "rad2deg",
    "remainder": "math.remainder",
}  # fmt: skip
_FROM_SHAPE = ("zeros", "ones", "eye", "identity", "arange", "linspace", "tri")


def is_traced(value: Any) -> bool:
    """Whether a value is traced, or is a list or an array that may hold traced values."""
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    if isinstance(value, np.ndarray):
        return value.dtype == object
    return isinstance(value, Value | WholeArray)


def when_traced(original: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls `replacement` if any argument is traced, and else `original`."""

    def either(*args: Any, **options: Any) -> Any:
        has_traced = is_traced([*args, *options.values()])
        return (replacement if has_traced else original)(*args, **options)

    # With a `dtype`, NumPy still takes the stand-in for `float` as a type.
    is_type = original in (float, int, bool)
    vars(either).update(__wrapped__=original, dtype=np.dtype(original) if is_type else None)
    return either


def _extreme(original: Callable[..., Any], beats: str) -> Callable[..., Any]:
    def better(best: Any, other: Any) -> Any:
        return array_functions.where(elementwise(beats, other, best), other, best)

    def extreme(*args: Any, **options: Any) -> Any:
        items = list(args[0]) if len(args) == 1 else args
        if options or not any(isinstance(item, Value) for item in items):
            return original(items, **options)
        return reduce(better, items)

    return extreme


class TracedRange:
    """A `range` with traced ends, which only a `for` statement can run through."""

    def __init__(self, *ends: Any) -> None:
        self.start, self.stop, step = (*((0, *ends) if len(ends) == 1 else ends), 1)[:3]
        self.step = wrap(step).__index__()

    def _refuse(self, *args: Any) -> NoReturn:
        raise NeedsLoopError

    __iter__ = __len__ = __getitem__ = _refuse


def _refuse_type(*args: Any) -> None:
    raise UntraceableError("a model's numbers have no int or float type to test. Test the value")


def _isinstance(value: Any, kinds: Any) -> bool:
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    kinds = tuple(getattr(kind, "__wrapped__", kind) for kind in kinds)
    if isinstance(value, Value):
        if isinstance(0, kinds) != isinstance(0.0, kinds):
            _refuse_type()
        value = "" if isinstance(value, Label) else 0.0
    return isinstance(np.empty(0) if isinstance(value, WholeArray) else value, kinds)


def _log(x: Any, base: Any = math.e) -> Any:
    return elementwise("log", x) / elementwise("log", base)


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    size = elementwise("maximum", abs(a), abs(b))
    return abs(a - b) <= elementwise("maximum", rel_tol * size, abs_tol)


def _array(elements: Any, dtype: Any = None, copy: bool | None = True) -> Any:
    converted = wrap(elements)
    if not hasattr(converted, "astype"):
        return np.array(elements)
    if dtype is not None and np.dtype(getattr(dtype, "__wrapped__", dtype)).kind in "biu":
        return converted.astype(dtype)
    return converted.copy() if copy else converted


def _from_shape(create: Callable[..., Any], *args: Any, dtype: Any = None, **options: Any) -> Any:
    return _array(create(*args, **options), dtype)


def library_call(name: str, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call a library's function. If it fails on traced values, refuse it under `name`."""
    try:
        return function(*args, **options)
    except (TypeError, AttributeError, NeedsNumberError) as error:
        if not is_traced([*args, *options.values()]):
            raise
        is_of_arguments = isinstance(error, TypeError) and " argument" in str(error)
        refuse_function(f"{name}, with these arguments," if is_of_arguments else name)


def numpy_call(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a NumPy function, or our version of it, with lists of traced values as arrays."""
    name = f"numpy's {getattr(function, '__name__', 'function')}"
    converted = [
        wrap(arg)
        if isinstance(arg, list) and not any(map(np.ndim, arg)) and is_traced(arg)
        else arg
        for arg in args
    ]
    if function in array_functions.ARRAY_FUNCTIONS and is_traced(args):
        function = array_functions.ARRAY_FUNCTIONS[function]
    result = library_call(name, function, *converted, **options)
    is_numeric = isinstance(result, np.ndarray) and result.dtype.kind in "biufO"
    return wrap(result) if is_numeric else result


class Ufunc:
    """A NumPy or SciPy ufunc that also takes lists of traced values."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc = ufunc

    def __call__(self, *args: Any, **options: Any) -> Any:
        """Apply the ufunc, with lists among the arguments made into arrays."""
        return self._ufunc(*map(wrap, args), **options)

    def __getattr__(self, name: str) -> Any:
        return partial(numpy_call, getattr(self._ufunc, name))


BUILTINS: dict[str, Any] = {
    "max": _extreme(max, "greater"),
    "min": _extreme(min, "less"),
    "float": when_traced(float, lambda x: wrap(as_node(x))),
    "int": when_traced(int, lambda x: wrap(as_node(x)).trunc()),
    "bool": when_traced(bool, lambda x: wrap(as_node(x)) != 0),
    "range": when_traced(range, TracedRange),
    "type": when_traced(type, _refuse_type),
    "isinstance": _isinstance,
    "print": lambda *args, **options: None,
}
NUMPY: dict[str, Any] = {
    "array": _array,
    "asarray": partial(_array, copy=False),
    "empty": partial(_from_shape, np.zeros),
    "full": array_functions.full,
    "float64": BUILTINS["float"],
    "int64": BUILTINS["int"],
    **{name: partial(_from_shape, getattr(np, name)) for name in _FROM_SHAPE},
}
MATH: dict[str, Any] = {"log": _log, "fsum": sum, "prod": math.prod, "isclose": _isclose}
SCIPY: dict[str, Any] = {
    "softmax": array_functions.softmax,
    "log_softmax": lambda x, axis=None: wrap(x) - array_functions.logsumexp(x, axis, True),
    "logsumexp": array_functions.logsumexp,
}
PANDAS: dict[str, Any] = {
    "isna": lambda x: wrap(x) != wrap(x),
    "notna": lambda x: wrap(x) == wrap(x),
}
