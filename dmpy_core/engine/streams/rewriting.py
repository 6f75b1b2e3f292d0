"""Writes a trial's likelihood in terms of the slots of its stream."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dmpy_core.engine.streams.grouping import Streams, streams_of
from dmpy_core.engine.streams.touches import (
    CELL,
    OneStreamError,
    Table,
    slope_of,
    tables_of,
    without_resets,
)
from dmpy_core.graph import arrays
from dmpy_core.graph.nodes import ONE, ZERO, Node, apply, intern, leaf, ordered, substitute, where
from dmpy_core.graph.reach import Known, Rows
from dmpy_core.language.traced_model import Carry

# A state of fewer numbers than this leaves nothing to save.
_FEWEST_CELLS = 4

type _Cases = dict[Node, Rows]  # what a node is, on which rows


class InStreams(NamedTuple):
    """A likelihood whose trials are to be run in `order`, with the further `columns` it reads."""

    log_lik: Node
    carries: list[Carry]
    order: np.ndarray
    columns: dict[Node, np.ndarray]


def in_streams(
    log_lik: Node,
    carries: Sequence[Carry],
    column: Callable[[Node], np.ndarray],
    starts: np.ndarray,
    count: int,
) -> InStreams | None:
    """The same sum over trials with fewer carries, or None if there is none.

    `column` gives a leaf's `count` values, the last for padding. Subjects begin at `starts`.
    """
    if len(carries) < _FEWEST_CELLS and not any(carry.leaf.shape for carry in carries):
        return None
    columns: dict[Node, np.ndarray] = {}
    known = Known(lambda each: columns[each] if each in columns else column(each))
    try:
        log_lik, carries, resets = without_resets(log_lik, carries)
        streams = streams_of(tables_of(log_lik, carries, resets, known), starts, count, known)
        return InStreams(*_Writer(known, columns, streams).write(log_lik), streams.order, columns)
    except OneStreamError:
        return None


class _Writer:
    """Replaces cells by slots, and drops each choice that the rows which need it never make."""

    def __init__(self, known: Known, columns: dict[Node, np.ndarray], streams: Streams) -> None:
        self._known, self._columns, self._streams = known, columns, streams
        self._count = len(streams.order)
        self._flags: list[Node] = []
        self._cases: dict[Node, _Cases] = {}
        self._new: dict[Node, Node] = {}
        self._skeletons: dict[Node, Node] = {}
        self._slots: dict[Table, list[Node]] = {}  # their values on this trial
        self._homes = {c.leaf: (t, i) for t in streams.held for i, c in enumerate(t.carries)}

    def write(self, log_lik: Node) -> tuple[Node, list[Carry]]:
        """The log-likelihood, and a carry for each slot."""
        updates: dict[Node, _Cases] = {}
        is_first = self._flag(self._streams.is_first, np.True_)
        for table, held in self._streams.held.items():
            self._slots[table] = []
            for cells in held:
                slot = leaf("carry", f"slot {len(updates)}")
                starts, updates[slot] = self._starts_and_updates(table, cells)
                value = where(is_first, self._chosen(starts), slot)
                self._slots[table].append(self._decayed(value, table))
        used: _Cases = defaultdict(lambda: np.False_, {log_lik: np.True_})
        for cases in updates.values():
            for each, rows in cases.items():
                used[each] |= rows
        needed = self._known.reached(used, counts_presence=True)
        for each in ordered(used):
            if not self._known.decides(each):
                self._rewrite(each, needed[each])
        carries = [Carry(slot, ZERO, self._chosen(self._flat(x))) for slot, x in updates.items()]
        return self._new.get(log_lik, log_lik), carries

    def _starts_and_updates(self, table: Table, cells: np.ndarray) -> tuple[_Cases, _Cases]:
        """The first and the next value of the cells that one slot holds."""
        if table.shape:
            (carry,), is_used = table.carries, cells >= 0
            at = [self._column(each) for each in np.unravel_index(cells.clip(0), table.shape)]
            first, following = (arrays.element(each, at) for each in carry[1:])
            return {first: is_used}, {following: is_used}
        starts: _Cases = defaultdict(lambda: np.False_)
        updates: _Cases = defaultdict(lambda: np.False_)
        for i, carry in enumerate(table.carries):
            starts[carry.start] |= cells == i
            updates[carry.next] |= cells == i
        return starts, updates

    def _decayed(self, value: Node, table: Table) -> Node:
        """After the other streams' trials since this one's last, by the bits of their number."""
        gaps = self._streams.gaps[table]
        slope, (shift,) = slope_of(table.decay), substitute([table.decay], {CELL: ZERO})
        # For 2^bit trials and for all so far: slope^trials, and the sum of the lower powers.
        factor, terms, whole_factor, whole_terms = slope, ONE, ONE, ZERO
        for bit in range(int(gaps.max()).bit_length()):
            is_set = self._flag(gaps >> bit & 1 > 0, np.True_)
            whole_factor = where(is_set, whole_factor * factor, whole_factor)
            whole_terms = where(is_set, whole_terms * factor + terms, whole_terms)
            factor, terms = factor * factor, terms * factor + terms
        return whole_factor * value + whole_terms * shift

    def _rewrite(self, each: Node, rows: Rows) -> None:
        if each in self._homes and each.shape:
            return
        if each in self._homes or (each.op == "element" and each.args[0] in self._homes):
            table, number = self._homes[each.args[0] if each.args else each]
            cells = table.cell(each.args[1:], self._known) if each.args else number
            pairs = zip(self._slots[table], self._streams.held[table], strict=True)
            self._cases[each] = {slot: rows & (held == cells) for slot, held in pairs}
        elif each.op == "where":
            self._cases[each] = self._arms(each, rows)
        elif any(arg.shape and arg in self._homes for arg in each.args):
            raise OneStreamError
        else:
            args = [self._argument(arg, rows) for arg in each.args]
            self._new[each] = apply(each.op, *args) if args else each
            return
        self._new[each] = self._chosen(self._cases[each])

    def _argument(self, each: Node, rows: Rows) -> Node:
        """Its new form, given that it is needed only on these rows."""
        if each.is_truth:
            can_hold, can_fail = self._known.truths(each)
            if not (rows & can_hold).any() or not (rows & can_fail).any():
                return ONE if (rows & can_hold).any() else ZERO
        if each in self._cases:
            return self._chosen(self._flat({each: rows}))
        return self._new.get(each, each)

    def _arms(self, choice: Node, rows: Rows) -> _Cases:
        condition, yes, no = choice.args
        can_hold, can_fail = self._known.truths(condition)
        cases = self._flat({yes: rows & ~can_fail, no: rows & ~can_hold})
        if (is_open := rows & can_hold & can_fail).any():
            arms = [self._argument(arm, is_open) for arm in (yes, no)]
            both = where(self._condition(condition, is_open), *arms)
            cases[both] = cases.get(both, np.False_) | is_open
        return cases

    def _condition(self, condition: Node, rows: Rows) -> Node:
        """Without the parts that are settled on these rows."""
        if condition.op != "logical_and" or self._known.decides(condition):
            return self._argument(condition, rows)
        return apply(condition.op, *(self._condition(arg, rows) for arg in condition.args))

    def _flat(self, cases: Mapping[Node, Rows]) -> _Cases:
        """The new forms of these nodes, with each choice that the data make opened up."""
        flat: _Cases = defaultdict(lambda: np.False_)
        for each, rows in cases.items():
            for arm, own in self._cases.get(each, {self._new.get(each, each): np.True_}).items():
                flat[arm] |= rows & own
        return dict(flat)

    def _chosen(self, cases: _Cases) -> Node:
        """One node that is each of these on its rows. On other rows it may be anything."""
        alike: dict[Node, _Cases] = defaultdict(dict)
        for each, rows in cases.items():
            if rows.any():
                alike[self._skeleton(each)][each] = rows
        result: Node | None = None
        covered: Rows = np.False_
        for group in alike.values():
            rows = np.any(np.broadcast_arrays(*group.values()), axis=0)
            merged, covered = self._merged(tuple(group), list(group.values()), {}), covered | rows
            result = merged if result is None else where(self._flag(rows, covered), merged, result)
        return ZERO if result is None else result

    def _skeleton(self, root: Node) -> Node:
        """The same for graphs that differ only in what they read of the data."""
        for each in ordered([root], self._skeletons):
            is_data = self._known.decides(each) and not (each.is_constant or each.shape)
            args = tuple(self._skeletons[arg] for arg in each.args)
            if is_data or args:
                # Not `apply`, which would simplify where two data have become one.
                key = each.is_truth if is_data else each.op
                self._skeletons[each] = intern("skeleton", () if is_data else args, key)
            else:
                self._skeletons[each] = each
        return self._skeletons[root]

    def _merged(self, nodes: tuple[Node, ...], rows: list[Rows], done: dict[tuple, Node]) -> Node:
        """As `_chosen`, for nodes with one skeleton: the choice is made in the data."""
        first = nodes[0]
        if len(set(nodes)) == 1:
            return first
        if nodes not in done and self._known.decides(first):
            values = np.select(rows, [self._known.value(each) for each in nodes])
            anywhere = np.any(np.broadcast_arrays(*rows), axis=0)
            done[nodes] = (
                self._flag(values > 0, anywhere) if first.is_truth else self._column(values)
            )
        elif nodes not in done:
            parts = zip(*(each.args for each in nodes), strict=True)
            done[nodes] = apply(first.op, *(self._merged(part, rows, done) for part in parts))
        return done[nodes]

    def _flag(self, holds: Rows, rows: Rows) -> Node:
        """A condition with these values on these rows: one that there is already, if possible."""
        for flag in [ONE, *self._flags]:
            differs = self._known.truths(flag)[0] != holds
            if not (differs & rows).any():
                return flag
            if not (~differs & rows).any():
                return ~flag
        self._flags.append(self._column(holds) > 0)
        return self._flags[-1]

    def _column(self, values: Rows) -> Node:
        new = leaf("column", ("stream", len(self._columns)))
        self._columns[new] = np.broadcast_to(values, self._count).astype(float)
        return new
