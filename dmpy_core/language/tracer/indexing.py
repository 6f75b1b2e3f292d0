"""Reading and writing parts of an `Array`, where the index may be traced.

One element is picked without branching. A row or a slice branches, so that it stays a view.
"""

from functools import partial
from typing import Any

import numpy as np

from dmpy_core.graph import functions
from dmpy_core.graph import nodes as graph
from dmpy_core.graph.nodes import Node
from dmpy_core.language.tracer import branching
from dmpy_core.language.tracer.values import (
    Array,
    Real,
    Scalar,
    Truth,
    Value,
    Whole,
    as_boolean,
    as_node,
    choose,
    elementwise,
    is_boolean,
    nodes_of,
    wrap,
)


def get_item(array: Array, key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    if (picks := _picks(array, parts)) is None:
        part = wrap(np.ndarray.__getitem__(array, _settled(array, parts)))
    else:
        part = wrap(np.frompyfunc(partial(_element, array), array.ndim, 1)(*picks))
    if isinstance(part, Scalar | Array):
        part = part.twin() if isinstance(part, Scalar) else part
        part.origin = array, key
    return part


def set_item(array: Array, key: Any, value: Any) -> None:
    parts = key if isinstance(key, tuple) else (key,)
    elements, value = array.view(np.ndarray), wrap(value)
    if isinstance(value, Real | Whole) and float(value) in (0, 1) and _is_mask(elements):
        value = Truth(value)  # or the mask would become a list of indices
    is_whole_mask = isinstance(key, Array) and key.shape == array.shape and _is_mask(key)
    if is_whole_mask and isinstance(value, Scalar):
        elements[...] = elementwise("where", key, value, array)
    elif (picks := _picks(array, parts)) is None:
        elements[_settled(array, parts)] = value
    else:
        for *indices, new in np.broadcast(*picks, np.array(value, dtype=object)):
            masks = [_matches(array, index, axis) for axis, index in enumerate(indices)]
            for position in np.ndindex(array.shape):
                chosen = functions.all_of(m[i] for m, i in zip(masks, position, strict=True))
                elements[position] = choose(chosen, new, elements[position])


def _picks(array: Array, parts: tuple) -> list[np.ndarray] | None:
    """The indices, where they pick single elements and some are traced."""
    if len(parts) != array.ndim:
        return None
    if any(isinstance(part, slice) or part is None or part is Ellipsis for part in parts):
        return None
    picks = [np.array(part, dtype=object) for part in parts]
    is_traced = any(isinstance(index, Value) for pick in picks for index in pick.flat)
    return picks if is_traced and not any(map(_is_mask, picks)) else None


def _settled(array: Array, parts: tuple) -> tuple:
    """Plain indices. Branching on a traced one keeps a row a view, as it is in NumPy."""
    settled: list[Any] = []
    for axis, part in enumerate(parts):
        spans = any(other is None or other is Ellipsis for other in parts)
        length = max(array.shape) if spans or axis >= array.ndim else array.shape[axis]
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


def _matches(array: Array, index: Any, axis: int) -> list[Node]:
    length = array.shape[axis]
    if not isinstance(index, Value):
        index = range(length)[wrap(index).__index__()]
    matches = [graph.equal(as_node(index), position) for position in range(length)]
    message = f"an index is not a whole number from 0 to {length - 1}"
    branching.add_faults(
        {f"IndexError: {message}\n  at {branching.current_place()}": ~functions.any_of(matches)}
    )
    return matches


def _element(array: Array, *indices: Any) -> Any:
    elements: Any = nodes_of(array)
    for axis, index in reversed(list(enumerate(indices))):
        _matches(array, index, axis)
        if isinstance(index, Value):
            rows = elements.reshape(-1, array.shape[axis])
            taken = [functions.take(list(row), as_node(index)) for row in rows]
            elements = np.array(taken, dtype=object).reshape(array.shape[:axis])
        else:
            elements = elements[..., wrap(index).__index__()]
    return as_boolean(elements.item()) if _is_mask(array) else elements.item()


def _settled_end(end: Any, length: int) -> Any:
    return branching.decide_index(as_node(end), length + 1) if isinstance(end, Value) else end


def _is_mask(indices: np.ndarray) -> bool:
    return indices.ndim > 0 and indices.size > 0 and all(map(is_boolean, indices.flat))
