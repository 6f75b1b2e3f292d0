"""Arrays that stay whole while a function is traced, so that its graph does not grow with them.

They take indexing, arithmetic, reductions and matrix products. Anything else raises
`NeedsElementsError`, and the function is traced again with an `Array` of single numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from types import CellType
from typing import Any, NoReturn

import numpy as np

from dmpy_core.graph import arrays
from dmpy_core.graph.array_operations import MOST_AXES
from dmpy_core.graph.functions import floor
from dmpy_core.graph.nodes import ONE, ZERO, Node, apply, equal, node, where
from dmpy_core.language.tracer import branching, values
from dmpy_core.language.tracer.branching import NeedsElementsError
from dmpy_core.language.tracer.values import Value, WholeArray, as_node, elementwise, wrap

# Up to this many numbers are quicker one by one, in registers, than by a loop.
MOST_UNROLLED = 16
# A softmax over the options is made stable where it is written out, which needs single numbers.
MOST_OPTIONS = 100
_MOST_CHANGES = 1000
_CHANGE_IN_PLACE = ("fill", "flat", "partition", "put", "resize", "sort")

type Locate = Callable[[Sequence[Node]], Sequence[Node]]


def _refuse(what: str) -> NoReturn:
    raise NeedsElementsError(what)


class LargeArray(WholeArray):
    """An array whose graph is in `store`, or a view of it: `locate` maps positions to its own."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, store: CellType, shape: Sequence[int], locate: Locate = list, is_mask: bool = False
    ) -> None:
        if len(shape) >= MOST_AXES:
            _refuse(f"more than {MOST_AXES - 1} axes")
        self.store, self.shape, self._locate, self.is_mask = store, tuple(shape), locate, is_mask
        self.ndim, self.size, self.is_writeable = len(shape), math.prod(shape), True

    @classmethod
    def of(cls, graph: Node, is_mask: bool = False) -> Any:
        """A new array with this graph; for one number, that number."""
        if not graph.shape:
            return wrap(graph)
        return cls(CellType(graph), graph.shape, is_mask=is_mask)

    def _view(self, shape: Sequence[int], locate: Locate) -> LargeArray:
        view = LargeArray(self.store, shape, lambda at: self._locate(locate(at)), self.is_mask)
        view.is_writeable = self.is_writeable
        return view

    def node_at(self, positions: Sequence[Node], is_reread: bool = False) -> Node:
        """The graph of one element, as it is now."""
        return arrays.element(self.store.cell_contents, self._locate(positions), is_reread)

    def _at(self, positions: Sequence[Node]) -> Any:
        found = self.node_at(positions)
        return values.as_boolean(found) if self.is_mask else wrap(found)

    @property
    def graph(self) -> Node:
        """Of the whole array, as it is now."""
        whole, own = self.store.cell_contents, arrays.indices(self.shape)
        is_whole = whole.shape == self.shape and list(self._locate(own)) == own
        return whole if is_whole else arrays.tabulated(self.node_at(own), self.shape)

    def unrolled(self, most: int | None = None) -> np.ndarray:
        """A copy as an `Array` of single numbers, if there are few."""
        if self.size > (most or max(MOST_UNROLLED, MOST_OPTIONS)):
            _refuse("an operation that takes its elements one by one")
        elements = np.empty(self.shape, dtype=object)
        for position in np.ndindex(self.shape):
            elements[position] = self._at([node(i) for i in position])
        return elements.view(values.Array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.unrolled().view(np.ndarray)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        return _refuse(f".{name}") if name in _CHANGE_IN_PLACE else getattr(self.unrolled(), name)

    def __array_function__(self, function: Any, types: Any, args: tuple, options: dict) -> Any:
        if function in values.ARRAY_FUNCTIONS:
            return values.ARRAY_FUNCTIONS[function](*args, **options)
        if function.__name__ in ("copyto", "fill_diagonal", "place", "put", "putmask"):
            _refuse(f"numpy's {function.__name__}")
        return function(*_unrolled(args), **{k: _unrolled(x) for k, x in options.items()})

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.unrolled())

    def __repr__(self) -> str:
        return f"<array of shape {self.shape}>"

    def _selected(self, key: Any) -> LargeArray | None:
        """The view that numbers and slices select; None for a key with arrays."""
        parts = list(key) if isinstance(key, tuple) else [key]
        if any(isinstance(part, list | tuple | np.ndarray | WholeArray) for part in parts):
            return None
        spare = self.ndim - sum(part is not None and part is not Ellipsis for part in parts)
        if spare < 0:
            raise IndexError(f"too many indices for an array of shape {self.shape}")
        at = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
        parts[at : at + 1] = [slice(None)] * spare
        # For each axis: a first position, a step, and the view's axis that it follows.
        shape: list[int] = []
        axes: list[tuple[Node, int, int]] = []
        for part in parts:
            if part is None:
                shape.append(1)
            elif not isinstance(part, slice):
                axes.append((_position(part, self.shape[len(axes)]), 0, 0))
            elif any(isinstance(end, Value) for end in (part.start, part.stop, part.step)):
                _refuse("a slice whose ends change from trial to trial")
            else:
                kept = range(self.shape[len(axes)])[part]
                axes.append((node(kept.start), kept.step, len(shape)))
                shape.append(len(kept) or _refuse("an empty slice"))
        return self._view(
            shape, lambda at: [first + step * at[i] if step else first for first, step, i in axes]
        )

    def __getitem__(self, key: Any) -> Any:
        if (view := self._selected(key)) is not None:
            part = view if view.ndim else view._at([]).twin()
        elif (picks := self._picks(key)) is None:
            part = self.unrolled()[_unrolled(key)]
        else:
            part = wrap(np.frompyfunc(lambda *at: self[at], self.ndim, 1)(*picks))
        part.origin = self, key
        return part

    def _picks(self, key: Any) -> list[np.ndarray] | None:
        """The key as arrays, if it has positions on every axis."""
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) != self.ndim or any(
            isinstance(x, slice) or x is None or x is ... for x in parts
        ):
            return None
        picks = [np.array(part, dtype=object) for part in parts]
        return None if any(map(values.is_mask, picks)) else picks

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self.is_writeable:
            raise ValueError("assignment destination is read-only")
        value = wrap(value)
        if self.is_mask:
            _refuse("a change to a mask")
        if (view := self._selected(key)) is not None:
            view._assign(value)
        elif np.shape(key) == self.shape and not np.ndim(value) and _large(wrap(key)).is_mask:
            self._assign(elementwise("where", key, value, self))
        else:
            picks = self._picks(key) or _refuse("assignment through a mask or a list of rows")
            for *at, new in np.broadcast(*picks, np.array(value, dtype=object)):
                self[tuple(at)] = new

    def _assign(self, value: Any) -> None:
        own, whole = arrays.indices(self.shape), self.store.cell_contents
        if (
            np.broadcast_shapes(np.shape(value), self.shape)[-self.ndim :] != self.shape
            and self.ndim
        ):
            _refuse("an assignment of another shape")
        target, new = list(self._locate(own)), _spread(value, self.shape)
        if isinstance(value, LargeArray) and new.graph is self.graph:
            return  # as after `q[row] += x`, which has changed the row already
        count = next((i for i, position in enumerate(target) if position.free), len(target))
        lead, row = target[:count], whole.shape[count:]
        is_most_of_row = 4 * self.size > math.prod(row) and (self.size > MOST_UNROLLED or not count)
        if is_most_of_row and (places := self._places_of(arrays.indices(row), count)):
            is_inside, at = places
            body = where(
                is_inside, new.node_at(at), arrays.element(whole, [*lead, *arrays.indices(row)])
            )
            filled = (
                new.graph
                if target[count:] == own and row == self.shape
                else arrays.tabulated(body, row)
            )
            self.store.cell_contents = arrays.put(whole, filled, lead)
            return
        if self.size > _MOST_CHANGES:
            _refuse(f"an assignment to over {_MOST_CHANGES:,} scattered elements")
        for position in np.ndindex(self.shape):
            at = [node(i) for i in position]
            whole = arrays.put(whole, new.node_at(at), self._locate(at))
        self.store.cell_contents = whole

    def _places_of(self, positions: list[Node], skipped: int) -> tuple[Node, list[Node]] | None:
        """The reverse of `locate`, after some axes: whether this view has an element, and where.

        None unless the view is made of slices.
        """
        own = arrays.indices(self.shape)
        located = (
            self._locate(at)[skipped:] for at in (own, [ZERO] * self.ndim, [ONE] * self.ndim)
        )
        is_inside, places = ONE, dict.fromkeys(own, ZERO)
        for position, moving, first, second in zip(positions, *located, strict=True):
            if not moving.free:
                is_inside &= equal(position, moving)
                continue
            (index, *others), step = moving.free, second - first
            if others or not step.is_constant or moving is not first + step * index:
                return None
            distance = position - first if step.key > 0 else first - position
            steps = distance if abs(step) is ONE else floor(distance / abs(step))
            places[index] = apply("position", steps, index.key[1])
            is_inside &= equal(places[index] * abs(step), distance)
        return is_inside, list(places.values())

    def elementwise(self, op: str, operands: Sequence[Any]) -> Any:
        """See `WholeArray`."""
        shape = np.broadcast_shapes(*map(np.shape, operands))
        if math.prod(shape) <= (MOST_OPTIONS if op == "exp" else MOST_UNROLLED):
            return elementwise(op, *_unrolled(operands))
        parts = [_spread(wrap(each), shape) for each in operands]
        if all(part.is_mask for part in parts):
            op = values.ON_MASKS.get(op, op)
        body = elementwise(op, *(part._at(arrays.indices(shape)) for part in parts))
        return LargeArray.of(arrays.tabulated(as_node(body), shape), values.is_boolean(body))

    def reduction(self, op: str, axis: Any, keepdims: bool) -> Any:
        """See `WholeArray`."""
        if self.size <= MOST_UNROLLED or op not in ("add", "maximum", "minimum", "logaddexp"):
            return values.reduction(op, self.unrolled(), axis, keepdims)
        if op == "minimum":
            return -elementwise("multiply", self, -1).reduction("maximum", axis, keepdims)
        if op == "logaddexp":
            top = _detached(self.reduction("maximum", axis, True))
            total = values.reduction("add", (self - top).exp(), axis, True).log() + top
            return total if keepdims else total.reshape(_kept(self.shape, axis))[()]
        over = [range(self.ndim)[i] for i in np.ravel(range(self.ndim) if axis is None else axis)]
        order = [i for i in range(self.ndim) if i not in over] + over
        turned, count = self.transpose(order), self.ndim - len(over)
        own = arrays.indices(turned.shape)
        terms = [turned.node_at(own)]
        if op == "add":
            terms = list(terms[0].args) if terms[0].op == "multiply" else [*terms, ONE]
        body = arrays.loop("dot" if op == "add" else "largest", terms, own[count:])
        result = LargeArray.of(arrays.folded(arrays.tabulated(body, turned.shape[:count])))
        if not keepdims:
            return result
        return _spread(result, turned.shape[:count])[
            tuple(None if i in over else slice(None) for i in range(self.ndim))
        ]

    def transpose(self, *axes: Any) -> LargeArray:
        """As NumPy's."""
        order = [range(self.ndim)[i] for i in np.ravel(axes)] if axes and axes != (None,) else None
        order = order or list(range(self.ndim))[::-1]
        shape = [self.shape[i] for i in order]
        return self._view(shape, lambda at: [at[order.index(i)] for i in range(self.ndim)])

    def reshape(self, *shape: Any) -> LargeArray:
        """As NumPy's."""
        lengths = [int(n) for n in (shape[0] if np.ndim(shape[0]) else shape)]
        new = np.broadcast_to(0, self.shape).reshape(lengths).shape

        def locate(at: Sequence[Node]) -> list[Node]:
            flat = reduce(lambda total, i: total * new[i] + at[i], range(len(new)), ZERO)
            positions = []
            for length in self.shape[:0:-1]:
                rows = floor(flat / length)
                positions.append(flat - rows * length)
                flat = rows
            return [flat, *positions[::-1]]

        return self._view(new, locate)

    def copy(self, *memo: Any) -> Any:
        """As NumPy's."""
        return LargeArray.of(self.graph, self.is_mask)

    __copy__ = __deepcopy__ = copy
    T = property(transpose)
    __matmul__ = dot = lambda self, other: matrix_product(self, other)
    __rmatmul__ = lambda self, other: matrix_product(other, self)  # noqa: E731
    ravel = lambda self: self.reshape(-1)  # noqa: E731
    flatten = lambda self: self.reshape(-1).copy()  # noqa: E731


def _changing(op: str) -> Callable[..., LargeArray]:
    def in_place(self: LargeArray, other: Any) -> LargeArray:
        self[...] = elementwise(op, self, other)
        return self

    return in_place


for _name, _op in values.OPERATORS.items():
    setattr(LargeArray, f"__i{_name}__", _changing(_op))
for _name in ("sum", "max", "min", "mean", "var", "std"):
    setattr(LargeArray, _name, values.as_method(getattr(np, _name)))


def _kept(shape: tuple[int, ...], axis: Any) -> tuple[int, ...]:
    return np.broadcast_to(0, shape).sum(axis).shape


def _detached(array: Any) -> Any:
    return elementwise("detach", array)


def _position(index: Any, length: int) -> Node:
    """An index as a position that is in range. Any other index is a fault."""
    if not isinstance(index, Value):
        return node(range(length)[wrap(index).__index__()])
    position = apply("position", as_node(index), length)
    branching.add_index_fault(~equal(position, as_node(index)), length)
    return position


def _unrolled(thing: Any) -> Any:
    if isinstance(thing, list | tuple):
        return type(thing)(map(_unrolled, thing))
    return thing.unrolled() if isinstance(thing, LargeArray) else thing


def _large(value: Any) -> LargeArray:
    """Any wrapped number or array as one of these."""
    if isinstance(value, LargeArray):
        return value
    elements = np.array(value, dtype=object)
    graph = arrays.stacked(values.nodes_of(elements).tolist())
    is_mask = all(map(values.is_boolean, elements.flat))
    return LargeArray(CellType(graph), graph.shape, is_mask=is_mask)


def _spread(value: Any, shape: Sequence[int]) -> LargeArray:
    """A view with this shape, by NumPy's broadcasting."""
    array = _large(value)

    def locate(at: Sequence[Node]) -> list[Node]:
        padded = [ZERO] * array.ndim + list(at)
        own = zip(padded[len(padded) - array.ndim :], array.shape, strict=True)
        return [position if length > 1 else ZERO for position, length in own]

    return array._view(shape, locate)


def as_large(value: Any) -> LargeArray | None:
    """A plain NumPy array, or a list of arrays, if it has many numbers; else None."""
    if isinstance(value, np.ndarray):
        is_large = value.dtype.kind in "iuf" and value.size > MOST_UNROLLED
        return LargeArray.of(arrays.constant(value)) if is_large else None
    if not any(isinstance(part, LargeArray) and part.size > MOST_UNROLLED for part in value):
        return None
    parts = [_large(wrap(part)) for part in value]
    if len({(part.shape, part.is_mask) for part in parts}) > 1:
        _refuse("a list of arrays that differ in shape")
    return LargeArray.of(arrays.stacked([part.graph for part in parts]), parts[0].is_mask)


def matrix_product(left: Any, right: Any) -> Any:
    """`left @ right`, for vectors and matrices."""
    a, b = _large(wrap(left)), _large(wrap(right))
    if max(a.size, b.size) <= MOST_UNROLLED or not {a.ndim, b.ndim} <= {1, 2}:
        return a.unrolled() @ b.unrolled()
    if a.shape[-1] != b.shape[0]:
        raise ValueError(f"arrays of shapes {a.shape} and {b.shape} cannot be multiplied")
    shape = a.shape[:-1] + b.shape[1:]
    *own, inner = arrays.indices([*shape, len(b)])
    terms = [
        a.node_at([*own[: a.ndim - 1], inner], is_reread=b.ndim > 1),
        b.node_at([inner, *own[a.ndim - 1 :]], is_reread=a.ndim > 1),
    ]
    return LargeArray.of(arrays.folded(arrays.tabulated(arrays.loop("dot", terms, [inner]), shape)))


def _stack(parts: Any, axis: int = 0) -> Any:
    stacked = wrap(list(parts))
    order = list(range(1, stacked.ndim))
    order.insert(range(stacked.ndim)[axis], 0)
    return stacked.transpose(order)


# Our version of NumPy's functions, for a call with one of these arrays.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.dot: lambda a, b: matrix_product(a, b) if np.ndim(a) and np.ndim(b) else wrap(a) * b,
    np.outer: lambda a, b: _large(wrap(a)).ravel()[:, None] * _large(wrap(b)).ravel(),
    np.stack: _stack,
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.reshape: lambda a, shape: a.reshape(shape),
    np.ravel: lambda a: a.ravel(),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
}
