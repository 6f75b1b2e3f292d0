"""A copy of a user's function in which `math`, NumPy and the builtins accept traced values.

Only the names that the function sees are swapped. The function and its module stay as they are.
"""

import builtins
import math
from collections.abc import Callable, Iterator
from functools import partial, reduce, wraps
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dmpy_core.language import array_functions, branching, functions
from dmpy_core.language.branching import UntraceableError
from dmpy_core.language.graph import Node
from dmpy_core.language.values import Label, Value, as_node, elementwise, wrap

_MATH_TO_UFUNC = {
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "atanh": "arctanh",
    "pow": "power", "lgamma": "gammaln", "radians": "deg2rad", "degrees": "rad2deg",
}  # fmt: skip
_FROM_SHAPE = ("zeros", "ones", "eye", "identity", "arange", "linspace", "tri")


def _is_traced(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_traced, value))
    if isinstance(value, np.ndarray):
        return value.dtype == object
    return isinstance(value, Value)


def _when_traced(original: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any, **options: Any) -> Any:
        is_traced = _is_traced([*args, *options.values()])
        return (replacement if is_traced else original)(*args, **options)

    either.__wrapped__ = original  # type: ignore[attr-defined]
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


def _refuse_range(*args: Any) -> None:
    raise UntraceableError("a loop must have a fixed length, not one that values decide")


def _isinstance(value: Any, kinds: Any) -> bool:
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    kinds = tuple(getattr(kind, "__wrapped__", kind) for kind in kinds)
    if isinstance(value, Value):
        value = "" if isinstance(value, Label) else 0.0
    return isinstance(value, kinds)


def _log(x: Any, base: Any = math.e) -> Any:
    return elementwise("log", x) / elementwise("log", base)


def _array(elements: Any, dtype: Any = None, copy: bool | None = True) -> Any:
    converted = wrap(elements)
    if not hasattr(converted, "astype"):
        return np.array(elements)
    if dtype is not None and np.dtype(getattr(dtype, "__wrapped__", dtype)).kind in "biu":
        return converted.astype(dtype)
    return converted.copy() if copy else converted


def _from_shape(create: Callable[..., Any], *args: Any, dtype: Any = None, **options: Any) -> Any:
    return _array(create(*args, **options), dtype)


def _numpy_call(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Lists of traced values become arrays, so that NumPy hands the call to them."""
    converted = [
        wrap(arg)
        if isinstance(arg, list) and not any(map(np.ndim, arg)) and _is_traced(arg)
        else arg
        for arg in args
    ]
    if function in array_functions.ARRAY_FUNCTIONS and _is_traced(args):
        function = array_functions.ARRAY_FUNCTIONS[function]
    result = function(*converted, **options)
    is_numeric = isinstance(result, np.ndarray) and result.dtype.kind in "biufO"
    return wrap(result) if is_numeric else result


class _Ufunc:
    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc = ufunc

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._ufunc(*map(wrap, args), **options)

    def __getattr__(self, name: str) -> Any:
        return partial(_numpy_call, getattr(self._ufunc, name))


_BUILTINS: dict[str, Any] = {
    "max": _extreme(max, "greater"),
    "min": _extreme(min, "less"),
    "float": _when_traced(float, lambda x: wrap(as_node(x))),
    "int": _when_traced(int, lambda x: wrap(as_node(x)).trunc()),
    "bool": _when_traced(bool, lambda x: wrap(as_node(x)) != 0),
    "range": _when_traced(range, _refuse_range),
    "isinstance": _isinstance,
    "print": lambda *args, **options: None,
}
_NUMPY: dict[str, Any] = {
    "array": _array,
    "asarray": partial(_array, copy=False),
    "empty": partial(_from_shape, np.zeros),
    "full": lambda shape, fill_value, dtype=None: _array(wrap(np.zeros(shape)) + fill_value, dtype),
    "float64": _BUILTINS["float"],
    "int64": _BUILTINS["int"],
    **{name: partial(_from_shape, getattr(np, name)) for name in _FROM_SHAPE},
}
_MATH: dict[str, Any] = {"log": _log, "fsum": sum, "prod": math.prod}
_SCIPY: dict[str, Any] = {
    "softmax": array_functions.softmax,
    "logsumexp": array_functions.logsumexp,
}


class _Lookup(dict):
    """A dictionary that a traced value can index, by branching on its keys."""

    def _key(self, key: Any) -> Any:
        if isinstance(key, tuple) and _is_traced(key):
            return next((known for known in self if key == known), None)
        if not isinstance(key, Value):
            return key
        possible = [k for k in self if not isinstance(key, Label) or k in key.labels]
        return next((known for known in possible if key == known), None)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._key(key))

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self._key(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(self._key(key), default)


class _Module:
    def __init__(self, module: ModuleType, adapter: "Adapter") -> None:
        self._module, self._adapter = module, adapter

    def __getattr__(self, name: str) -> Any:
        return self._adapter.adapt(getattr(self._module, name))


class Adapter:
    """Adapts a function and whatever it refers to, each once."""

    def __init__(self) -> None:
        self._functions: dict[FunctionType, Callable[..., Any]] = {}
        self._builtins = vars(builtins) | _BUILTINS | {"__import__": self._import}

    def _import(self, name: str, globals: Any = None, *args: Any) -> Any:
        module = builtins.__import__(name, globals, *args)
        # Compiled libraries import through the running function's builtins too, with no locals
        # of their own, and need the real module.
        return module if args[1:2] == ([],) else self.adapt(module)

    def adapt(self, thing: Any) -> Any:
        if isinstance(thing, ModuleType):
            return _Module(thing, self)
        if isinstance(thing, np.ndarray) and thing.dtype.kind in "biuf":
            return _read_only(thing)
        if type(thing) is dict:
            return _Lookup({key: self.adapt(value) for key, value in thing.items()})
        if type(thing) in (list, tuple):
            return type(thing)(map(self.adapt, thing))
        if isinstance(thing, partial):
            options = {name: self.adapt(value) for name, value in thing.keywords.items()}
            return partial(self.adapt(thing.func), *self.adapt(thing.args), **options)
        return self._callable(thing) if callable(thing) else thing

    def _callable(self, thing: Any) -> Any:
        name = getattr(thing, "__name__", "")
        owner = thing.__self__ if hasattr(thing, "__self__") else None
        module = getattr(thing, "__module__", None) or type(owner).__module__
        package = module.partition(".")[0]
        if package == "random" or module.startswith("numpy.random"):
            return _refuse_randomness
        if isinstance(thing, np.ufunc):
            return _Ufunc(thing)
        if package == "math":
            ufunc = partial(elementwise, _MATH_TO_UFUNC.get(name, name))
            return _when_traced(thing, _MATH.get(name, ufunc))
        if package == "numpy":
            is_function = not isinstance(thing, type)
            return _NUMPY.get(name, partial(_numpy_call, thing) if is_function else thing)
        if package == "scipy":
            return _SCIPY.get(name, thing)
        if module.startswith("dmpy_core.language") or package in ("copy", "functools", "itertools"):
            return thing
        if isinstance(thing, MethodType):
            return MethodType(self.adapt(thing.__func__), owner)
        return self._function(thing) if isinstance(thing, FunctionType) else thing

    def _function(self, function: FunctionType) -> Callable[..., Any]:
        if function not in self._functions:
            names: dict[str, Any] = {"__builtins__": self._builtins}
            cells = tuple(CellType() for _ in function.__closure__ or ())
            copy = FunctionType(function.__code__, names, function.__name__, None, cells)
            self._functions[function] = _joining_its_own_branches(copy)
            for name in ("__name__", "__package__", *_names_in(function.__code__)):
                if name in function.__globals__:
                    names[name] = self.adapt(function.__globals__[name])
            for cell, original in zip(cells, function.__closure__ or (), strict=True):
                cell.cell_contents = self.adapt(original.cell_contents)
            copy.__defaults__ = self.adapt(function.__defaults__)
            copy.__kwdefaults__ = self.adapt(function.__kwdefaults__)
        return self._functions[function]


def _read_only(constants: np.ndarray) -> Any:
    array = wrap(constants)
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


def _refuse_randomness(*args: Any, **options: Any) -> None:
    raise UntraceableError("a model cannot draw random numbers. Return a probability instead")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class _NotNumbersError(BaseException):
    pass


def _joining_its_own_branches(function: FunctionType) -> Callable[..., Any]:
    """A helper of numbers changes nothing outside it, so its paths need not multiply others'."""

    def is_number(value: Any) -> bool:
        return isinstance(value, Value | int | float) and not isinstance(value, Label)

    def join(condition: Node, yes: Any, no: Any) -> Any:
        if not (is_number(yes) and is_number(no)):
            raise _NotNumbersError
        return wrap(functions.blend(condition, as_node(yes), as_node(no)))

    @wraps(function)
    def helper(*args: Any, **options: Any) -> Any:
        run = partial(function, *args, **options)
        if not all(map(is_number, [*args, *options.values()])):
            return run()
        try:
            result, faults = branching.explore(run, join)
        except _NotNumbersError:
            return run()
        branching.add_faults(faults)
        return result

    return helper
