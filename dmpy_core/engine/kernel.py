"""A model's log-likelihood, its gradient and its trial-by-trial values, on given trials."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from dmpy_core.engine.codegen.arrays import Buffer
from dmpy_core.engine.codegen.control import Index, Whole
from dmpy_core.engine.codegen.vector_math import SINGLE, WIDTH
from dmpy_core.engine.compiler import Compiled, built_once, compile_program
from dmpy_core.engine.data_states import from_data_states
from dmpy_core.engine.likelihood_gradient import gradient_carries
from dmpy_core.engine.program import Blocks, Program, point_leaves
from dmpy_core.engine.routine import Function, Integers, Struct, call
from dmpy_core.engine.shortening import shortened
from dmpy_core.engine.streams.rewriting import in_streams
from dmpy_core.engine.summation import summing_carries
from dmpy_core.graph.functions import any_of, is_finite, is_present
from dmpy_core.graph.nodes import (
    NAN,
    ZERO,
    Node,
    compute,
    leaf,
    leaves,
    ordered,
    substitute,
    where,
)
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import (
    Carry,
    TracedModel,
    needed_by,
    with_next,
    with_parameters,
)

type _Table = tuple[np.ndarray, np.ndarray]  # a step's columns and flags, each by trial


@dataclass(frozen=True, eq=False)
class _Step:
    """One trial in a program's leaves. All that the data alone decide is computed beforehand,
    once: `columns` and `flags` say how, as graphs of the model's own column leaves."""

    roots: list[Node]
    carries: list[Carry]
    columns: list[Node]
    flags: list[Node]

    @cached_property
    def _is_indexed(self) -> bool:
        parts = ordered([*self.roots, *(carry.next for carry in self.carries)])
        return any(leaves(x.args[1:], "column") for x in parts if x.op in ("element", "put"))

    def together(self, blocks: Blocks) -> int:
        """The `Blocks.together` to compile for. It matters only if the data index an array."""
        return blocks.together if self._is_indexed else 1

    def program(self, size: int, outputs: Sequence[Node], **options: Any) -> Program:
        sizes = {"columns": len(self.columns), "flags": len(self.flags)}
        return Program(size, outputs, **{"carries": self.carries, **sizes, **options})


@dataclass(frozen=True)
class Likelihood(Struct):
    """The log-likelihood of given lanes' trials, for a `Routine` to call.

    `rough` gives only an approximate gradient, and may be quicker.
    """

    function: Annotated[Function, "size"]
    rough: Annotated[Function, "size"]
    table: Annotated[Integers, "blocks", 1 + WIDTH]
    blocks: Blocks

    def at(self, block: Index, position: Buffer, is_rough: Whole = 0) -> tuple[Node, Buffer]:
        """In a routine: its value and gradient for one block; if it `is_rough`, no true value."""
        function = self.function + (self.rough - self.function) * is_rough
        return call(function, position, self.table[block])


class Kernel:
    """Runs a traced model on trials.

    `parameters` gives each parameter as a graph of the `size` point leaves, and of columns that
    `extra` supplies. By default the coordinates are the parameters themselves.
    """

    def __init__(
        self,
        traced: TracedModel,
        trials: Trials,
        parameters: Sequence[Node] | None = None,
        size: int | None = None,
        extra: Mapping[Node, np.ndarray] | None = None,
    ) -> None:
        self.traced, self.trials = traced, trials
        self.size = len(traced.parameters) if size is None else size
        self.parameters = tuple(point_leaves(self.size) if parameters is None else parameters)
        self._values = dict(extra or {})
        self._derived: dict[Node, np.ndarray] = {}  # columns of our own making, as `_padded`
        self._steps: dict[tuple[Node, ...], tuple[_Step, _Table]] = {}

    def column(self, each: Node) -> np.ndarray:
        """A column leaf's value on every trial, with subjects' trials together."""
        if each not in self._values:
            self._values[each] = self.trials.values(each.key, self.traced.labels)
        return self._values[each]

    def _padded(self, each: Node) -> np.ndarray:
        """As `column`, and then the row that follows a subject's end."""
        if each in self._derived:
            return self._derived[each]
        return np.append(self.column(each), np.nan)

    def _graphs(self, roots: Sequence[Node]) -> tuple[list[Node], list[Carry]]:
        """The roots and their carries, in the point leaves."""
        meaning = dict(zip(self.traced.parameter_leaves, self.parameters, strict=True))
        return with_parameters(roots, self.traced.needs(roots)[0], meaning)

    def _table(self, step: _Step) -> _Table:
        wanted, rows = [*step.columns, *step.flags], len(self.trials.rows) + 1
        values = compute(wanted, {each: self._padded(each) for each in leaves(wanted)})
        table = np.reshape([np.broadcast_to(x, rows) for x in values], (len(wanted), rows))
        return table[: len(step.columns)].copy(), table[len(step.columns) :] > 0

    def _pack(self, table: _Table, subjects: np.ndarray) -> Blocks:
        return Blocks.pack(*table, self.trials.starts, self.trials.counts, subjects)

    @cached_property
    def _likelihood(self) -> tuple[_Step, _Table]:
        """The trial whose sum is the log-likelihood, and its columns and flags."""
        # Faults that the data alone decide are refused before fitting, and cost nothing here.
        faults = [f for f in self.traced.faults.values() if leaves([f]) != leaves([f], "column")]
        is_trial = is_present(leaf("column", ("scored",)))
        checked = where(any_of(faults) & is_trial, NAN, self.traced.log_lik)
        (log_lik,), carries = self._graphs([checked])
        log_lik, carries = self._without_data_states(*_shortened(log_lik, tuple(carries)))
        order = np.arange(len(self.trials.rows) + 1)
        if split := in_streams(log_lik, carries, self._padded, self.trials.starts, len(order)):
            log_lik, carries, order, further = split
            self._derived |= further
        step = _step_of([log_lik], carries)
        columns, flags = self._table(step)
        if infinite := tuple(np.flatnonzero(np.isinf(columns).any(axis=1)).tolist()):
            step = _showing_infinities(step, infinite)
        return step, (columns.take(order, axis=1), flags.take(order, axis=1))

    def _without_data_states(self, log_lik: Node, carries: list[Carry]) -> tuple[Node, list[Carry]]:
        """With a column in place of whatever is remembered without the parameters."""
        if not (fixed := from_data_states(log_lik, carries)):
            return log_lik, carries
        step, counts = _step_of(fixed, carries), self.trials.counts
        table, parts = self._table(step), []
        for first in range(0, len(counts), WIDTH):
            subjects = np.arange(len(counts))[first : first + WIDTH]
            values = self._run(step, table, subjects, np.empty((0, len(subjects))))
            parts += [values[:, : counts[each], i] for i, each in enumerate(subjects)]
        columns = [leaf("column", ("remembered", i)) for i in range(len(fixed))]
        padding = np.zeros((len(fixed), 1))  # which is in range as a position, and scores nothing
        self._derived |= zip(columns, np.hstack([*parts, padding]), strict=True)
        meaning = {x: new > 0 if x.is_truth else new for x, new in zip(fixed, columns, strict=True)}
        log_lik, *following = substitute([log_lik, *(carry.next for carry in carries)], meaning)
        return log_lik, needed_by([log_lik], with_next(carries, following))[0]

    def blocks(self, subjects: np.ndarray) -> Blocks:
        """The trials for `value` and `gradient`, with these subjects (positions) in the lanes."""
        return self._pack(self._likelihood[1], subjects)

    def compiled(self, blocks: Blocks, has_gradient: bool) -> Compiled:
        """From a point to its log-likelihood, summed over the trials, and perhaps its gradient."""
        step, _ = self._likelihood
        return _likelihood_program(step, self.size, has_gradient, step.together(blocks))

    def likelihood(self, subjects: np.ndarray) -> Likelihood:
        """With these subjects (positions) in the lanes."""
        blocks = self.blocks(subjects)
        exact = self.compiled(blocks, True)
        return Likelihood(exact, exact, blocks.table, blocks)

    def rough_gradient(self, blocks: Blocks) -> Compiled:
        """As `compiled`, in single precision and with 0 for the value. It takes half the time."""
        return _rough_program(self.compiled(blocks, True).program)

    def log_lik(self, blocks: Blocks, points: np.ndarray) -> np.ndarray:
        """Each lane's summed log-likelihood, for points of shape (size, lanes)."""
        return self.compiled(blocks, False)(points, blocks)[0]

    def log_lik_and_gradient(
        self, blocks: Blocks, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `log_lik`, and its gradient as (size, lanes)."""
        outputs = self.compiled(blocks, True)(points, blocks)
        return outputs[0], outputs[1:]

    def over_trials(
        self, roots: Sequence[Node], subjects: np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        """`roots` on every trial, as (roots, trials, lanes); past a subject's end is undefined."""
        return self._run(*self._step_and_table(roots), subjects, points)

    def summed_over_points(
        self, roots: Sequence[Node], subject: int, points: np.ndarray
    ) -> np.ndarray:
        """`over_trials` for one subject, added up over its points as they are computed."""
        (step, table), whole = self._step_and_table(roots), points.shape[1] // WIDTH * WIDTH
        total = np.zeros((len(roots), self.trials.counts[subject]))
        for part, adds in ((points[:, :whole], True), (points[:, whole:], False)):
            if part.shape[1]:
                total += self._run(step, table, np.full(part.shape[1], subject), part, adds).sum(2)
        return total

    def _step_and_table(self, roots: Sequence[Node]) -> tuple[_Step, _Table]:
        if (key := tuple(roots)) not in self._steps:
            step = _step_of(*self._graphs(roots))
            self._steps[key] = step, self._table(step)
        return self._steps[key]

    def _run(
        self,
        step: _Step,
        table: _Table,
        subjects: np.ndarray,
        points: np.ndarray,
        adds_blocks: bool = False,
    ) -> np.ndarray:
        blocks = self._pack(table, subjects)
        return _trace_program(step, len(points), step.together(blocks), adds_blocks)(points, blocks)


@built_once
def _shortened(log_lik: Node, carries: tuple[Carry, ...]) -> tuple[Node, list[Carry]]:
    log_lik, *following = shortened([log_lik, *(carry.next for carry in carries)])
    return log_lik, with_next(carries, following)


def _step_of(roots: Sequence[Node], carries: Sequence[Carry]) -> _Step:
    return _in_lanes(tuple(roots), tuple(needed_by(roots, carries)[0]))


@built_once
def _in_lanes(roots: tuple[Node, ...], carries: tuple[Carry, ...]) -> _Step:
    parts = [*(part for carry in carries for part in carry), *roots]
    nodes, from_data = ordered(parts), set()
    for each in nodes:
        is_decided = all(a.op in ("constant", "numbers") or a in from_data for a in each.args)
        if each.op == "column" or (each.args and is_decided and not each.shape):
            from_data.add(each)
    used = [*parts, *(arg for each in nodes if each not in from_data for arg in each.args)]
    inputs = [each for each in dict.fromkeys(used) if each in from_data]
    columns, flags = ([each for each in inputs if each.is_truth == side] for side in (False, True))
    numbered = {each: leaf("column", i) for i, each in enumerate(columns)}
    numbered |= {each: leaf("flag", i) > 0 for i, each in enumerate(flags)}
    parts, count = substitute(parts, numbered), 3 * len(carries)
    in_lanes = [Carry(*parts[i : i + 3]) for i in range(0, count, 3)]
    return _Step(
        parts[count:],
        in_lanes,
        columns if columns or flags else [leaf("column", ("scored",))],
        flags,
    )


@built_once
def _showing_infinities(step: _Step, columns: tuple[int, ...]) -> _Step:
    """The same, but with infinity in its graphs, which is how derivatives know to allow for it."""
    read = [leaf("column", each) for each in columns]
    shown = {each: where(is_finite(each), each, each * math.inf) for each in read}
    root, *following = substitute([*step.roots, *(carry.next for carry in step.carries)], shown)
    return replace(step, roots=[root], carries=with_next(step.carries, following))


@built_once
def _trace_program(step: _Step, size: int, together: int, adds_blocks: bool) -> Compiled:
    options = {"is_per_trial": True, "together": together, "adds_blocks": adds_blocks}
    return compile_program(step.program(size, step.roots, **options))


@built_once
def _likelihood_program(step: _Step, size: int, has_gradient: bool, together: int) -> Compiled:
    (log_lik,) = step.roots
    totals, total = summing_carries(log_lik)
    program = step.program(size, [total], totals=totals, together=together)
    if not has_gradient:
        return compile_program(program)
    tangents, sums = gradient_carries(step.carries, log_lik, point_leaves(size))
    outputs = [total, *(each.leaf for each in sums)]
    both = replace(
        program, outputs=outputs, carries=[*step.carries, *tangents], totals=[*totals, *sums]
    )
    return compile_program(replace(both, inexact=frozenset(both.nodes) - set(program.nodes)))


@built_once
def _rough_program(exact: Program) -> Compiled:
    slopes = exact.outputs[1:]
    # Where single precision overflows, a trajectory goes straight on.
    outputs = [ZERO, *(where(is_finite(slope), slope, 0) for slope in slopes)]
    totals = [total for total in exact.totals if total.leaf in slopes]
    rough = replace(exact, outputs=outputs, totals=totals, precision=SINGLE)
    return compile_program(replace(rough, inexact=frozenset(rough.nodes)))
