"""The order of magnitude of each parameter, from the units of the data.

Terms that are added must share a unit, and an exponent has none. So if outcomes are in hundreds,
an inverse temperature is in hundredths, and its default prior can follow.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from dmpy_core.language.graph import ONE, Node, ordered

_KEEP_UNIT = {"negative", "absolute", "detach", "floor", "ceil", "rint", "trunc"}


def order_of_magnitude(values: np.ndarray) -> int:
    """The power of ten nearest the largest value; coarse, so that one more subject keeps it."""
    largest = np.fmax.reduce(np.abs(values), initial=0)
    return round(np.log10(largest)) if largest > 0 else 0


def solve_magnitudes(
    known: Mapping[Node, int], unknown: Sequence[Node], alike: Sequence[tuple[Node, Node]]
) -> dict[Node, int]:
    """Powers of ten for the `unknown` leaves, such that each pair in `alike` shares a unit."""
    # A unit is linear in the unknown powers, with a constant last. None fits any unit.
    basis = np.eye(len(unknown) + 1)
    plain = np.zeros(len(basis))
    units: dict[Node, np.ndarray | None] = dict(zip(unknown, basis, strict=False))
    units |= {leaf: basis[-1] * power for leaf, power in known.items()}
    firm: list[np.ndarray] = []
    weak: list[np.ndarray] = []

    def shared(*terms: Node) -> np.ndarray | None:
        found = [unit for term in terms if (unit := units[term]) is not None]
        firm.extend(found[0] - other for other in found[1:])
        if ONE in terms:
            weak.extend(found[:1])
        return found[0] if found else None

    for each in ordered([term for pair in alike for term in pair], units):
        args = [plain if (unit := units[arg]) is None else unit for arg in each.args]
        units[each] = plain
        if each.is_constant or each.op == "log":
            units[each] = None
        elif each.op in ("add", "subtract", "where"):
            units[each] = shared(*each.args[-2:])
        elif each.op in ("multiply", "divide"):
            units[each] = args[0] + args[1] * (1 if each.op == "multiply" else -1)
        elif each.op in ("sqrt", "power"):
            exponent = each.args[-1].key if each.args[-1].is_constant else 1
            units[each] = args[0] * (0.5 if each.op == "sqrt" else exponent)
            firm.extend(args[1:])
        elif each.op in _KEEP_UNIT:
            units[each] = args[0]
        elif each.op in ("less", "less_equal"):
            shared(*each.args)
        elif len(args) == 1 and not each.is_truth:
            firm.append(args[0])
    for pair in alike:
        shared(*pair)
    powers = _first_consistent([*firm, *weak, *basis[:-1]], len(unknown))
    return {leaf: round(power) for leaf, power in zip(unknown, powers, strict=True)}


def _first_consistent(equations: list[np.ndarray], count: int) -> np.ndarray:
    """Solve `equation @ [x, 1] = 0`, passing over each equation that earlier ones settle."""
    reduced = np.zeros((count, count + 1))
    for equation in equations:
        rest = equation - equation[:-1] @ reduced
        if count and np.abs(rest[:-1]).max() > 1e-9:
            pivot = np.abs(rest[:-1]).argmax()
            rest = rest / rest[pivot]
            reduced -= np.outer(reduced[:, pivot], rest)
            reduced[pivot] = rest
    return -reduced[:, -1]
