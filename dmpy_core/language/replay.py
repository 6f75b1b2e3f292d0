"""Runs a traced model over trials with NumPy, for checks that need every intermediate value."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dmpy_core.graph.nodes import Node, compute
from dmpy_core.language.traced_model import Carry


def replay(
    carries: Sequence[Carry], inputs: Mapping[Node, Any], rows: Iterator[Mapping[Node, Any]]
) -> Iterator[dict[Node, Any]]:
    """For each trial, the value of every leaf: `inputs`, that trial's row, and the carries."""
    carried = compute([carry.start for carry in carries], dict(inputs))
    for row in rows:
        values = {**inputs, **row} | {c.leaf: x for c, x in zip(carries, carried, strict=True)}
        yield values
        carried = compute([carry.next for carry in carries], values)
