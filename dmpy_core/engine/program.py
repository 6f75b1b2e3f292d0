"""Programs: graphs that run on many lanes at once, a lane being a subject, a chain or a draw.

Leaves read from named arrays, and their keys are (array, row):

- "shared": an array of shape (rows,), the same for every lane;
- "lane": an array of shape (rows, lanes);
- "column": a column of `Blocks`, which changes from trial to trial (its key is a position);
- "flag": as a column, but one bit a lane, and read only as `0 < flag`;
- "carry": passed from trial to trial; outside the trials, its last value.

The operation "total" sums its argument over the lanes.
"""

import ctypes
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dmpy_core.graph.nodes import Node, leaves, ordered
from dmpy_core.language.traced_model import Carry

WIDTH = 8
# A compiled program is `void f(int64 *arguments, int64 tick)`. The arguments are the number of
# lanes, the number of trials that `traces` have room for, the number of lanes to run, then for
# each array its address and the bytes by which that moves with every tick.
ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
HEADER = 3


@dataclass(frozen=True, eq=False)
class Program:
    """What to store: per lane, once for all lanes, and per trial as (rows, trials, lanes)."""

    lane: Mapping[str, Sequence[Node]] = field(default_factory=dict)
    shared: Mapping[str, Sequence[Node]] = field(default_factory=dict)
    traces: Mapping[str, Sequence[Node]] = field(default_factory=dict)
    carries: Sequence[Carry] = ()
    columns: int = 0
    flags: int = 0
    # Nodes whose products and sums may be fused, which changes their last bit.
    inexact: frozenset[Node] = frozenset()

    @cached_property
    def roots(self) -> list[Node]:
        stores = [*self.lane.values(), *self.shared.values(), *self.traces.values()]
        return [n for rows in stores for n in rows] + [n for c in self.carries for n in c[1:]]

    @cached_property
    def nodes(self) -> list[Node]:
        return ordered(self.roots)

    @property
    def scans(self) -> bool:
        return bool(self.carries or self.traces)

    @cached_property
    def arrays(self) -> list[str]:
        """The names of the arrays, in the order of the arguments."""
        read = [each.key[0] for each in leaves(self.roots) if each.op in ("shared", "lane")]
        names = [*["blocks"] * self.scans, *read, *self.lane, *self.shared, *self.traces]
        return list(dict.fromkeys(names))


@dataclass(frozen=True)
class Blocks:
    """Trials laid out for `WIDTH` lanes at a time, as (trial, column, lane).

    After a trial's columns come its flags, a byte each. Each row of `table` is the address and
    the number of trials of one block of lanes.
    """

    values: np.ndarray
    table: np.ndarray

    @classmethod
    def pack(
        cls,
        columns: np.ndarray,
        flags: np.ndarray,
        starts: np.ndarray,
        counts: np.ndarray,
        subjects: np.ndarray,
    ) -> "Blocks":
        """Lay out (columns, trials) and (flags, trials); `subjects` says whose each lane is.

        The last trial of both is the padding that follows a subject's end.
        """
        lanes = pad(subjects).reshape(-1, WIDTH)
        distinct: dict[bytes, int] = {}
        which = np.array([distinct.setdefault(row.tobytes(), len(distinct)) for row in lanes])
        lanes = lanes[np.unique(which, return_index=True)[1]]
        lengths = counts[lanes].max(axis=1)
        offsets = np.cumsum(lengths) - lengths
        trial = (np.arange(lengths.sum()) - offsets.repeat(lengths))[:, None]
        first, count = (each[lanes].repeat(lengths, axis=0) for each in (starts, counts))
        rows = np.where(trial < count, first + trial, -1)
        values = aligned((len(rows), row_size(len(columns), len(flags)), WIDTH))
        for position, column in enumerate(columns):
            values[:, position] = column.take(rows)
        masks = values.reshape(len(rows), -1)[:, len(columns) * WIDTH :].view(np.uint8)
        for position, flag in enumerate(flags):
            masks[:, position] = np.packbits(flag.take(rows), bitorder="little")
        addresses = values.ctypes.data + offsets * values.strides[0]
        return cls(values, np.column_stack([addresses, lengths])[which])

    @property
    def lanes(self) -> int:
        return len(self.table) * WIDTH

    def select(self, blocks: np.ndarray) -> "Blocks":
        return Blocks(self.values, self.table[blocks])


def row_size(columns: int, flags: int) -> int:
    """The vectors that one trial of a block takes."""
    return columns + -(-flags // (8 * WIDTH))


def pad(lanes: np.ndarray) -> np.ndarray:
    """Fill the last axis to whole blocks, with copies of its last lane."""
    count = lanes.shape[-1]
    return lanes.take(np.minimum(np.arange(count + -count % WIDTH), count - 1), axis=-1)


def aligned(shape: tuple[int, ...], fill: Any = None) -> np.ndarray:
    """A new array whose vectors each lie within one cache line."""
    size = math.prod(shape)
    raw = np.empty(size + WIDTH)
    start = -raw.ctypes.data % (8 * WIDTH) // 8
    array = raw[start : start + size].reshape(shape)
    if fill is not None:
        array[...] = fill
    return array
