"""A copy of a user's function in which `math`, NumPy and the builtins accept traced values.

Only the names that the function sees are swapped. The function and its module stay as they are.
"""

import builtins
import dis
import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial, reduce, wraps
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from dmpy_core.errors import ModelError
from dmpy_core.language import array_functions, branching, joining
from dmpy_core.language.branching import UntraceableError
from dmpy_core.language.functions import HALF_LOG_TAU
from dmpy_core.language.labels import Label
from dmpy_core.language.rewriting import codes_in, rewritten
from dmpy_core.language.values import Value, as_node, elementwise, wrap

_MATH_TO_UFUNC = {
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "atanh": "arctanh",
    "pow": "power", "lgamma": "gammaln", "radians": "deg2rad", "degrees": "rad2deg",
    "remainder": "math.remainder",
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


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    size = elementwise("maximum", abs(a), abs(b))
    return abs(a - b) <= elementwise("maximum", rel_tol * size, abs_tol)


def _normal_log_density(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return -0.5 * ((wrap(x) - loc) / scale) ** 2 - elementwise("log", scale) - HALF_LOG_TAU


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
    "full": array_functions.full,
    "float64": _BUILTINS["float"],
    "int64": _BUILTINS["int"],
    **{name: partial(_from_shape, getattr(np, name)) for name in _FROM_SHAPE},
}
_MATH: dict[str, Any] = {"log": _log, "fsum": sum, "prod": math.prod, "isclose": _isclose}
_SCIPY: dict[str, Any] = {
    "softmax": array_functions.softmax,
    "log_softmax": lambda x, axis=None: wrap(x) - array_functions.logsumexp(x, axis, True),
    "logsumexp": array_functions.logsumexp,
    "norm_gen": SimpleNamespace(
        cdf=lambda x, loc=0, scale=1: elementwise("ndtr", (wrap(x) - loc) / scale),
        sf=lambda x, loc=0, scale=1: elementwise("ndtr", (loc - wrap(x)) / scale),
        ppf=lambda q, loc=0, scale=1: loc + scale * elementwise("ndtri", q),
        pdf=lambda x, loc=0, scale=1: _normal_log_density(x, loc, scale).exp(),
        logpdf=_normal_log_density,
    ),
}
_PANDAS: dict[str, Any] = {
    "isna": lambda x: wrap(x) != wrap(x),
    "notna": lambda x: wrap(x) == wrap(x),
}
_OTHER_TENSORS = ("pytensor", "pymc", "aesara", "jax", "torch", "tensorflow")
_NEVER_RAISED = {"ArithmeticError", "FloatingPointError", "OverflowError", "ZeroDivisionError"}


def _refuse_change(*args: Any, **options: Any) -> NoReturn:
    raise UntraceableError(
        "it changes a list or dictionary defined outside it. Keep memory in a state, or work "
        "on a copy"
    )


class _List(list, joining.Constant):
    """A list from outside the function, which every trial and subject would share."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse_change

    def __copy__(self) -> list:
        return list(self)

    def __deepcopy__(self, memo: dict) -> list:
        return deepcopy(list(self), memo)


class _Lookup(dict, joining.Constant):
    """A dictionary that a traced value can index, by branching on its keys."""

    __setitem__ = __delitem__ = __ior__ = _refuse_change
    update = setdefault = pop = popitem = clear = _refuse_change

    def __copy__(self) -> dict:
        return dict(self)

    def __deepcopy__(self, memo: dict) -> dict:
        return deepcopy(dict(self), memo)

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


class _Module(joining.Constant):
    def __init__(self, module: ModuleType, adapter: "Adapter") -> None:
        self._module, self._adapter = module, adapter

    def __getattr__(self, name: str) -> Any:
        return self._adapter.adapt(getattr(self._module, name))


class Adapter:
    """Adapts a function and whatever it refers to, each once."""

    def __init__(self, join_early: bool = False) -> None:
        self._join_early = join_early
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
            return (_List if type(thing) is list else tuple)(map(self.adapt, thing))
        if isinstance(thing, partial):
            options = {name: self.adapt(value) for name, value in thing.keywords.items()}
            return partial(self.adapt(thing.func), *self.adapt(thing.args), **options)
        return self._callable(thing) if callable(thing) else thing

    def _callable(self, thing: Any) -> Any:
        name = getattr(thing, "__name__", type(thing).__name__)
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
        if package == "pandas":
            return _PANDAS.get(name, thing)
        if package in _OTHER_TENSORS:
            return partial(_refuse_library, package)
        if module.startswith(("dmpy_core.language", "dmpy_core.tensor")):
            return thing
        if package in ("copy", "functools", "itertools"):
            return thing
        if hasattr(thing, "py_func"):  # compiled by Numba
            return self.adapt(thing.py_func)
        if isinstance(type(thing).__call__, FunctionType) and not isinstance(thing, type):
            return MethodType(self.adapt(type(thing).__call__), thing)
        if isinstance(thing, MethodType):
            return MethodType(self.adapt(thing.__func__), owner)
        return self._function(thing) if isinstance(thing, FunctionType) else thing

    def _function(self, function: FunctionType) -> Callable[..., Any]:
        if function not in self._functions:
            names: dict[str, Any] = {"__builtins__": self._builtins}
            cells = tuple(CellType() for _ in function.__closure__ or ())
            code = function.__code__
            if self._join_early:
                names[joining.HOOK] = joining.run_statement
                code = rewritten(function, joining.JoinEarly()) or code
            copy = FunctionType(code, names, function.__name__, None, cells)
            self._functions[function] = _joining_its_own_branches(copy, function.__code__)
            used = [name for each in codes_in(code) for name in each.co_names]
            for name in ("__name__", "__package__", *used):
                if name in function.__globals__:
                    names[name] = self.adapt(function.__globals__[name])
            for cell, original in zip(cells, function.__closure__ or (), strict=True):
                cell.cell_contents = self.adapt(original.cell_contents)
            copy.__defaults__ = self.adapt(function.__defaults__)
            copy.__kwdefaults__ = dict(self.adapt(function.__kwdefaults__ or {}))
        return self._functions[function]


def _read_only(constants: np.ndarray) -> Any:
    array = wrap(constants)
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


def _refuse_randomness(*args: Any, **options: Any) -> None:
    raise UntraceableError("a model cannot draw random numbers. Return a probability instead")


def _refuse_library(package: str, *args: Any, **options: Any) -> None:
    raise UntraceableError(
        f"a model cannot call {package}. Use plain Python, NumPy or dm.tensor, which has the "
        "names of Theano and PyTensor: from dmpy_core import tensor as pt"
    )


def _unseen_by_tracing(code: CodeType) -> str | None:
    """What would mean something else on traced values, without their being told of it."""
    for each in codes_in(code) if branching.is_users(code) else ():
        for before, step in pairwise(dis.get_instructions(each)):
            is_constant = isinstance(before.argval, bool) or before.argval == "nan"
            is_stored_outside = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
            if step.opname == "IS_OP" and is_constant:
                problem = "`is` cannot test a number. Use == or math.isnan"
            elif step.opname == "CHECK_EXC_MATCH" and _NEVER_RAISED & set(each.co_names):
                problem = "arithmetic gives inf or NaN and never raises. Test with `if` instead"
            elif step.opname == "STORE_GLOBAL" or is_stored_outside:
                problem = f"it changes {step.argval!r}, outside it. Keep memory in a state"
            else:
                continue
            line = step.positions and step.positions.lineno
            return f"{problem}.\n  at {branching.describe_line(each, line or each.co_firstlineno)}"
    return None


def _joining_its_own_branches(function: FunctionType, written: CodeType) -> Callable[..., Any]:
    """A helper of numbers changes nothing outside it, so its paths need not multiply others'."""
    problem = _unseen_by_tracing(written)

    @wraps(function)
    def helper(*args: Any, **options: Any) -> Any:
        if problem:
            raise ModelError(f"{function.__name__} cannot be compiled: {problem}")
        run = partial(function, *args, **options)
        has_only_numbers = all(map(joining.is_number, [*args, *options.values()]))
        return joining.run_joined(run) if has_only_numbers else run()

    return helper
