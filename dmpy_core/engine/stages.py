"""Cuts a trial into stages, each of which is run for several trials before the next.

An exponential is a long chain of instructions that wait for each other. A processor looks only so
far ahead, so in one loop over all of a trial it idles. In a short loop it overlaps several trials.
"""

from collections.abc import Sequence
from typing import NamedTuple

from dmpy_core.engine.codegen.builder import LONG_OPERATIONS
from dmpy_core.engine.program import Program
from dmpy_core.graph.nodes import Node, ordered, reached_from

# Quicker to do again than to pass on; and an exponential needs to see the sign of its argument.
_REPEATED = ("negative", "absolute")


class Stage(NamedTuple):
    """The values that a stage takes from earlier ones, and those that it passes on."""

    takes: list[Node]
    gives: list[Node]


def changing_nodes(program: Program) -> set[Node]:
    """Those that can differ from trial to trial."""
    return reached_from(program.nodes, ("column", "flag", "carry"))


def waits_long(program: Program) -> bool:
    """Whether a slow operation lies between a carry and its next value."""
    carried = reached_from(ordered([carry.next for carry in program.carries]), ["carry"])
    return any(each.op in (*LONG_OPERATIONS, "divide", "sqrt") for each in carried)


def stages_of(program: Program) -> list[Stage]:
    """The first stage also updates the carries, and the last the totals."""
    changing, sums = changing_nodes(program), [total.next for total in program.totals]
    # What the next trial waits for cannot be put off, and nor can reading an array that changes.
    urgent = [carry.next for carry in program.carries]
    urgent += [x for x in ordered(sums) if x.shape or any(a.shape or a.free for a in x.args)]
    numbers: dict[Node, int] = dict.fromkeys(ordered(urgent), 0)
    ready = dict(numbers)  # the stage in which each can first be used
    late = {total.leaf for total in program.totals}
    for each in ordered(sums, numbers):
        if each in late or not late.isdisjoint(each.args):
            late.add(each)
            continue
        numbers[each] = ready[each] = max([0, *(ready[arg] for arg in each.args)])
        if each.op in LONG_OPERATIONS and each in changing:
            numbers[each] += 1 - numbers[each] % 2
            ready[each] = numbers[each] + 1
    last = max([0, *ready.values()])
    numbers |= dict.fromkeys(late, last)

    def is_passed(each: Node) -> bool:
        is_free = each.op in ("column", "flag", *_REPEATED) or each.is_truth
        return each in changing and not is_free

    stages: list[Stage] = []
    for number in reversed(range(last + 1)):
        wanted = dict.fromkeys(each for stage in stages for each in stage.takes)
        gives = [each for each in wanted if numbers[each] == number]
        earlier = {x for x in numbers if numbers[x] < number and is_passed(x)}
        roots = sums if number == last else gives
        stages.insert(0, Stage(_among(roots, earlier), gives))
    return stages


def _among(roots: Sequence[Node], earlier: set[Node]) -> list[Node]:
    """Those of the earlier nodes that computing the roots reads."""
    read = [*roots, *(arg for each in ordered(roots, earlier) for arg in each.args)]
    return [each for each in dict.fromkeys(read) if each in earlier]
