"""Which numbers of a model's states each trial reads or changes.

A *cell* is one number of a state. A trial *touches* it, or else leaves it idle: as it was, or
decayed by a rule that is the same on every trial.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dmpy_core.graph import arrays
from dmpy_core.graph.derivatives import tangents
from dmpy_core.graph.nodes import ONE, ZERO, Node, apply, leaf, leaves, ordered, substitute
from dmpy_core.graph.reach import Known, Rows
from dmpy_core.language.traced_model import Carry, with_next

CELL = leaf("cell", None)  # in a rule of decay, the value before
# Each single number's update is read by itself, so the time to do that grows as their square.
_MOST_SINGLE_NUMBERS = 100
_LINEAR = ("add", "subtract", "negative", "multiply", "divide")


class OneStreamError(Exception):
    """The trials cannot be split."""


@dataclass(eq=False)
class Table:
    """Cells that are reset together, and decay by one rule on the same trials.

    `carries` is one array, or single numbers. Each of `touches` is a cell, which may differ from
    row to row, and the rows that touch it.
    """

    carries: list[Carry]
    reset: Node
    decay: Node = CELL
    decays: Rows = np.False_
    has_idle: Rows = np.False_  # where `decays` says something
    touches: list[tuple[np.ndarray | int, Rows]] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the array; () for single numbers."""
        return self.carries[0].leaf.shape

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.carries) * math.prod(self.shape)

    def admits(self, reset: Node, decay: Node, decays: Rows, is_idle: Rows) -> bool:
        """Whether a further cell is reset with these, and decays as they do when it is idle."""
        differs = is_idle & self.has_idle & (decays != self.decays)
        return reset is self.reset and decay is self.decay and not differs.any()

    def cell(self, positions: Sequence[Node], known: Known) -> np.ndarray:
        """The number of an array's cell, on every row."""
        if not all(not each.free and known.decides(each) for each in positions):
            raise OneStreamError
        wholes = [np.asarray(known.value(each)).astype(np.int64) for each in positions]
        return np.ravel_multi_index(wholes, self.shape)


def without_resets(
    log_lik: Node, carries: Sequence[Carry]
) -> tuple[Node, list[Carry], dict[Node, Node]]:
    """The graphs on a trial that resets nothing; and by carry, the condition that resets it."""
    parts = [log_lik, *(carry.next for carry in carries)]
    columns = leaves(parts, "column")
    # Such a start changes from row to row.
    if any(each.key[0] == "first" or each.key == ("reset",) for each in columns):
        raise OneStreamError
    flags = [each > 0 for each in columns if each.key[0] == "reset"]
    resets: dict[Node, Node] = {}
    for flag in flags:
        kept = set(leaves(_with_resets(parts, {flag: ONE}), "carry"))
        resets |= {carry.leaf: flag for carry in carries if carry.leaf not in kept}
    log_lik, *following = _with_resets(parts, dict.fromkeys(flags, ZERO))
    return log_lik, with_next(carries, following), resets


def _with_resets(roots: Sequence[Node], settled: dict[Node, Node]) -> list[Node]:
    whole = {
        each: each.args[2] if settled[each.args[0]] is ZERO else arrays.tabulated(ZERO, each.shape)
        for each in ordered(roots)
        if each.op == "reset" and each.args[0] in settled
    }
    return substitute(roots, settled | whole)


def tables_of(
    log_lik: Node, carries: Sequence[Carry], resets: dict[Node, Node], known: Known
) -> list[Table]:
    """With their touches, for graphs that are `without_resets`."""
    if sum(not carry.leaf.shape for carry in carries) > _MOST_SINGLE_NUMBERS:
        raise OneStreamError
    tables: list[Table] = []
    used: dict[Node, Rows] = defaultdict(lambda: np.False_, {log_lik: np.True_})
    for carry in carries:
        reset = resets.get(carry.leaf, ZERO)
        if carry.leaf.shape:
            tables.append(_array_table(carry, reset, known, used))
            continue
        decay, decays, is_idle = _idle_rule(carry.next, carry.leaf, known)
        # Cells of one state tend to depend on the same parameters, and so need the same slopes.
        alike = (
            x
            for x in tables
            if _state(x.carries[0]) == _state(carry) and x.admits(reset, decay, decays, is_idle)
        )
        if (table := next(alike, None)) is None:
            tables.append(table := Table([], reset, decay))
        table.decays, table.has_idle = table.decays | decays, table.has_idle | is_idle
        table.touches.append((len(table.carries), ~is_idle))
        table.carries.append(carry)
        used[carry.next] |= ~is_idle
    _add_reads(tables, known.reached(used, counts_presence=True), known)
    return tables


def _state(carry: Carry) -> str:
    return str(carry.leaf.key).partition(":")[0]


def _add_reads(tables: list[Table], needed: dict[Node, Rows], known: Known) -> None:
    homes = {carry.leaf: (table, i) for table in tables for i, carry in enumerate(table.carries)}
    for each, rows in needed.items():
        if each in homes and not each.shape:
            table, cell = homes[each]
            table.touches.append((cell, rows))
        elif each.op == "element" and each.args[0] in homes:
            table = homes[each.args[0]][0]
            table.touches.append((table.cell(each.args[1:], known), rows))
        elif any(arg.shape and arg in homes for arg in each.args):
            raise OneStreamError


def _array_table(carry: Carry, reset: Node, known: Known, used: dict[Node, Rows]) -> Table:
    """Of an array that is changed a cell at a time, or as a whole by one rule."""
    table, own = Table([carry], reset), arrays.indices(carry.leaf.shape)

    def idle(array: Node) -> Node:
        """A cell's value, if no `put` is made in it."""
        if array is carry.leaf:
            return CELL
        if array.op == "put" and not array.args[1].shape:
            base, value, condition, *positions = array.args
            rows = known.truths(condition)[0]
            table.touches.append((table.cell(positions, known), rows))
            used[value] |= rows
            used[condition] = np.True_
            return idle(base)
        if array.op != "array" or array.shape != table.shape:
            raise OneStreamError
        reads = [each for each in arrays.inside_loop(array.args[0]) if each.op == "element"]
        if any(list(each.args[1:]) != own for each in reads):
            raise OneStreamError
        return substitute([array.args[0]], {each: idle(each.args[0]) for each in reads})[0]

    table.decay, table.decays, is_idle = _idle_rule(idle(carry.next), CELL, known)
    if not np.all(is_idle):
        raise OneStreamError
    return table


def _idle_rule(following: Node, cell: Node, known: Known) -> tuple[Node, Rows, Rows]:
    """A cell's rule of decay, the rows on which it applies, and all rows that leave it idle."""
    forms = _forms(following, cell, known)
    is_kept = forms.pop(CELL, np.False_)
    rules = [form for form in forms if _is_linear(form)]
    rule = max(rules, key=lambda form: np.mean(forms[form]), default=None)
    # A rule that applies less often than none is the cell's own learning.
    if rule is None or np.mean(forms[rule]) < np.mean(is_kept):
        return CELL, np.False_, is_kept
    return rule, forms[rule], is_kept | forms[rule]


def _forms(root: Node, cell: Node, known: Known) -> dict[Node, Rows]:
    """What a node comes to on which rows, where that is a graph of `CELL` and parameters alone."""
    forms: dict[Node, dict[Node, Rows]] = {cell: {CELL: np.True_}}
    for each in ordered([root], forms):
        found: list[tuple[Node, Rows]] = []
        if each.op in ("lane", "constant"):
            found = [(each, np.True_)]
        elif each.op == "where" and not forms[each.args[0]]:
            can_hold, can_fail = known.truths(each.args[0])
            for arm, is_sure in zip(each.args[1:], (~can_fail, ~can_hold), strict=True):
                found += [(form, rows & is_sure) for form, rows in forms[arm].items()]
        elif each.args and not known.decides(each):
            for cases in itertools.product(*(forms[arg].items() for arg in each.args)):
                args, limits = zip(*cases, strict=True)
                found.append((apply(each.op, *args), np.all(np.broadcast_arrays(*limits), 0)))
        forms[each] = {}
        for form, rows in found:
            if rows.any():
                forms[each][form] = forms[each].get(form, np.False_) | rows
    return forms[root]


def slope_of(decay: Node) -> Node:
    """How a rule of decay changes with the cell's value."""
    return tangents([decay], {CELL: ONE})[0]


def _is_linear(decay: Node) -> bool:
    moved = {CELL}
    for each in ordered([decay]):
        if not moved.isdisjoint(each.args):
            if each.op not in _LINEAR:
                return False
            moved.add(each)
    return decay in moved and CELL not in leaves([slope_of(decay)])
