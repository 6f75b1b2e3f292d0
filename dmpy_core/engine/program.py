"""Programs: graphs that run on many lanes at once, a lane being a subject, a chain or a draw.

A program's leaves are of four kinds:

- "lane": a row of its inputs, an array of shape (rows, lanes);
- "column": a column of `Blocks`, which changes from trial to trial;
- "flag": as a column, but one bit a lane, and read only as `0 < flag`;
- "carry": passed from trial to trial; after the trials, its last value.
"""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dmpy_core.engine.codegen.vector_math import DOUBLE, WIDTH, Precision
from dmpy_core.graph.nodes import Node, leaf, ordered
from dmpy_core.language.traced_model import Carry

# A compiled program takes the addresses of its inputs, its outputs and `Blocks.table`, then the
# number of lanes, and the number of trials that outputs by trial have room for.
ENTRY = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64)


def point_leaves(count: int) -> list[Node]:
    """The rows of a program's inputs. For a likelihood they are each lane's coordinates."""
    return [leaf("lane", row) for row in range(count)]


@dataclass(frozen=True, eq=False)
class Program:
    """From `inputs` rows to `outputs`, as (rows, lanes) or else per trial (rows, trials, lanes)."""

    inputs: int
    outputs: Sequence[Node]
    is_per_trial: bool = False
    # Per trial, for lanes of one subject: adds up its blocks, to give (rows, trials, `WIDTH`).
    adds_blocks: bool = False
    carries: Sequence[Carry] = ()
    totals: Sequence[Carry] = ()  # further carries, which only gather what the trials give
    columns: int = 0
    flags: int = 0
    together: int = 1  # see `Blocks`
    precision: Precision = DOUBLE  # of its arithmetic; inputs, data and outputs are always doubles
    # Nodes whose products and sums may be fused, which changes their last bit.
    inexact: frozenset[Node] = frozenset()

    @cached_property
    def has_arrays(self) -> bool:
        """Whether any part of it is an array or a loop."""
        return any(each.shape or each.free for each in self.nodes)

    @cached_property
    def nodes(self) -> list[Node]:
        """All that it computes, each after its arguments."""
        carries = [*self.carries, *self.totals]
        return ordered([*self.outputs, *(part for carry in carries for part in carry[1:])])


@dataclass(frozen=True)
class Blocks:
    """Trials laid out for `WIDTH` lanes at a time, as (trial, column, lane).

    After a trial's columns come its flags, a byte each. Each row of `table` is the address of a
    block, then each lane's number of trials: 0 if it only fills up the block. Lanes come in runs
    of `together` that hold one subject, and so read an array at the same place.
    """

    values: np.ndarray
    table: np.ndarray
    together: int = 1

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
        changes = np.flatnonzero(np.diff(subjects)) + 1
        together = int(np.gcd.reduce([WIDTH, len(subjects), *changes]))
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
        own = np.pad(counts[subjects], (0, -len(subjects) % WIDTH)).reshape(-1, WIDTH)
        return cls(values, np.column_stack([addresses[which], own]).astype(np.int64), together)

    @property
    def lanes(self) -> int:
        """Their number, with those that fill up the last block."""
        return len(self.table) * WIDTH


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
