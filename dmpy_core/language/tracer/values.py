"""What a model's functions compute with: numbers and arrays that also have tensor methods.

`Real`, `Whole` and `Truth` are plain numbers, for running a function as it stands. `Value` stands
for a number not yet known, and records what is done to it. `Array` holds either kind.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from dmpy_core.graph import functions
from dmpy_core.graph import nodes as graph
from dmpy_core.graph.nodes import Node
from dmpy_core.graph.operations import OPERATIONS
from dmpy_core.language.tracer import branching
from dmpy_core.language.tracer.branching import UntraceableError

OPERATORS = {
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
ON_MASKS = {
    "add": "logical_or", "maximum": "logical_or",
    "multiply": "logical_and", "minimum": "logical_and",
}  # fmt: skip
_TESTS = graph.COMPARISONS | graph.LOGIC
_TESTS |= {"greater", "greater_equal", "logical_xor", "isnan", "isinf", "isfinite"}

# Our version of each NumPy function that is not a ufunc. `array_functions` fills this in.
ARRAY_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
# While arrays are kept whole, this is `large_arrays.as_large`.
AS_WHOLE: ContextVar[Callable[[Any], WholeArray | None] | None] = ContextVar("whole", default=None)


class NeedsNumberError(UntraceableError):
    """A library, or `float()`, asked a traced value for its number, which is not yet known."""


def refuse_function(name: str, *args: Any, **options: Any) -> NoReturn:
    """Raise for a call of the function `name`, which has no traced form."""
    raise UntraceableError(
        f"{name} is not among the functions that a model can use. Write out its formula with "
        "arithmetic, np.exp, np.log, scipy.special.gammaln and the like"
    )


def as_node(value: Any) -> Node:
    """The graph of a number or a traced value. Raises a TypeError for anything else."""
    if isinstance(value, Value):
        return value.number()
    if isinstance(value, np.ndarray) and value.size == 1:
        return as_node(value.item())
    if not isinstance(value, int | float | np.number | np.bool_ | Whole):
        raise TypeError(f"expected a number, found {value!r}")
    return graph.node(float(value))


def wrap(value: Any) -> Any:
    """A number, a node or an array of them as a `Real`, `Whole`, `Truth`, `Value` or `Array`.

    Anything else, such as text, is returned as it is.
    """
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
        if (as_whole := AS_WHOLE.get()) and (whole := as_whole(value)) is not None:
            return whole
        elements = np.array(value, dtype=object)
        if elements.ndim == 0:
            return wrap(elements.item())
        return np.frompyfunc(wrap, 1, 1)(elements).view(Array)
    return value


def nodes_of(value: Any) -> np.ndarray:
    """An array of the nodes of a number or an array, of the same shape."""
    return np.array(np.frompyfunc(as_node, 1, 1)(np.array(value, dtype=object)), dtype=object)


def is_boolean(value: Any) -> bool:
    """Whether a value, traced or plain, is true or false, as against the number 1 or 0."""
    return isinstance(value, TracedTruth | Truth | bool | np.bool_)


def as_boolean(built: Node) -> Any:
    """A graph that is 0 or 1, as a truth value."""
    return Truth(built.key) if built.is_constant else TracedTruth(built)


def choose(condition: Node, yes: Any, no: Any, build: Callable[..., Node] = graph.where) -> Any:
    """`yes` where the condition holds and else `no`; a truth value if both of them are."""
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
    # With a number among the operands, as in `x & 1`, Python gives a number and not a truth value.
    return elementwise("multiply", result, 1) if numbers and op != "invert" else result


def elementwise(op: str, *operands: Any) -> Any:
    """A ufunc, by name, of numbers, traced values or arrays of them."""
    for operand in operands:
        if isinstance(operand, WholeArray):
            return operand.elementwise(op, operands)
    if any(isinstance(operand, np.ndarray | list | tuple | range) for operand in operands):
        arrays = [np.array(operand, dtype=object) for operand in operands]
        if op in ON_MASKS and all(is_boolean(each) for array in arrays for each in array.flat):
            op = ON_MASKS[op]
        return wrap(np.frompyfunc(partial(elementwise, op), len(arrays), 1)(*arrays))
    if op in _BITWISE:
        return _bitwise(op, operands)
    if op == "where":
        condition = graph.truth(as_node(operands[0]))
        if condition.is_constant:
            return wrap(operands[1] if condition.key else operands[2])
        return choose(condition, *operands[1:])
    if any(isinstance(operand, Value) for operand in operands):
        if op not in functions.COMPOSITES and op not in OPERATIONS:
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
    """The ufunc `op` applied along an axis, as `np.add.reduce` does, or over all elements."""
    if isinstance(array, WholeArray):
        return array.reduction(op, axis, keepdims)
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
    origin: tuple[Any, Any] | None = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (target,) = options.pop("out", None) or (None,)
        if options.pop("where", True) is not True:
            raise UntraceableError("use np.where(...) in place of a ufunc's where=")
        if method == "__call__" and ufunc is not np.matmul:
            result = elementwise(ufunc.__name__, *inputs)
        elif ufunc is np.matmul and any(isinstance(each, WholeArray) for each in inputs):
            result = ARRAY_FUNCTIONS[np.dot](*inputs)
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
for _name, _op in OPERATORS.items():
    setattr(_TensorMethods, f"__{_name}__", _method(_op))
    setattr(_TensorMethods, f"__r{_name}__", _method(_op, reflected=True))


class WholeArray(_TensorMethods):
    """An array that does its own arithmetic, without taking its elements one by one."""

    def elementwise(self, op: str, operands: Sequence[Any]) -> Any:
        """As the function `elementwise`, of operands among which it is."""
        raise NotImplementedError

    def reduction(self, op: str, axis: Any, keepdims: bool) -> Any:
        """As the function `reduction`, of itself."""
        raise NotImplementedError


class Scalar(_TensorMethods):
    """One number, plain or traced, with the methods of a tensor of no dimensions."""

    ndim, shape = 0, ()

    def _itself(self, *args: Any, **options: Any) -> Any:
        return self

    def twin(self) -> Any:
        """An equal but separate object, which can be given an `origin` of its own."""
        twin = object.__new__(type(self)) if isinstance(self, Value) else type(self)(self)  # type: ignore[call-arg]
        vars(twin).update(vars(self))
        return twin

    copy = item = sum = mean = max = min = __copy__ = __deepcopy__ = _itself


class Real(Scalar, float):  # type: ignore[misc]
    """A float that can also serve as an index, where it is whole."""

    __hash__ = float.__hash__

    def __index__(self) -> int:
        if not float(self).is_integer():
            raise IndexError(f"the index {self} is not a whole number")
        return int(float(self))


class Whole(Scalar):
    """A whole number.

    It is no subclass of `int`, because `0.5 * whole` would then be a plain float without tensor
    methods, and NumPy would not take an array of `Truth` for a mask.
    """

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
    """True or False, known while tracing."""

    _kind = bool


PLACEHOLDER = "<traced value>"
NUMBER_AS_TEXT = (
    "a number is turned into text and compared or looked up. Compare the number, or use it as an "
    "index: rates[phase][choice]"
)


class _Placeholder(str):
    """The text of a traced value. It can be printed, and refuses to be compared or looked up."""

    def _refuse(self, *others: object) -> NoReturn:
        raise UntraceableError(NUMBER_AS_TEXT)

    __eq__ = __ne__ = __hash__ = __contains__ = _refuse


class Value(Scalar):
    """A number that is known only when the compiled model runs."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def number(self) -> Node:
        """Its graph, for arithmetic. A column of text refuses this."""
        return self.node

    def __bool__(self) -> bool:
        return branching.decide(as_node(self))

    def __index__(self) -> int:
        return branching.decide_index(as_node(self))

    def __round__(self, decimals: int | None = None) -> Any:
        # Python's floats (the data) and NumPy's (most states) round decimal ties differently.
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
    """A traced truth value. An array of these is a mask; an array of 0s and 1s holds indices."""


class Array(_TensorMethods, np.ndarray):  # type: ignore[misc]
    """A NumPy array of the numbers above, which a traced value can index."""

    __hash__ = None  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> Any:
        parts = _parts_of(key)
        if (picks := _traced_indices(self, parts)) is None:
            part = wrap(np.ndarray.__getitem__(self, _plain_indices(self, parts)))
        else:
            part = wrap(np.frompyfunc(partial(_element, self), self.ndim, 1)(*picks))
        if isinstance(part, Scalar | Array):
            part = part.twin() if isinstance(part, Scalar) else part
            part.origin = self, key
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        parts, elements, value = _parts_of(key), self.view(np.ndarray), wrap(value)
        if isinstance(value, Real | Whole) and float(value) in (0, 1) and is_mask(elements):
            value = Truth(value)  # or the mask would become a list of indices
        is_whole_mask = isinstance(key, Array) and key.shape == self.shape and is_mask(key)
        if is_whole_mask and isinstance(value, Scalar):
            elements[...] = elementwise("where", key, value, self)
        elif (picks := _traced_indices(self, parts)) is None:
            elements[_plain_indices(self, parts)] = value
        else:
            for *indices, new in np.broadcast(*picks, np.array(value, dtype=object)):
                masks = [_position_tests(self, index, axis) for axis, index in enumerate(indices)]
                for position in np.ndindex(self.shape):
                    chosen = functions.all_of(m[i] for m, i in zip(masks, position, strict=True))
                    elements[position] = choose(chosen, new, elements[position])

    def __iter__(self) -> Any:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return repr(self.tolist())

    __str__ = __repr__


def as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    """A NumPy function as a method of its first argument."""
    return lambda self, *args, **options: function(self, *args, **options)


# NumPy's own methods would branch on every element, or need plain numbers.
for _name in ("argmax", "argmin", "mean", "var", "std", "any", "all", "dot"):
    setattr(Array, _name, as_method(getattr(np, _name)))


# Indexing. One element is picked without branching. A row or a slice branches on its index, so
# that it stays a view of the array, as in NumPy.


def _parts_of(key: Any) -> tuple:
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(np.array(x, dtype=object) if isinstance(x, WholeArray) else x for x in parts)


def _traced_indices(array: Array, parts: tuple) -> list[np.ndarray] | None:
    """The indices as arrays, if they pick single elements and some are traced; else None."""
    if len(parts) != array.ndim:
        return None
    if any(isinstance(part, slice) or part is None or part is Ellipsis for part in parts):
        return None
    picks = [np.array(part, dtype=object) for part in parts]
    is_traced = any(isinstance(index, Value) for pick in picks for index in pick.flat)
    return picks if is_traced and not any(map(is_mask, picks)) else None


def _plain_indices(array: Array, parts: tuple) -> tuple:
    """Plain indices. Branching on a traced one keeps a row a view, as it is in NumPy."""
    settled: list[Any] = []
    for axis, part in enumerate(parts):
        spans = any(other is None or other is Ellipsis for other in parts)
        length = max(array.shape) if spans or axis >= array.ndim else array.shape[axis]
        if isinstance(part, Value):
            part = branching.decide_index(as_node(part), length)
        elif isinstance(part, slice):
            ends = (part.start, part.stop, part.step)
            part = slice(*[_plain_slice_end(end, length) for end in ends])
        elif isinstance(part, Real):
            part = part.__index__()
        elif isinstance(part, list | np.ndarray):
            indices = np.array(part, dtype=object)
            kind = bool if is_mask(indices) else int
            plain = [bool(i) if kind is bool else wrap(i).__index__() for i in indices.flat]
            part = np.array(plain, dtype=kind).reshape(indices.shape)
        settled.append(part)
    return tuple(settled)


def _position_tests(array: Array, index: Any, axis: int) -> list[Node]:
    """For each position along an axis, whether the index is it. Any other index is a fault."""
    length = array.shape[axis]
    if not isinstance(index, Value):
        index = range(length)[wrap(index).__index__()]
    matches = [graph.equal(as_node(index), position) for position in range(length)]
    branching.add_index_fault(~functions.any_of(matches), length)
    return matches


def _element(array: Array, *indices: Any) -> Any:
    elements: Any = nodes_of(array)
    for axis, index in reversed(list(enumerate(indices))):
        _position_tests(array, index, axis)
        if isinstance(index, Value):
            rows = elements.reshape(-1, array.shape[axis])
            taken = [functions.take(list(row), as_node(index)) for row in rows]
            elements = np.array(taken, dtype=object).reshape(array.shape[:axis])
        else:
            elements = elements[..., wrap(index).__index__()]
    return as_boolean(elements.item()) if is_mask(array) else elements.item()


def _plain_slice_end(end: Any, length: int) -> Any:
    return branching.decide_index(as_node(end), length + 1) if isinstance(end, Value) else end


def is_mask(indices: np.ndarray) -> bool:
    """Whether an array holds truth values, and so selects elements instead of naming them."""
    return indices.ndim > 0 and indices.size > 0 and all(map(is_boolean, indices.flat))
