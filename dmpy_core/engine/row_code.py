"""Writes arrays for one lane at a time, with a vector holding neighbours in a row.

Where loops over rows are most of a trial's work, this beats giving each lane its place in every
vector: a row that the data choose is read whole, and only one lane's arrays fill the cache.
Single numbers have the same value throughout their vector.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dmpy_core.engine.array_code import ArrayWriter, is_own_element
from dmpy_core.engine.codegen.arrays import Buffer, Variable, empty
from dmpy_core.engine.codegen.builder import (
    Builder,
    in_any_lane,
    lane_numbers,
    largest_of_lanes,
    sum_of_lanes,
)
from dmpy_core.engine.codegen.control import Index, Whole, loop, when
from dmpy_core.engine.program import Program
from dmpy_core.graph.array_operations import LOOPS
from dmpy_core.graph.arrays import operation_count
from dmpy_core.graph.nodes import ONE, ZERO, Node, ordered, substitute, where

_SHORTEST_ROW, _LONG_ROW = 8, 64
# Work on single numbers takes four to eight times as long, so loops must outweigh it.
_LEAST_SHARE_IN_LOOPS = 0.8


def has_long_rows(program: Program) -> bool:
    """Whether a sum along a row would wait for itself, unless it had two registers to add into."""
    return any(each.op == "index" and each.key[1] >= _LONG_ROW for each in program.nodes)


def is_quicker_by_rows(program: Program) -> bool:
    """Whether most of its work is in loops over rows that fill vectors."""
    if not program.has_arrays or program.adds_blocks:
        return False
    in_rows = [
        x for x in program.nodes if x.free and max(i.key for i in x.free)[1] >= _SHORTEST_ROW
    ]
    work = sum(math.prod(index.key[1] for index in each.free) for each in in_rows)
    return work > _LEAST_SHARE_IN_LOOPS * operation_count(program.nodes)


@dataclass(frozen=True)
class _Run(Index):
    """The position of a vector's first number in a row, and which of its numbers the row has."""

    is_inside: Node | None = None  # None for all


class _Rows(Buffer):
    """Single numbers in memory, of which a key that ends in a `_Run` selects a vector."""

    def view(self, key: Any) -> Buffer:
        found = super().view(key)
        if isinstance(key[-1] if isinstance(key, tuple) and key else key, _Run):
            return found.along_lanes()
        return _Rows(found.pointer, found.shape, found.kind, found.strides)

    def __getitem__(self, key: Any) -> Any:
        return Buffer.__getitem__(self.view(key), ())

    def __setitem__(self, key: Any, value: Any) -> None:
        Buffer.__setitem__(self.view(key), (), value)


class RowWriter(ArrayWriter):
    """Each row is padded to whole vectors. What the padding holds never reaches a result."""

    def __init__(self, code: Builder) -> None:
        super().__init__(code, together=1)
        self._along: Node | None = None  # the index that now runs along the vectors

    def _memory(self, shape: tuple[int, ...]) -> Buffer:
        vectors = empty(*shape[:-1], math.ceil(shape[-1] / self._code.width))
        strides = [stride * self._code.width for stride in vectors.strides[:-1]]
        return _Rows(vectors.pointer, shape, self._code.scalar, [*strides, 1])

    def _bind(self, array: Node, buffer: Buffer) -> Buffer:
        return super()._bind(
            array, _Rows(buffer.pointer, buffer.shape, self._code.scalar, buffer.strides)
        )

    def _turns(
        self, indices: Sequence[Node], roots: Sequence[Node]
    ) -> Iterator[tuple[Index, Node]]:
        index, width = indices[0], self._code.width
        if len(indices) > 1 or self._along is not None or self._is_better_inside(index, roots):
            yield from super()._turns(indices, roots)
            return
        self._along, length = index, index.key[1]
        for turn in loop(length // width):
            yield _Run(str(turn * width)), lane_numbers(turn)
        if length % width:
            for turn in loop(length // width, length // width + 1):
                numbers = lane_numbers(turn)
                yield _Run(str(turn * width), numbers < length), where(numbers < length, numbers, 0)
        self._along = None

    def _is_better_inside(self, index: Node, roots: Sequence[Node]) -> bool:
        """Whether an inner loop should fill the vectors, since this index runs across rows."""
        inside = [each for each in ordered(roots, self._code) if index in each.free]
        is_across = (x.op == "element" and not _is_along(x.args[1:], index) for x in inside)
        return any(each.op in LOOPS for each in inside) and any(is_across)

    def _gather(self, total: Variable, following: Node, at: Sequence[Index]) -> None:
        is_inside = at[-1].is_inside if isinstance(at[-1], _Run) else None
        total.value = following if is_inside is None else where(is_inside, following, total.value)

    def _gathered(self, reduction: Node, total: Variable, last: Sequence[Index]) -> Node:
        if not isinstance(last[-1], _Run):
            return total.value
        return (sum_of_lanes if reduction.op == "dot" else largest_of_lanes)(total.value)

    def _put(self, buffer: Buffer, value: Node, applies: Node, *positions: Node) -> None:
        with when(in_any_lane(applies)):
            super()._put(buffer, value, ONE, *positions)

    def _overwrite(self, bodies: Mapping[Node, Node], own: Sequence[Node]) -> None:
        # One lane goes one way, so a trial that teaches nothing can skip the loop.
        first = next(iter(bodies.values()))
        if first.op == "where" and not (learns := first.args[0]).free:
            # What lies outside the loop must stay as it was computed, before any array changed.
            roots = list(bodies.values())
            outside = {arg: arg for x in ordered(roots) if x.free for arg in x.args if not arg.free}
            idle, new = (substitute(roots, outside | {learns: side}) for side in (ZERO, ONE))
            if first.free and all(map(is_own_element, idle, bodies)):
                with when(in_any_lane(learns)):
                    super()._overwrite(dict(zip(bodies, new, strict=True)), own)
                return
        super()._overwrite(bodies, own)

    def _whole(self, position: Node) -> Whole | None:
        if self._along in position.free:
            return None
        if position.is_constant or position.op == "index":
            return super()._whole(position)
        code = self._code
        number = code.emit(f"extractelement {code.reals} {code.number(position)}, i64 0")
        return Index(code.emit(f"fptosi {code.scalar} {number} to i64"))

    def _element(self, each: Node) -> str:
        array, *positions = each.args
        if self._along is None or not _is_along(positions, self._along):
            return super()._element(each)
        at = (*map(self._whole, positions[:-1]), self._counters[self._along])
        return self._code.number(self._buffers[array][at])


def _is_along(positions: Sequence[Node], index: Node) -> bool:
    """Whether an index steps through one row."""
    return positions[-1] is index and not any(index in each.free for each in positions[:-1])
