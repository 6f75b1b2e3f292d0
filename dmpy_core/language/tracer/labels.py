"""Columns of text, as a traced function sees them."""

from collections.abc import Sequence
from typing import Any, NoReturn

from dmpy_core.errors import did_you_mean, listing
from dmpy_core.graph.nodes import Node, equal
from dmpy_core.language.tracer import branching
from dmpy_core.language.tracer.branching import UntraceableError
from dmpy_core.language.tracer.values import TracedTruth, Truth, Value


class Label(Value):
    """Text, held as a position among the column's labels. It does no arithmetic."""

    def __init__(self, node: Node, name: str, labels: Sequence[str]) -> None:
        self.node, self.name, self.labels = node, name, labels

    def number(self) -> NoReturn:
        """Raises, with advice: text cannot be computed with."""
        raise UntraceableError(
            f"the column {self.name!r} holds text ({listing(self.labels)}). Compare it, as in "
            f"{self.name} == {self.labels[0]!r}, or recode it to numbers"
        )

    def __str__(self) -> str:
        """The text on the path now being run."""
        for position, label in enumerate(self.labels):
            if branching.decide(equal(self.node, position)):
                return label
        raise ValueError(f"{self.name!r} is none of {listing(self.labels)}")

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Label):
            if other.node is self.node:
                return TracedTruth(equal(self.node, self.node))
            text = str(other)
            return self == text if text in self.labels else Truth(False)
        if not isinstance(other, str):
            self.number()
        if other not in self.labels:
            raise UntraceableError(
                f"the column {self.name!r} never holds {other!r}, only {listing(self.labels)}."
                + did_you_mean(other, self.labels)
            )
        return TracedTruth(equal(self.node, self.labels.index(other)))

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(str(self))

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __contains__(self, part: str) -> bool:
        return part in str(self)

    def __getitem__(self, position: int | slice) -> str:
        return str(self)[position]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(str, name):
            raise AttributeError(f"a column of text has no {name!r}")
        return getattr(str(self), name)
