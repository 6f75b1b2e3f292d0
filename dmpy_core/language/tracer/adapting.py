"""A copy of a user's function in which `math`, NumPy and the builtins accept traced values.

Only the names that the function sees are swapped. The function and its module stay as they are.
"""

import builtins
from collections.abc import Callable
from functools import partial, wraps
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dmpy_core.errors import ModelError
from dmpy_core.language.tracer import joining, loops, objects
from dmpy_core.language.tracer.branching import UntraceableError
from dmpy_core.language.tracer.constants import FixedDict, FixedList, FixedSet, with_sets
from dmpy_core.language.tracer.distributions import distribution_stand_in, refuse_randomness
from dmpy_core.language.tracer.large_arrays import LargeArray
from dmpy_core.language.tracer.rewriting import codes_in, rewritten
from dmpy_core.language.tracer.stand_ins import (
    BUILTINS,
    MATH,
    MATH_TO_UFUNC,
    NUMPY,
    PANDAS,
    SCIPY,
    Ufunc,
    library_call,
    numpy_call,
    when_traced,
)
from dmpy_core.language.tracer.untraceable import find_untraceable_code
from dmpy_core.language.tracer.values import elementwise, wrap

_OTHER_TENSORS = ("pytensor", "pymc", "aesara", "jax", "torch", "tensorflow")


class _Module(joining.Constant):
    """A module whose attributes are adapted as they are read."""

    def __init__(self, module: ModuleType, adapter: "Adapter") -> None:
        self._module, self._adapter = module, adapter

    def __getattr__(self, name: str) -> Any:
        return self._adapter.adapt(getattr(self._module, name))


class Adapter:
    """Adapts a function and whatever it refers to, each once.

    With `join_early`, the two sides of each `if` are joined where it ends (see `joining`), and
    values may decide the length of a loop (see `loops`).
    Afterwards, `prints` says whether any adapted function calls `print`.
    """

    def __init__(self, join_early: bool = False) -> None:
        self._join_early = join_early
        self._functions: dict[FunctionType, Callable[..., Any]] = {}
        self.copies = objects.Copies(self.adapt)
        self.prints = False
        self._builtins = vars(builtins) | BUILTINS | {"__import__": self._import}

    def _import(self, name: str, globals: Any = None, *args: Any) -> Any:
        module = builtins.__import__(name, globals, *args)
        # Compiled libraries import through the running function's builtins too, with no locals
        # of their own, and need the real module.
        return module if args[1:2] == ([],) else self.adapt(module)

    def adapt(self, thing: Any) -> Any:
        """The version of any Python object that a traced function should see."""
        if isinstance(thing, ModuleType):
            return _Module(thing, self)
        if isinstance(thing, np.ndarray) and thing.dtype.kind in "biuf":
            return _read_only(thing)
        if type(thing) in (set, frozenset):
            return FixedSet(thing)
        if type(thing) is dict:
            return FixedDict({key: self.adapt(value) for key, value in thing.items()})
        if type(thing) in (list, tuple):
            return (FixedList if type(thing) is list else tuple)(map(self.adapt, thing))
        if isinstance(thing, partial):
            options = {name: self.adapt(value) for name, value in thing.keywords.items()}
            return partial(self.adapt(thing.func), *self.adapt(thing.args), **options)
        if (distribution := distribution_stand_in(thing)) is not None:
            return distribution
        if (copy := self.copies.of(thing)) is not None:
            return copy
        return self._callable(thing) if callable(thing) else thing

    def _callable(self, thing: Any) -> Any:
        name = getattr(thing, "__name__", type(thing).__name__)
        owner = thing.__self__ if hasattr(thing, "__self__") else None
        module = getattr(thing, "__module__", None) or type(owner).__module__
        package = module.partition(".")[0]
        if package == "random" or module.startswith("numpy.random"):
            return refuse_randomness
        if isinstance(thing, np.ufunc):
            return Ufunc(thing)
        if package == "math":
            ufunc = partial(elementwise, MATH_TO_UFUNC.get(name, name))
            return when_traced(thing, MATH.get(name, ufunc))
        is_function = not isinstance(thing, type)
        if package == "numpy":
            return NUMPY.get(name, partial(numpy_call, thing) if is_function else thing)
        if package == "scipy":
            call = partial(library_call, f"scipy's {name}", thing)
            return SCIPY.get(name, call if is_function else thing)
        if package == "pandas":
            return PANDAS.get(name, thing)
        if package in _OTHER_TENSORS:
            return partial(_refuse_library, package)
        if module.startswith(("dmpy_core.language", "dmpy_core.tensor")):
            return thing
        if package in ("copy", "functools", "itertools"):
            return thing
        if hasattr(thing, "py_func"):  # compiled by Numba
            return self.adapt(thing.py_func)
        if isinstance(type(thing).__call__, FunctionType) and is_function:
            return MethodType(self.adapt(type(thing).__call__), thing)
        if isinstance(thing, MethodType):
            copy = self.copies.of(owner)
            return MethodType(self.adapt(thing.__func__), owner if copy is None else copy)
        return self._function(thing) if isinstance(thing, FunctionType) else thing

    def _function(self, function: FunctionType) -> Callable[..., Any]:
        if function not in self._functions:
            names: dict[str, Any] = {"__builtins__": self._builtins}
            cells = tuple(CellType() for _ in function.__closure__ or ())
            code = function.__code__
            if self._join_early:
                names |= {joining.HOOK: joining.run_statement, loops.HOOK: loops.run_loop}
                code = rewritten(function, loops.LoopsAsCalls()) or code
            copy = FunctionType(with_sets(code), names, function.__name__, None, cells)
            self._functions[function] = _joining_its_own_branches(copy, function.__code__)
            used = [name for each in codes_in(code) for name in each.co_names]
            self.prints |= "print" in used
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
    elif isinstance(array, LargeArray):
        array.is_writeable = False
    return array


def _refuse_library(package: str, *args: Any, **options: Any) -> None:
    raise UntraceableError(
        f"a model cannot call {package}. Use plain Python, NumPy or dm.tensor, which has the "
        "names of Theano and PyTensor: from dmpy_core import tensor as pt"
    )


def _joining_its_own_branches(function: FunctionType, written: CodeType) -> Callable[..., Any]:
    """The function, with its branches joined on return whenever it is given only numbers.

    Such a call can change nothing outside itself, so its paths need not multiply the caller's.
    """
    problem = find_untraceable_code(written)

    @wraps(function)
    def helper(*args: Any, **options: Any) -> Any:
        if problem:
            raise ModelError(f"{function.__name__} cannot be compiled: {problem}")
        run = partial(function, *args, **options)
        has_only_numbers = all(map(joining.is_number, [*args, *options.values()]))
        return joining.run_joined(run) if has_only_numbers else run()

    return helper
