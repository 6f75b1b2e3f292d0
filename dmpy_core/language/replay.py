"""Runs graphs over trials with NumPy, where Python must see or change the values on the way."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from dmpy_core.graph.arrays import tabulated
from dmpy_core.graph.nodes import Node, compute
from dmpy_core.language.traced_model import Carry


def replay(
    carries: Sequence[Carry], inputs: Mapping[Node, Any], rows: Iterable[Mapping[Node, Any]]
) -> Iterator[dict[Node, Any]]:
    """For each row, the value of every leaf: `inputs`, that row, and the carries.

    What the caller adds to the dictionary is used in computing the next trial's carries.
    """
    starts = [c.start if c.start.shape else tabulated(c.start, c.leaf.shape) for c in carries]
    carried = compute(starts, dict(inputs))
    for row in rows:
        values = {**inputs, **row} | {c.leaf: x for c, x in zip(carries, carried, strict=True)}
        yield values
        carried = compute([carry.next for carry in carries], values)
