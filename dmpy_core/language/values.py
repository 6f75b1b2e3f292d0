"""What a model's functions compute with: numbers and arrays that also have tensor methods.

`Real`, `Whole` and `Truth` are Python numbers, for running a function as it stands. `Value` stands
for a number not yet known, and records what is done to it. `Array` holds either kind.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from dmpy_core.language import branching, functions, graph
from dmpy_core.language.branching import UntraceableError
from dmpy_core.language.derivatives import PRIMITIVES
from dmpy_core.language.graph import Node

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
_TESTS = graph.COMPARISONS | graph.LOGIC
_TESTS |= {"greater", "greater_equal", "logical_xor", "isnan", "isinf", "isfinite"}

# NumPy functions that need more than ufuncs; `array_functions` fills it.
ARRAY_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}


def as_node(value: Any) -> Node:
    if isinstance(value, Value):
        return value.number()
    if isinstance(value, np.ndarray) and value.size == 1:
        return as_node(value.item())
    if not isinstance(value, int | float | np.number | np.bool_):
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
    return isinstance(value, Condition | Truth | bool | np.bool_)


def _as_boolean(built: Node) -> Any:
    return Truth(built.key) if built.is_constant else Condition(built)


def choose(condition: Node, yes: Any, no: Any, build: Callable[..., Node] = graph.where) -> Any:
    """One of two numbers, which is a truth value if both are."""
    chosen = build(condition, as_node(yes), as_node(no))
    return _as_boolean(chosen) if is_boolean(yes) and is_boolean(no) else wrap(chosen)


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
            raise UntraceableError(f"{op} is not among the functions that a model can use")
        build = functions.COMPOSITES.get(op) or partial(graph.apply, op)
        built = build(*map(as_node, operands))
        return _as_boolean(built) if op in _TESTS else wrap(built)
    with np.errstate(all="ignore"):
        result = graph.numeric(op)(*map(float, operands))
    if result.dtype == bool:
        return Truth(result)
    stays_whole = op != "divide" and all(isinstance(operand, int) for operand in operands)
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
            if isinstance(initial := options.get("initial"), Value | int | float):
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

    def clip(self, min: Any = None, max: Any = None, out: None = None) -> Any:
        raised = self if min is None else elementwise("maximum", self, min)
        return raised if max is None else elementwise("minimum", raised, max)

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
        return elementwise(op, *others, self) if reflected else elementwise(op, self, *others)

    return method


for _name, _op in _METHODS.items():
    setattr(_TensorMethods, _name, _method(_op))
for _name, _op in _OPERATORS.items():
    setattr(_TensorMethods, f"__{_name}__", _method(_op))
    setattr(_TensorMethods, f"__r{_name}__", _method(_op, reflected=True))


class _Scalar(_TensorMethods):
    ndim, shape = 0, ()

    def _itself(self, *args: Any, **options: Any) -> Any:
        return self

    def _twin(self) -> Any:
        twin = object.__new__(type(self)) if isinstance(self, Value) else type(self)(self)  # type: ignore[call-arg]
        vars(twin).update(vars(self))
        return twin

    copy = item = sum = mean = max = min = __copy__ = __deepcopy__ = _itself


class Real(_Scalar, float):  # type: ignore[misc]
    __hash__ = float.__hash__

    def __index__(self) -> int:
        if not float(self).is_integer():
            raise IndexError(f"the index {self} is not a whole number")
        return int(float(self))


class Whole(_Scalar, int):  # type: ignore[misc]
    __hash__ = int.__hash__


class Truth(Whole):
    def __repr__(self) -> str:
        return repr(bool(self))


class Value(_Scalar):
    """A number that is known only when the compiled model runs."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def number(self) -> Node:
        return self.node

    def __bool__(self) -> bool:
        return branching.decide(as_node(self))

    def __index__(self) -> int:
        return branching.decide_index(as_node(self))

    def __float__(self) -> NoReturn:
        raise UntraceableError(
            "it needs a plain number from a value that changes from trial to trial. Use "
            "arithmetic, math, NumPy, scipy.special or functions of your own"
        )

    def __hash__(self) -> NoReturn:
        raise UntraceableError(
            "a value that changes from trial to trial cannot be looked up in this set or "
            "dictionary. Use a list, if/elif, or a dictionary defined outside the function"
        )

    __int__ = __float__

    def __repr__(self) -> str:
        return "<traced value>"

    def __format__(self, spec: str) -> str:
        return repr(self)


class Condition(Value):
    """A traced truth value. An array of them is a mask, where one of 0s and 1s is of indices."""


class Array(_TensorMethods, np.ndarray):  # type: ignore[misc]
    """A NumPy array of the numbers above, which a traced value can index."""

    __hash__ = None  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if (picks := self._picks(parts)) is None:
            part = wrap(super().__getitem__(self._settled(parts)))
        else:
            part = wrap(np.frompyfunc(self._element, self.ndim, 1)(*picks))
        if isinstance(part, _TensorMethods):
            part = part._twin() if isinstance(part, _Scalar) else part
            part.origin = self, key
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        parts = key if isinstance(key, tuple) else (key,)
        elements, value = self.view(np.ndarray), wrap(value)
        is_whole_mask = isinstance(key, Array) and key.shape == self.shape and _is_mask(key)
        if is_whole_mask and isinstance(value, _Scalar):
            elements[...] = elementwise("where", key, value, self)
        elif (picks := self._picks(parts)) is None:
            elements[self._settled(parts)] = value
        else:
            for *indices, new in np.broadcast(*picks, np.array(value, dtype=object)):
                masks = [self._matches(index, axis) for axis, index in enumerate(indices)]
                for position in np.ndindex(self.shape):
                    chosen = functions.all_of(m[i] for m, i in zip(masks, position, strict=True))
                    elements[position] = choose(chosen, new, elements[position])

    def _picks(self, parts: tuple) -> list[np.ndarray] | None:
        """The indices, where they pick single elements and some are traced."""
        if len(parts) != self.ndim:
            return None
        if any(isinstance(part, slice) or part is None or part is Ellipsis for part in parts):
            return None
        picks = [np.array(part, dtype=object) for part in parts]
        is_traced = any(isinstance(index, Value) for pick in picks for index in pick.flat)
        return picks if is_traced and not any(map(_is_mask, picks)) else None

    def _settled(self, parts: tuple) -> tuple:
        """Plain indices. Branching on a traced one keeps a row a view, as it is in NumPy."""
        settled: list[Any] = []
        for axis, part in enumerate(parts):
            spans = any(other is None or other is Ellipsis for other in parts)
            length = max(self.shape) if spans or axis >= self.ndim else self.shape[axis]
            if isinstance(part, Value):
                part = branching.decide_index(as_node(part), length)
            elif isinstance(part, slice):
                ends = (part.start, part.stop, part.step)
                part = slice(*[_settled_end(end, length) for end in ends])
            elif isinstance(part, Real):
                part = part.__index__()
            elif isinstance(part, list | np.ndarray):
                indices = np.array(part, dtype=object)
                kind = bool if _is_mask(indices) else int
                plain = [bool(i) if kind is bool else wrap(i).__index__() for i in indices.flat]
                part = np.array(plain, dtype=kind).reshape(indices.shape)
            settled.append(part)
        return tuple(settled)

    def _matches(self, index: Any, axis: int) -> list[Node]:
        length = self.shape[axis]
        if not isinstance(index, Value):
            index = range(length)[wrap(index).__index__()]
        matches = [graph.equal(as_node(index), position) for position in range(length)]
        message = f"an index is not a whole number from 0 to {length - 1}"
        branching.add_faults(
            {f"IndexError: {message}\n  at {branching.current_place()}": ~functions.any_of(matches)}
        )
        return matches

    def _element(self, *indices: Any) -> Any:
        elements: Any = nodes_of(self)
        for axis, index in reversed(list(enumerate(indices))):
            self._matches(index, axis)
            if isinstance(index, Value):
                rows = elements.reshape(-1, self.shape[axis])
                taken = [functions.take(list(row), as_node(index)) for row in rows]
                elements = np.array(taken, dtype=object).reshape(self.shape[:axis])
            else:
                elements = elements[..., wrap(index).__index__()]
        return _as_boolean(elements.item()) if _is_mask(self) else elements.item()

    def __iter__(self) -> Any:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return repr(self.tolist())

    __str__ = __repr__

    def argmax(self, axis: int | None = None) -> Any:  # type: ignore[override]
        return np.argmax(self, axis)

    def argmin(self, axis: int | None = None) -> Any:  # type: ignore[override]
        return np.argmin(self, axis)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Any:  # type: ignore[override]
        return np.mean(self, axis, keepdims=keepdims)


def _settled_end(end: Any, length: int) -> Any:
    return branching.decide_index(as_node(end), length + 1) if isinstance(end, Value) else end


def _is_mask(indices: np.ndarray) -> bool:
    return indices.ndim > 0 and indices.size > 0 and all(map(is_boolean, indices.flat))
