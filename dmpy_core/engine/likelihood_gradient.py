"""The gradient of a log-likelihood that is summed over trials.

Each state carries its derivative in every coordinate that moves it (forward mode), so nothing is
kept of past trials. A trial's own log-likelihood is differentiated backward where that is shorter,
once for all coordinates.
"""

from collections.abc import Sequence

from dmpy_core.graph import arrays
from dmpy_core.graph.derivatives import adjoints, holds_infinity, tangents
from dmpy_core.graph.functions import add_up
from dmpy_core.graph.nodes import ONE, ZERO, Node, leaf, ordered, reached_from, where
from dmpy_core.graph.operations import OPERATIONS
from dmpy_core.language.traced_model import Carry, moved_by

type _Seeds = dict[Node, Node]  # the derivative of each input, in one coordinate


def gradient_carries(
    carries: Sequence[Carry], log_lik: Node, coordinates: Sequence[Node]
) -> tuple[list[Carry], list[Carry]]:
    """The carries of the states' derivatives, and those that add up the gradient."""
    further: list[Carry] = []
    seeds: list[_Seeds] = []
    parts = ordered([part for carry in carries for part in carry[1:]])
    updates = [each for each in parts if not each.is_truth]  # a condition has no slope
    for coordinate in coordinates:
        moved = moved_by([coordinate], carries, updates)
        moving = [carry for carry in carries if carry.leaf in moved]
        own = {carry.leaf: _derivative_leaf(carry.leaf, coordinate.key) for carry in moving}
        seeds.append(own | {coordinate: ONE})
        starts = tangents([carry.start for carry in moving], {coordinate: ONE})
        further += map(Carry, own.values(), starts, tangents([c.next for c in moving], seeds[-1]))
    ways = [[tangents([log_lik], each)[0] for each in seeds]]
    if _is_safe_backward(log_lik):
        ways.append(_backward(log_lik, seeds))
    anyway = [log_lik, *(carry.next for carry in (*carries, *further))]
    slopes = min(ways, key=lambda way: arrays.operation_count([*anyway, *way]))
    totals = [leaf("carry", (coordinate.key, None)) for coordinate in coordinates]
    sums = [Carry(total, ZERO, total + slope) for total, slope in zip(totals, slopes, strict=True)]
    return further, sums


def _derivative_leaf(carried: Node, row: int) -> Node:
    if carried.shape:
        return arrays.carried(f"{carried.key[1]} by {row}", carried.shape)
    return leaf("carry", (row, carried.key))


def _is_safe_backward(log_lik: Node) -> bool:
    """An infinite slope times a change of 0 is no change, which only forward mode can see."""
    return not any(
        each.op in ("sqrt", "power") or holds_infinity(each) for each in ordered([log_lik])
    )


def _backward(log_lik: Node, seeds: Sequence[_Seeds]) -> list[Node]:
    """Backward through the part where parameters meet states or data, and forward up to there."""
    nodes = ordered([log_lik])
    from_parameters = reached_from(nodes, ["lane"])
    from_trial = reached_from(nodes, ["carry", "column", "flag"])
    mixed = {each for each in from_parameters & from_trial if each.op in OPERATIONS}
    found = adjoints(log_lik, [each for each in nodes if each not in mixed])
    slopes = []
    for own in seeds:
        terms: dict[Node, list[Node]] = {}
        for (is_used, weight), change in zip(
            found.values(), tangents(list(found), own), strict=True
        ):
            if change is not ZERO:
                terms.setdefault(is_used, []).append(weight * change)
        slopes.append(add_up(where(is_used, add_up(parts), 0) for is_used, parts in terms.items()))
    return slopes
