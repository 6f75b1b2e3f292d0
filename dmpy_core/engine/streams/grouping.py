"""Groups trials into streams: two are in one stream if they touch the same cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmpy_core.engine.streams.touches import OneStreamError, Table
from dmpy_core.graph.reach import Known

# Choosing among more slots than this costs as much as reading an array.
MOST_SLOTS = 16


@dataclass(frozen=True)
class Streams:
    """All arrays have a value for each row, in the data's order, the last being the padding."""

    order: np.ndarray  # the rows, stream by stream, with each subject's in the place they had
    is_first: np.ndarray  # of its stream
    held: dict[Table, np.ndarray]  # (slots, rows): the cell in each slot, or -1
    # How often the cells have decayed since the stream's last trial, or since its reset.
    gaps: dict[Table, np.ndarray]


def streams_of(tables: Sequence[Table], starts: np.ndarray, count: int, known: Known) -> Streams:
    """For `count` rows, of which `starts` begin a subject. Raises unless that saves work."""
    began = np.array([_last_reset(table, starts, count, known) for table in tables])
    rows, kinds, cells = np.hstack([_touches(t, i, count) for i, t in enumerate(tables)])
    # After a reset, a cell has nothing to do with what it held before.
    sizes = len(tables), max(table.size for table in tables), count
    distinct, uses = np.unique(
        np.ravel_multi_index((kinds, cells, began[kinds, rows]), sizes), return_inverse=True
    )
    stream, stream_of_cell = _connected(rows, uses, count)
    kinds, cells, _ = np.unravel_index(distinct, sizes)
    order = np.argsort(stream, kind="stable")
    is_first = stream == np.arange(count)
    previous = np.empty(count, np.int64)
    previous[order] = np.roll(order, 1)
    held, gaps = {}, {}
    for i, table in enumerate(tables):
        own = np.flatnonzero(kinds == i)
        own = own[np.argsort(stream_of_cell[own], kind="stable")]
        streams = stream_of_cell[own]
        slots = np.arange(len(own)) - np.searchsorted(streams, streams)
        # A slot could not hold a cell both before and after its reset.
        if slots.max(initial=0) >= MOST_SLOTS or (began[i] != began[i, stream]).any():
            raise OneStreamError
        by_stream = np.full((slots.max(initial=-1) + 1, count), -1)
        by_stream[slots, streams] = cells[own]
        held[table] = by_stream[:, stream]
        so_far = np.append(0, np.cumsum(np.broadcast_to(table.decays, count)))
        gaps[table] = so_far[:-1] - so_far[np.where(is_first, began[i], previous + 1)]
    carried = sum(len(each) for each in held.values())
    if carried > MOST_SLOTS or 2 * carried > sum(table.size for table in tables):
        raise OneStreamError
    return Streams(order, is_first, held, gaps)


def _last_reset(table: Table, starts: np.ndarray, count: int, known: Known) -> np.ndarray:
    """For each row, the one on which the table last had its start."""
    is_reset = np.broadcast_to(known.truths(table.reset)[0], count).copy()
    is_reset[starts] = is_reset[-1] = True
    return np.maximum.accumulate(np.where(is_reset, np.arange(count), 0))


def _touches(table: Table, number: int, count: int) -> np.ndarray:
    """(3, touches): the row, the table's number and the cell."""
    parts = [np.empty((3, 0), np.int64)]
    for cells, is_touched in table.touches:
        rows = np.flatnonzero(np.broadcast_to(is_touched, count))
        own = np.broadcast_to(cells, count)[rows]
        parts.append(np.stack([rows, np.full_like(rows, number), own]))
    return np.hstack(parts)


def _connected(rows: np.ndarray, cells: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row and each cell, the first row that a chain of these pairs joins it to."""
    of_row, of_cell = np.arange(count), np.full(cells.max(initial=-1) + 1, count)
    # Each pass goes one cell further, so a longer chain has too many.
    for _ in range(MOST_SLOTS + 1):
        np.minimum.at(of_cell, cells, of_row[rows])
        if (of_cell[cells] == of_row[rows]).all():
            return of_row, of_cell
        np.minimum.at(of_row, rows, of_cell[cells])
    raise OneStreamError
