"""Routines: Python functions over arrays, compiled once for all sizes.

A routine's annotations give each argument's shape in named dimensions, as in
`position: Annotated[Reals, "lanes", "size"]`. It is called with NumPy arrays, which are checked
against those shapes and changed in place. In its body they are `Buffer`s.

The dimension "lanes" is special. In the body it counts blocks of eight lanes, and each element
holds a whole block. An array without it has the same value in all lanes.
"""

import ctypes
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self, get_args, get_origin, get_type_hints

import numpy as np

from dmpy_core.engine.codegen.arrays import Buffer, empty
from dmpy_core.engine.codegen.builder import Builder
from dmpy_core.engine.codegen.control import WRITING, Index
from dmpy_core.engine.codegen.vector_math import WIDTH
from dmpy_core.engine.compiler import built_once, load_code
from dmpy_core.engine.program import Blocks, aligned
from dmpy_core.graph.nodes import Node

type Reals = Any  # an array of floats, or one float
type Integers = Any  # the same of whole numbers, which the routine only reads
type Function = Any  # a `Compiled` program; the shape is that of its input. See `call`.


@dataclass(frozen=True)
class Struct:
    """Arrays with the same leading dimensions, which indexing applies to all at once."""

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, each.name) for each in fields(self))

    def __getitem__(self, key: Any) -> Self:
        return type(self)(*(array[key] for array in self))

    def __setitem__(self, key: Any, values: Self) -> None:
        for array, value in zip(self, values, strict=True):
            array[key] = value


def call(function: Index, inputs: Buffer, trials: Buffer | None = None) -> tuple[Node, Buffer]:
    """Run a `Function` on one block: its first output, then the rest in the shape of `inputs`.

    `inputs` must be contiguous, with lanes. `trials` is the block's row of `Blocks.table`.
    """
    code, outputs = WRITING.get(), empty(2, *inputs.shape)
    # The first output goes just before the rest, so it needs the end of a spare array.
    first = code.emit(f"getelementptr {code.reals}, ptr {outputs[1].pointer}, i64 -1")
    table = "null" if trials is None else trials.pointer
    entry = code.emit(f"inttoptr i64 {function} to ptr")
    code.do(
        f"call void {entry}(ptr {inputs.pointer}, ptr {first}, ptr {table}, i64 {WIDTH}, i64 0)"
    )
    return Buffer(first, ())[()], outputs[1]


class _Argument(NamedTuple):
    name: str
    kind: Any  # Reals, Integers or Function
    shape: tuple[Any, ...]  # names of dimensions, or plain sizes


def _rebuilt(name: str, hint: Any, leading: tuple, make: Callable[[_Argument], Any]) -> Any:
    """A value of the annotated type, with `make` of each array in it."""
    kind, *own = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    shape = (*leading, *own)
    if kind in (Reals, Integers, Function):
        return make(_Argument(name, kind, shape))
    if not issubclass(kind, Struct):
        return None
    hints = get_type_hints(kind, include_extras=True)
    return kind(*(_rebuilt(f"{name}.{key}", each, shape, make) for key, each in hints.items()))


def _flattened(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, Struct):
            yield from _flattened(value)
        elif not isinstance(value, Blocks):  # which is only there to be kept alive
            yield value


class _Compiled(NamedTuple):
    entry: Callable[[int], None]
    owner: Any
    arguments: list[_Argument]
    dimensions: list[str]
    scratch: list[tuple[Any, ...]]


@built_once
def _compile(function: Callable[..., None]) -> _Compiled:
    """The entry point takes a table: the arguments and dimensions as first met, then scratch."""
    arguments: list[_Argument] = []
    sizes: dict[str, Index] = {}
    with Builder(may_fuse=lambda each: True) as code:

        def slot(position: int) -> str:
            return f"ptr {code.emit(f'getelementptr i64, ptr %table, i64 {position}')}"

        def make(argument: _Argument) -> Any:
            for name in argument.shape:
                if isinstance(name, str) and name not in sizes:
                    sizes[name] = Index(code.emit(f"load i64, {slot(-1 - len(sizes))}"))
            arguments.append(argument)
            if argument.kind is Function:
                return Index(code.emit(f"load i64, {slot(len(arguments) - 1)}"))
            kind = code.reals if "lanes" in argument.shape else "double"
            array = Buffer(
                code.emit(f"load ptr, {slot(len(arguments) - 1)}"),
                tuple(sizes.get(name, name) for name in argument.shape),
                "i64" if argument.kind is Integers else kind,
            )
            return array[()]

        hints = get_type_hints(function, include_extras=True)
        function(*(_rebuilt(key, hint, (), make) for key, hint in hints.items() if key != "return"))
        for i, (pointer, _) in enumerate(code.scratch, len(arguments)):
            code.variables += [f"{pointer}at = getelementptr i64, ptr %table, i64 {i}"]
            code.variables += [f"{pointer} = load ptr, ptr {pointer}at"]
    address, owner = load_code(code.module("ptr %table"))
    names: dict[Any, str] = {index: name for name, index in sizes.items()}
    scratch = [tuple(names[n] if isinstance(n, Index) else n for n in s) for _, s in code.scratch]
    entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
    return _Compiled(entry, owner, arguments, list(sizes), scratch)


class Routine:
    """Decorates a function, which is compiled when it is first called."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    @cached_property
    def _compiled(self) -> _Compiled:
        return _compile(self._function)

    def __call__(self, *values: Any) -> None:
        """Run it, without the interpreter's lock. A wrong shape or type raises `TypeError`."""
        compiled = self._compiled
        given = list(zip(compiled.arguments, _flattened(values), strict=True))
        sizes = _checked_sizes(given)
        in_blocks = sizes | {"lanes": sizes["blocks"]}
        packed = [_packed(argument, value) for argument, value in given]
        room = [max(1, math.prod(in_blocks.get(n, n) for n in shape)) for shape in compiled.scratch]
        scratch = aligned((sum(room), WIDTH))
        table = np.array(
            [
                *(in_blocks[name] for name in reversed(compiled.dimensions)),
                *(getattr(each, "address", None) or each.ctypes.data for each in packed),
                *(scratch.ctypes.data + scratch.strides[0] * np.cumsum([0, *room])),
            ],
            dtype=np.int64,
        )
        compiled.entry(table[len(compiled.dimensions) :].ctypes.data)
        for (argument, value), result in zip(given, packed, strict=True):
            if argument.kind is Reals and argument.shape and value.flags.writeable:
                value[...] = _unpacked(argument, result, sizes)


def _checked_sizes(given: list[tuple[_Argument, Any]]) -> dict[Any, int]:
    """The size of each dimension, on which all arguments must agree."""
    sizes: dict[Any, int] = {}
    for (name, kind, shape), value in sorted(given, key=lambda pair: pair[0].kind is Function):
        if kind is Function:
            count, program = math.prod(sizes.get(n, n) for n in shape), value.program
            found = (program.inputs, len(program.outputs), program.is_per_trial)
            is_right = found == (count, count + 1, False)
        else:
            found, dtype = np.shape(value), np.asarray(value).dtype
            is_right = dtype == (float if kind is Reals else np.int64) and len(found) == len(shape)
            for axis, size in zip(shape, found, strict=False):
                is_right &= size == (
                    sizes.setdefault(axis, size) if isinstance(axis, str) else axis
                )
        if not is_right:
            raise TypeError(f"{name} must be {kind} of shape {shape} with {sizes}, not {found}.")
    blocks = math.ceil(sizes.get("lanes", 0) / WIDTH)
    if sizes.setdefault("blocks", blocks) != blocks:
        raise TypeError(f"There are {sizes['blocks']} blocks of trials for {blocks} of lanes.")
    if sizes.get("varying", 0) > sizes.get("size", math.inf):
        raise TypeError(f"More coordinates vary than there are: {sizes}.")
    return sizes


def _packed(argument: _Argument, value: Any) -> Any:
    """With the lanes split into blocks, which the last lane fills up, and a last axis of eight."""
    if argument.kind is Function:
        return value
    if "lanes" not in argument.shape:
        return np.array(value, order="C")
    axis = argument.shape.index("lanes")
    before, (count, *after) = value.shape[:axis], value.shape[axis:]
    blocks = math.ceil(count / WIDTH)
    padded = value.take(np.minimum(np.arange(blocks * WIDTH), count - 1), axis)
    split = np.moveaxis(padded.reshape(*before, blocks, WIDTH, *after), axis + 1, -1)
    return aligned(split.shape, split)


def _unpacked(argument: _Argument, packed: np.ndarray, sizes: dict[Any, int]) -> np.ndarray:
    if "lanes" not in argument.shape:
        return packed
    axis = argument.shape.index("lanes")
    shape = (*packed.shape[:axis], sizes["blocks"] * WIDTH, *packed.shape[axis + 1 : -1])
    joined = np.moveaxis(packed, -1, axis + 1).reshape(shape)
    return joined[(slice(None),) * axis + (slice(sizes["lanes"]),)]
