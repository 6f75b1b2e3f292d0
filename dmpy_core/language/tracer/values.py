"""What a model's functions compute with: numbers and arrays that also have tensor methods.

`Real`, `Whole` and `Truth` are plain numbers, for running a function as it stands. `Value` stands
for a number not yet known, and records what is done to it. `Array` holds either kind.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from dmpy_core.graph import functions
from dmpy_core.graph import nodes as graph
from dmpy_core.graph.derivatives import PRIMITIVES
from dmpy_core.graph.nodes import Node
from dmpy_core.language.tracer import branching
from dmpy_core.language.tracer.branching import UntraceableError

_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power",
    "floordiv": "floor_divide", "mod": "remainder", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor",
}  # fmt: skip
_METHODS = {
    "__lt__": "less", "__le__": "less_equal", "__gt__": "greater", "__ge__": "greater_equal",
    "__eq__": "equal", "__ne__": "not_equal", "__neg__": "negative", "__pos__": "positive",
    "__abs__": "absolute", "__invert__": "invert", "abs": "absolute", "sigmoid": "expit",
    "conjugate": "positive",
    **{name: name for name in (
        "exp", "expm1", "exp2", "log", "log1p", "log2", "log10", "sqrt", "tanh", "sin", "cos",
        "tan", "sinh", "cosh", "arctan", "floor", "ceil", "trunc", "sign",
    )},
}  # fmt: skip
_BITWISE: dict[str, tuple[str, Callable[..., int]]] = {
    "bitwise_and": ("logical_and", operator.and_), "bitwise_or": ("logical_or", operator.or_),
    "bitwise_xor": ("logical_xor", operator.xor), "invert": ("logical_not", operator.invert),
}  # fmt: skip
_ON_MASKS = {
    "add": "logical_or", "maximum": "logical_or",
    "multiply": "logical_and", "minimum": "logical_and",
}  # fmt: skip
_TESTS = graph.COMPARISONS | graph.LOGIC
_TESTS |= {"greater", "greater_equal", "logical_xor", "isnan", "isinf", "isfinite"}

# NumPy functions that need more than ufuncs; `array_functions` fills it.
ARRAY_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}


class NeedsNumberError(UntraceableError):
    """Compiled code asked a traced value for its number."""


def refuse_function(name: str, *args: Any, **options: Any) -> NoReturn:
    raise UntraceableError(
        f"{name} is not among the functions that a model can use. Write out its formula with "
        "arithmetic, np.exp, np.log, scipy.special.gammaln and the like"
    )


def as_node(value: Any) -> Node:
    if isinstance(value, Value):
        return value.number()
    if isinstance(value, np.ndarray) and value.size == 1:
        return as_node(value.item())
    if not isinstance(value, int | float | np.number | np.bool_ | Whole):
        raise TypeError(f"expected a number, found {value!r}")
    return graph.node(float(value))


def wrap(value: Any) -> Any:
    """A number, node or array of them, as the kind that models compute with."""
    if isinstance(value, Node):
        return Real(value.key) if value.is_constant else Value(value)
    if isinstance(value, _TensorMethods):
        return value
    if isinstance(value, bool | np.bool_):
        return Truth(value)
    if isinstance(value, int | np.integer):
        return Whole(value)
    if isinstance(value, float | np.floating):
        return Real(value)
    if isinstance(value, np.ndarray | list | tuple | range):
        elements = np.array(value, dtype=object)
        if elements.ndim == 0:
            return wrap(elements.item())
        return np.frompyfunc(wrap, 1, 1)(elements).view(Array)
    return value


def nodes_of(value: Any) -> np.ndarray:
    """An array of the nodes of a number or an array, of the same shape."""
    return np.array(np.frompyfunc(as_node, 1, 1)(np.array(value, dtype=object)), dtype=object)


def is_boolean(value: Any) -> bool:
    return isinstance(value, TracedTruth | Truth | bool | np.bool_)


def as_boolean(built: Node) -> Any:
    return Truth(built.key) if built.is_constant else TracedTruth(built)


def choose(condition: Node, yes: Any, no: Any, build: Callable[..., Node] = graph.where) -> Any:
    """One of two numbers, which is a truth value if both are."""
    chosen = build(condition, as_node(yes), as_node(no))
    return as_boolean(chosen) if is_boolean(yes) and is_boolean(no) else wrap(chosen)


def _bitwise(op: str, operands: tuple) -> Any:
    logical, on_integers = _BITWISE[op]
    numbers = [as_node(each) for each in operands if not is_boolean(each)]
    is_wide = functions.any_of((x * x > x) | (x * x < x) for x in numbers)
    if not any(isinstance(each, Value) for each in operands):
        if is_wide is graph.ONE:
            return Whole(on_integers(*[int(wrap(each).__index__()) for each in operands]))
    elif is_wide is not graph.ZERO:
        message = "&, |, ^ and ~ take only 0 and 1 here. Use and, or, not, // or %"
        branching.add_faults({f"{message}\n  at {branching.current_place()}": is_wide})
    result = elementwise(logical, *operands)
    return result * 1 if numbers and op != "invert" else result


def elementwise(op: str, *operands: Any) -> Any:
    """A ufunc, by name, of numbers, traced values or arrays of them."""
    if any(isinstance(operand, np.ndarray | list | tuple | range) for operand in operands):
        arrays = [np.array(operand, dtype=object) for operand in operands]
        if op in _ON_MASKS and all(is_boolean(each) for array in arrays for each in array.flat):
            op = _ON_MASKS[op]
        return wrap(np.frompyfunc(partial(elementwise, op), len(arrays), 1)(*arrays))
    if op in _BITWISE:
        return _bitwise(op, operands)
    if op == "where":
        condition = graph.truth(as_node(operands[0]))
        if condition.is_constant:
            return wrap(operands[1] if condition.key else operands[2])
        return choose(condition, *operands[1:])
    if any(isinstance(operand, Value) for operand in operands):
        if op not in functions.COMPOSITES and op not in PRIMITIVES:
            refuse_function("digamma" if op == "psi" else op)
        build = functions.COMPOSITES.get(op) or partial(graph.apply, op)
        built = build(*map(as_node, operands))
        return as_boolean(built) if op in _TESTS else wrap(built)
    with np.errstate(all="ignore"):
        result = graph.numeric(op)(*map(float, operands))
    if result.dtype == bool:
        return Truth(result)
    stays_whole = op != "divide" and all(isinstance(operand, int | Whole) for operand in operands)
    return Whole(result) if stays_whole and float(result).is_integer() else Real(result)


def reduction(op: str, array: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    combine = partial(elementwise, op)
    elements = np.atleast_1d(np.array(array, dtype=object))
    if op == "add" and elements.size == 0:
        return Whole(0)
    if axis is None:
        result = reduce(combine, elements.ravel())
        return wrap([result]).reshape((1,) * elements.ndim) if keepdims else wrap(result)
    return wrap(np.frompyfunc(combine, 2, 1).reduce(elements, axis=axis, keepdims=keepdims))


class _TensorMethods:
    # The array and the key from which indexing took this, for Theano's `set_subtensor`.
    origin: tuple[Array, Any] | None = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (target,) = options.pop("out", None) or (None,)
        if options.pop("where", True) is not True:
            raise UntraceableError("use np.where(...) in place of a ufunc's where=")
        if method == "__call__" and ufunc is not np.matmul:
            result = elementwise(ufunc.__name__, *inputs)
        elif method == "reduce":
            axis, keepdims = options.get("axis", 0), options.get("keepdims", False)
            result = reduction(ufunc.__name__, inputs[0], axis, keepdims)
            if isinstance(initial := options.get("initial"), Scalar | int | float):
                result = elementwise(ufunc.__name__, initial, result)
        elif method == "at":
            raise UntraceableError(f"write {ufunc.__name__}.at as a loop")
        else:
            plain = [np.array(wrap(operand), dtype=object) for operand in inputs]
            result = wrap(getattr(ufunc, method)(*plain, **options))
        if target is None:
            return result
        target[...] = result
        return target

    def __array_function__(self, function: Any, types: Any, args: tuple, options: dict) -> Any:
        if function in ARRAY_FUNCTIONS:
            return ARRAY_FUNCTIONS[function](*args, **options)
        result = function._implementation(*args, **options)
        return wrap(result) if isinstance(result, np.ndarray | np.generic) else result

    def __round__(self, decimals: int | None = None) -> Any:
        return self.round(decimals or 0)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return elementwise("floor_divide", self, other), elementwise("remainder", self, other)

    def round(self, decimals: int = 0, out: None = None) -> Any:
        return elementwise("rint", elementwise("multiply", self, 10.0**decimals)) / 10.0**decimals

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        raised = elementwise("positive", self) if min is None else elementwise("maximum", self, min)
        clipped = raised if max is None else elementwise("minimum", raised, max)
        if out is None:
            return clipped
        out[...] = clipped
        return out

    def astype(self, dtype: Any, **options: Any) -> Any:
        dtype = getattr(dtype, "__wrapped__", dtype)
        if np.dtype(dtype).kind == "b":
            return elementwise("not_equal", self, 0)
        return elementwise("trunc" if np.dtype(dtype).kind in "iu" else "positive", self)


def _method(op: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Any, *others: Any) -> Any:
        if any(other is None or isinstance(other, str) for other in others):
            if isinstance(self, Value) and others[0] is not None:
                raise UntraceableError(f"a number is compared or combined with {others[0]!r}")
            return NotImplemented
        if op == "multiply" and isinstance(others[0], list | tuple) and self.ndim == 0:
            if isinstance(self, Whole):
                return NotImplemented
            raise TypeError(
                "a list is multiplied. Scale it as np.array(...), or repeat it int(n) times"
            )
        return elementwise(op, *others, self) if reflected else elementwise(op, self, *others)

    return method


for _name, _op in _METHODS.items():
    setattr(_TensorMethods, _name, _method(_op))
for _name, _op in _OPERATORS.items():
    setattr(_TensorMethods, f"__{_name}__", _method(_op))
    setattr(_TensorMethods, f"__r{_name}__", _method(_op, reflected=True))


class Scalar(_TensorMethods):
    ndim, shape = 0, ()

    def _itself(self, *args: Any, **options: Any) -> Any:
        return self

    def twin(self) -> Any:
        twin = object.__new__(type(self)) if isinstance(self, Value) else type(self)(self)  # type: ignore[call-arg]
        vars(twin).update(vars(self))
        return twin

    copy = item = sum = mean = max = min = __copy__ = __deepcopy__ = _itself


class Real(Scalar, float):  # type: ignore[misc]
    __hash__ = float.__hash__

    def __index__(self) -> int:
        if not float(self).is_integer():
            raise IndexError(f"the index {self} is not a whole number")
        return int(float(self))


class Whole(Scalar):
    """No `int`, or `0.5 * whole` would lose its methods, and truths would not make a mask."""

    _kind: type = int

    def __init__(self, value: Any) -> None:
        self._value = self._kind(value)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __index__(self) -> int:
        return int(self._value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._value, dtype)

    def __format__(self, spec: str = "") -> str:
        return format(self._value, spec)

    __hash__, __repr__ = __index__, __format__


class Truth(Whole):
    _kind = bool


PLACEHOLDER = "<traced value>"
NUMBER_AS_TEXT = (
    "a number is turned into text and compared or looked up. Compare the number, or use it as an "
    "index: rates[phase][choice]"
)


class _Placeholder(str):
    """A traced value's text, which serves for messages alone."""

    def _refuse(self, *others: object) -> NoReturn:
        raise UntraceableError(NUMBER_AS_TEXT)

    __eq__ = __ne__ = __hash__ = __contains__ = _refuse


class Value(Scalar):
    """A number that is known only when the compiled model runs."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def number(self) -> Node:
        return self.node

    def __bool__(self) -> bool:
        return branching.decide(as_node(self))

    def __index__(self) -> int:
        return branching.decide_index(as_node(self))

    def __round__(self, decimals: int | None = None) -> Any:
        # Data are Python's floats. States are mostly NumPy's, which round ties another way.
        if decimals and decimals > 0 and not graph.leaves([as_node(self)], "carry"):
            return wrap(functions.round_decimal(as_node(self), int(decimals)))
        return super().__round__(decimals)

    def __float__(self) -> NoReturn:
        raise NeedsNumberError(
            "it needs a plain number from a value that changes from trial to trial. Use "
            "arithmetic, math, NumPy, scipy.special or functions of your own, and make arrays "
            "inside a plain function or a plain class's method"
        )

    def __hash__(self) -> NoReturn:
        raise UntraceableError(
            "a value that changes from trial to trial cannot be looked up in this set or "
            "dictionary. Use a list, if/elif, or a plain dictionary defined outside the function"
        )

    __int__ = __float__

    def __repr__(self) -> str:
        return _Placeholder(PLACEHOLDER)

    def __format__(self, spec: str) -> str:
        return repr(self)


class TracedTruth(Value):
    """A traced truth value. An array of them is a mask, where one of 0s and 1s is of indices."""


class Array(_TensorMethods, np.ndarray):  # type: ignore[misc]
    """A NumPy array of the numbers above, which a traced value can index (`indexing`)."""

    __hash__ = None  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> Any:
        from dmpy_core.language.tracer.indexing import get_item

        return get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        from dmpy_core.language.tracer.indexing import set_item

        set_item(self, key, value)

    def __iter__(self) -> Any:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return repr(self.tolist())

    __str__ = __repr__


def _as_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **options: function(self, *args, **options)


# NumPy's own methods would branch on every element, or need plain numbers.
for _name in ("argmax", "argmin", "mean", "var", "std", "any", "all", "dot"):
    setattr(Array, _name, _as_function(getattr(np, _name)))
