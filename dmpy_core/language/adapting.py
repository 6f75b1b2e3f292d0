"""A copy of a user's function in which `math`, NumPy and the builtins accept traced values.

Only the names that the function sees are swapped. The function and its module stay as they are.
"""

import builtins
import dis
from collections.abc import Callable
from functools import partial, wraps
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dmpy_core.errors import ModelError
from dmpy_core.language import branching, joining
from dmpy_core.language.branching import UntraceableError
from dmpy_core.language.constants import FixedDict, FixedList, FixedSet, with_sets
from dmpy_core.language.rewriting import codes_in, rewritten
from dmpy_core.language.stand_ins import (
    BUILTINS,
    MATH,
    MATH_TO_UFUNC,
    NUMPY,
    PANDAS,
    SCIPY,
    Ufunc,
    numpy_call,
    when_traced,
)
from dmpy_core.language.values import elementwise, wrap

_OTHER_TENSORS = ("pytensor", "pymc", "aesara", "jax", "torch", "tensorflow")
_NEVER_RAISED = {"ArithmeticError", "FloatingPointError", "OverflowError", "ZeroDivisionError"}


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
        self._builtins = vars(builtins) | BUILTINS | {"__import__": self._import}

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
        if type(thing) in (set, frozenset):
            return FixedSet(thing)
        if type(thing) is dict:
            return FixedDict({key: self.adapt(value) for key, value in thing.items()})
        if type(thing) in (list, tuple):
            return (FixedList if type(thing) is list else tuple)(map(self.adapt, thing))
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
            return Ufunc(thing)
        if package == "math":
            ufunc = partial(elementwise, MATH_TO_UFUNC.get(name, name))
            return when_traced(thing, MATH.get(name, ufunc))
        if package == "numpy":
            is_function = not isinstance(thing, type)
            return NUMPY.get(name, partial(numpy_call, thing) if is_function else thing)
        if package == "scipy":
            return SCIPY.get(name, thing)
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
            copy = FunctionType(with_sets(code), names, function.__name__, None, cells)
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
