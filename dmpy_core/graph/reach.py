"""Which parts of a trial's graph each row of data can reach, whatever the parameters are."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dmpy_core.graph.nodes import LOGIC, Node, compute, ordered

type Rows = np.ndarray | np.bool_


class Known:
    """What the data decide in a graph.

    `column` gives a column leaf's values, or None if it could be anything.
    """

    def __init__(self, column: Callable[[Node], np.ndarray | None]) -> None:
        self._column = column
        self._values: dict[Node, Any] = {}
        self._is_decided: dict[Node, bool] = {}
        self._truths: dict[Node, tuple[Rows, Rows]] = {}

    def decides(self, root: Node) -> bool:
        """Whether the data alone give a node's value."""
        for each in ordered([root], self._is_decided):
            if each.op == "column" and (values := self._column(each)) is not None:
                self._values[each] = values
            is_given = each in self._values or each.op in ("constant", "numbers")
            is_derived = bool(each.args) and all(self._is_decided[arg] for arg in each.args)
            self._is_decided[each] = is_given or is_derived
        return self._is_decided[root]

    def value(self, each: Node) -> Any:
        """On every row, for a node that the data decide."""
        self.decides(each)
        return compute([each], self._values)[0]

    def truths(self, condition: Node) -> tuple[Rows, Rows]:
        """Where a condition can be true, and where it can be false."""
        for each in ordered([condition], self._truths):
            found: tuple[Rows, Rows] = (np.True_, np.True_)
            if (each.is_truth or each.is_constant) and self.decides(each):
                holds = np.asarray(self.value(each)) != 0
                found = holds, ~holds
            elif each.op in LOGIC:
                (yes, no), (also_yes, also_no) = (self._truths[each.args[i]] for i in (0, -1))
                found = {
                    "logical_and": (yes & also_yes, no | also_no),
                    "logical_or": (yes | also_yes, no & also_no),
                    "logical_not": (no, yes),
                }[each.op]
            self._truths[each] = found
        return self._truths[condition]

    def reached(
        self, roots: Mapping[Node, Rows], counts_presence: bool = False
    ) -> dict[Node, Rows]:
        """For each node, the rows on which its value can matter, given those on which `roots` do.

        A test of whether a value is there reads it only if it `counts_presence`.
        """
        needed: dict[Node, Rows] = dict(roots)
        for each in reversed(ordered(roots)):
            rows = needed.setdefault(each, np.False_)
            if counts_presence or not is_test_of_presence(each):
                for arg, limit in zip(each.args, self._limits(each), strict=True):
                    needed[arg] = needed.get(arg, np.False_) | (rows & limit)
        return needed

    def _limits(self, each: Node) -> Sequence[Rows]:
        """Where each argument can matter to a node."""
        if each.op == "where":
            return (np.True_, *self.truths(each.args[0]))
        if each.op == "put":
            applies = self.truths(each.args[2])[0]
            return (np.True_, applies, np.True_, *[applies] * (len(each.args) - 3))
        if each.op in ("logical_and", "logical_or"):
            # One side matters only where the other leaves the answer open. Where both settle it,
            # the left one is read, unless the data give the right one.
            left, right = (self.truths(arg)[each.op == "logical_or"] for arg in each.args)
            return (right if self.decides(each.args[1]) else right | ~left, left)
        return (np.True_,) * len(each.args)


def reached(
    roots: Mapping[Node, Rows], column: Callable[[Node], np.ndarray | None]
) -> dict[Node, Rows]:
    """`Known.reached`, for data that are read once."""
    return Known(column).reached(roots)


def is_test_of_presence(node: Node) -> bool:
    """Whether it compares a value with itself, which asks if that is missing."""
    return node.op in ("equal", "not_equal") and node.args[0] is node.args[1]
