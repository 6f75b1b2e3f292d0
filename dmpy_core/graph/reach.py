"""Which parts of a trial's graph each row of data can reach, whatever the parameters are."""

from collections.abc import Callable, Mapping

import numpy as np

from dmpy_core.graph.nodes import LOGIC, Node, compute, ordered

type Rows = np.ndarray | np.bool_


def reached(
    roots: Mapping[Node, Rows], known: Callable[[Node], np.ndarray | None]
) -> dict[Node, Rows]:
    """For each node, the rows on which its value can matter, given those on which `roots` do.

    `known` gives a column leaf's values, or None if it could be anything. A test of whether a
    value is there does not count as reading it.
    """
    order = ordered(roots)
    values: dict[Node, np.ndarray] = {}
    decided: set[Node] = set()
    can_be: dict[Node, tuple[Rows, Rows]] = {}  # where a condition can be true, and false
    for each in order:
        if each.op == "column" and (column := known(each)) is not None:
            values[each] = column
        if each in values or each.is_constant or (each.args and decided.issuperset(each.args)):
            decided.add(each)

    def truths(condition: Node) -> tuple[Rows, Rows]:
        return can_be.get(condition, (np.True_, np.True_))

    for each in order:
        if each.is_truth and each in decided:
            holds = np.asarray(compute([each], values)[0]) > 0
            can_be[each] = holds, ~holds
        elif each.op in LOGIC:
            (yes, no), (also_yes, also_no) = truths(each.args[0]), truths(each.args[-1])
            can_be[each] = {
                "logical_and": (yes & also_yes, no | also_no),
                "logical_or": (yes | also_yes, no & also_no),
                "logical_not": (no, yes),
            }[each.op]

    needed: dict[Node, Rows] = dict(roots)
    for each in reversed(order):
        rows = needed.setdefault(each, np.False_)
        if is_test_of_presence(each):
            continue
        limits: tuple[Rows, ...] = (np.True_,) * len(each.args)
        if each.op == "where":
            limits = (np.True_, *truths(each.args[0]))
        elif each.op == "put":
            applies = truths(each.args[2])[0]
            limits = (np.True_, applies, np.True_, *[applies] * (len(each.args) - 3))
        elif each.op in ("logical_and", "logical_or"):
            # One side matters only where the other leaves the answer open.
            side = int(each.op == "logical_or")
            left, right = (truths(arg)[side] for arg in each.args)
            limits = (right, left)
        for arg, limit in zip(each.args, limits, strict=True):
            needed[arg] = needed.get(arg, np.False_) | (rows & limit)
    return needed


def is_test_of_presence(node: Node) -> bool:
    """Whether it compares a value with itself, which asks if that is missing."""
    return node.op in ("equal", "not_equal") and node.args[0] is node.args[1]
