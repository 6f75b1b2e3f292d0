"""Finds what a likelihood reads of states that no parameter moves, such as the last choice.

Those are computed once, and then read as columns.
"""

from collections.abc import Sequence

from dmpy_core.graph.nodes import Node, leaves, ordered, reached_from
from dmpy_core.language.traced_model import Carry, moved_by


def from_data_states(log_lik: Node, carries: Sequence[Carry]) -> list[Node]:
    """The largest single numbers that depend on such a state, and on no parameter."""
    nodes = ordered([log_lik, *(part for carry in carries for part in carry[1:])])
    moved = moved_by(leaves(nodes, "lane"), carries, nodes)
    used = [arg for each in nodes if each in moved for arg in each.args]
    used += [carry.next for carry in carries if carry.leaf in moved]
    fixed = reached_from(nodes, ["carry"]) - moved
    return [x for x in dict.fromkeys(used) if x in fixed and not x.shape and not x.free]
