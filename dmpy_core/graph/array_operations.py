"""The operations on whole arrays: their shapes, and their values in NumPy.

Arithmetic is always on single numbers. An array is made of them by a loop, and read back by index:

| Operation | Is |
|---|---|
| `index`, a leaf | A loop's counter. Its key is (axis, length) |
| `numbers`, a leaf | A constant array. Its key is (the bytes as text, *shape) |
| `array(body, *indices)` | `body` for every value of the indices |
| `stack(*parts)` | Numbers, or arrays of one shape, along a new first axis |
| `element(array, *positions)` | One number |
| `put(array, value, condition, *positions)` | With an element or row replaced, on a condition |
| `reset(condition, start, array)` | A carried array, or else `start`, which may be one number |
| `dot(a, b, *indices)` | The sum of a * b over the indices |
| `largest(body, *indices)` | The maximum over the indices |
| `repeat(body, *starts, *inputs)` | Some variables, after their last turn. See `loops.py` |
| `body`, a leaf | One turn, as a graph of its own. Its key is (that as text, the variables) |
| `argument`, a leaf | In a body, a variable or an input. Its key is (its number, *shape) |

In NumPy, a value's first axes are those of the graph's inputs, such as rows of data. An array then
has its own axes, and a number that depends on an index has `MOST_AXES` axes, one for each index.
"""

import base64
import math
import string
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

MOST_AXES = 6
# For each loop, how many of its arguments come before its indices.
LOOPS = {"array": 1, "dot": 2, "largest": 1}
ARRAY_OPERATIONS = frozenset(
    {*LOOPS, "index", "numbers", "stack", "element", "put", "reset", "repeat", "body"}
)


def shape_of(op: str, args: Sequence[Any], key: Any) -> tuple[int, ...]:
    """Of a node that is made of these; () for one number."""
    match op:
        case "numbers" | "argument" | "change":
            return tuple(key[1:])
        case "repeat":
            return (args[0].key[1],)
        case "carry" if isinstance(key, tuple) and key[0] == "array":
            return tuple(key[2:])
        case "array":
            return tuple(index.key[1] for index in args[1:])
        case "stack":
            return (len(args), *args[0].shape)
        case "put":
            return args[0].shape
        case "reset":
            return args[2].shape
    return ()


def encoded(values: np.ndarray) -> tuple:
    """The key of a constant array."""
    return (base64.b64encode(values.astype("<f8").tobytes()).decode(), *values.shape)


@lru_cache(maxsize=64)
def decoded(key: tuple) -> np.ndarray:
    """The reverse of `encoded`."""
    return np.frombuffer(base64.b64decode(key[0]), "<f8").reshape(key[1:])


def with_axes(value: Any, count: int) -> np.ndarray:
    """With this many more axes of length 1 at the end."""
    return np.reshape(value, (*np.shape(value), *[1] * count))


def array_value(each: Any, values: Sequence[Any]) -> Any:
    """A node's value, from those of its arguments."""
    if each.op == "index":
        axis, length = each.key
        return with_axes(np.arange(float(length)), MOST_AXES - 1 - axis)[(None,) * axis]
    if each.op == "numbers":
        return decoded(each.key)
    if each.op == "stack":
        return np.stack(np.broadcast_arrays(*values), axis=-len(each.shape))
    if each.op == "reset":
        start = with_axes(values[1], len(each.shape) - len(each.args[1].shape))
        return np.where(with_axes(values[0], len(each.shape)), start, values[2])
    if each.op == "put":
        return _put(each.shape, *values)
    if each.op == "element":
        return _element(each, values[0], values[1:])
    return _loop(each, values)


def _put(shape: tuple[int, ...], array: Any, value: Any, condition: Any, *positions: Any) -> Any:
    is_hit, rest = with_axes(condition, len(shape)) != 0, len(shape) - len(positions)
    for axis, position in enumerate(positions):
        along = with_axes(np.arange(shape[axis]), len(shape) - 1 - axis)
        is_hit = is_hit & (along == with_axes(position, len(shape)))
    return np.where(is_hit, np.expand_dims(value, tuple(range(-len(shape), -rest))), array)


def _element(each: Any, array: np.ndarray, positions: Sequence[Any]) -> Any:
    shape, loop_axes = each.args[0].shape, MOST_AXES if each.free else 0
    inputs = array.shape[: array.ndim - len(shape)]
    flat = with_axes(np.arange(math.prod(inputs)).reshape(inputs), loop_axes)
    for length, arg, position in zip(shape, each.args[1:], positions, strict=True):
        whole = np.asarray(position).astype(np.int64)
        flat = flat * length + (whole if arg.free else with_axes(whole, loop_axes))
    return array.ravel()[flat]


def _loop(each: Any, values: Sequence[Any]) -> Any:
    count = LOOPS[each.op]
    terms = [
        value if arg.free else with_axes(value, MOST_AXES)
        for arg, value in zip(each.args[:count], values, strict=False)
    ]
    # A body that ignores an index still has a term for each of its values.
    full = np.broadcast_arrays(terms[0], *values[count:])[0]
    axes = [index.key[0] - MOST_AXES for index in each.args[count:]]
    if each.op == "array":
        return full.reshape(*full.shape[:-MOST_AXES], *each.shape)
    if each.op == "largest":
        result = full.max(axis=tuple(axes), keepdims=True)
    else:
        letters = string.ascii_letters[:MOST_AXES]
        kept = "".join(letters[i] for i in range(-MOST_AXES, 0) if i not in axes)
        summed = np.einsum(f"...{letters},...{letters}->...{kept}", full, terms[1])
        result = np.expand_dims(summed, tuple(axes))
    return result if each.free else result.reshape(result.shape[:-MOST_AXES])
