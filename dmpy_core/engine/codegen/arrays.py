"""Arrays in compiled code. Each element is a graph node, and so holds a value for every lane."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from dmpy_core.engine.codegen.builder import from_register
from dmpy_core.engine.codegen.control import WRITING, Index, Whole, loop
from dmpy_core.graph.nodes import Node, Operand, node


def _elementwise(function: Callable[..., Node]) -> Callable[..., Vector]:
    return lambda *operands: Vector.map(function, *operands)


class Vector:
    """`size` elements, each computed where it is read. To keep today's values, use `stored`."""

    ndim: ClassVar[int] = 1  # so that a node leaves `node * vector` to this class

    def __init__(self, size: Whole, element: Callable[[Index], Operand]) -> None:
        self.size, self._element = size, element

    def __getitem__(self, key: Any) -> Any:
        return self._element(key)

    @staticmethod
    def map(function: Callable[..., Node], *operands: Any) -> Vector:
        """A function of nodes, element by element, of vectors of one size and of numbers."""
        sizes = {each.size for each in operands if isinstance(each, Vector)}
        if len(sizes) != 1:
            raise TypeError("The vectors' sizes must be the same dimension.")
        return Vector(
            sizes.pop(),
            lambda i: function(*(x[i] if isinstance(x, Vector) else x for x in operands)),
        )

    __add__ = __radd__ = _elementwise(operator.add)
    __mul__ = __rmul__ = _elementwise(operator.mul)
    __sub__, __neg__ = _elementwise(operator.sub), _elementwise(operator.neg)


class Buffer(Vector):
    """An array in memory, indexed as in NumPy; a slice must start at 0.

    `kind` is the LLVM type of an element: one number or "i64" for all lanes, or else a vector.
    """

    def __init__(
        self, pointer: str, shape: tuple[Whole, ...], kind: str = "", strides: Any = None
    ) -> None:
        self.pointer, self.shape, self.kind = pointer, shape, kind or WRITING.get().reals
        self.size = shape[0] if shape else 1
        self.strides = strides or [math.prod(shape[i + 1 :]) for i in range(len(shape))]  # type: ignore[arg-type]

    @property
    def T(self) -> Buffer:
        """The transpose, in the same memory."""
        return Buffer(self.pointer, self.shape[::-1], self.kind, self.strides[::-1])

    def along_lanes(self) -> Buffer:
        """For single numbers in memory: the vector of those from this one on."""
        return Buffer(self.pointer, ())

    def view(self, key: Any) -> Buffer:
        """What `key` selects, even if that is one element."""
        keys = key if isinstance(key, tuple) else (key,)
        keys += (slice(None),) * (len(self.shape) - len(keys))
        pointer, shape, strides = self.pointer, [], []
        for each, size, stride in zip(keys, self.shape, self.strides, strict=True):
            if isinstance(each, slice):
                shape.append(size if each.stop is None else each.stop)
                strides.append(stride)
            elif each != 0:
                step = f"getelementptr {self.kind}, ptr {pointer}, i64 {each * stride}"
                pointer = WRITING.get().emit(step)
        return Buffer(pointer, tuple(shape), self.kind, strides)

    def __getitem__(self, key: Any) -> Any:
        view, code = self.view(key), WRITING.get()
        if view.shape:
            return view
        loaded = code.read(f"load {self.kind}, ptr {view.pointer}, align 4")
        if self.kind == "i64":
            return Index(loaded)
        return from_register(loaded if self.kind == code.reals else code.broadcast(loaded))

    def __setitem__(self, key: Any, value: Any) -> None:
        view, code = self.view(key), WRITING.get()
        if view.shape:
            if isinstance(value, Vector) and value.size != view.size:
                raise TypeError("The arrays' sizes must be the same dimension.")
            for i in loop(view.size):
                view[i] = value[i] if isinstance(value, Vector) else value
            return
        register = code.number(value)
        if self.kind != code.reals:
            register = code.emit(f"extractelement {code.reals} {register}, i64 0")
        # LLVM would make a choice of the old value a masked store: slow on AMD's processors.
        plain = "volatile " if node(value).op == "where" else ""
        code.do(f"store {plain}{self.kind} {register}, ptr {view.pointer}, align 4")


class Variable:
    """A number in each lane, which a loop or a branch can change."""

    def __init__(self, value: Operand) -> None:
        self._code = WRITING.get()
        self._pointer, self.value = self._code.variable(self._code.reals), node(value)

    @property
    def value(self) -> Node:
        """As it is at this point of the code."""
        return Buffer(self._pointer, ())[()]

    @value.setter
    def value(self, value: Operand) -> None:
        self._code.do(f"store {self._code.reals} {self._code.number(value)}, ptr {self._pointer}")


def empty(*shape: Whole) -> Buffer:
    """A temporary array. Its sizes must be plain numbers, or dimensions of the `Routine`."""
    code = WRITING.get()
    pointer = code.fresh(0)
    code.scratch.append((pointer, shape))
    return Buffer(pointer, shape)


def zeros(*shape: Whole) -> Buffer:
    """As `empty`, filled with 0."""
    array = empty(*shape)
    array[()] = 0
    return array


def stored(values: Vector) -> Buffer:
    """A copy in memory, which later changes to the arrays behind `values` leave alone."""
    array = empty(values.size)
    array[()] = values
    return array


def summed(terms: Iterable[Operand]) -> Node:
    """The sum of a generator over a `loop`."""
    total = Variable(0)
    for term in terms:
        total.value += term
    return total.value


def dot(left: Vector, right: Vector) -> Node:
    """The inner product."""
    products = left * right
    return summed(products[i] for i in loop(products.size))
