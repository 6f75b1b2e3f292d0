"""A model's log-likelihood, its gradient and its trial-by-trial values, on given trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from dmpy_core.engine.codegen.arrays import Buffer
from dmpy_core.engine.codegen.control import Index
from dmpy_core.engine.compiler import Compiled, built_once, compile_program
from dmpy_core.engine.likelihood_gradient import gradient_carries
from dmpy_core.engine.program import Blocks, Program, point_leaves
from dmpy_core.engine.routine import Function, Integers, Struct, call
from dmpy_core.engine.summation import summing_carries
from dmpy_core.graph.functions import any_of
from dmpy_core.graph.nodes import (
    NAN,
    Node,
    compute,
    leaf,
    leaves,
    ordered,
    substitute,
    where,
)
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import Carry, TracedModel, with_parameters

# The roots, their carries, and what each parameter leaf stands for.
type _Request = tuple[tuple[Node, ...], tuple[Carry, ...], tuple[tuple[Node, Node], ...]]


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

    def program(
        self, size: int, outputs: Sequence[Node], extra: Sequence[Carry] = (), **options: Any
    ) -> Program:
        carries, columns, flags = [*self.carries, *extra], len(self.columns), len(self.flags)
        return Program(size, outputs, carries=carries, columns=columns, flags=flags, **options)


@dataclass(frozen=True)
class Likelihood(Struct):
    """The log-likelihood of given lanes' trials, for a `Routine` to call."""

    function: Annotated[Function, "size"]
    table: Annotated[Integers, "blocks", 2]
    blocks: Blocks

    def at(self, block: Index, position: Buffer) -> tuple[Node, Buffer]:
        """In a routine: its value and gradient for one block."""
        return call(self.function, position, self.table[block])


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
        self._steps: dict[tuple[Node, ...], _Step] = {}
        self._tables: dict[_Step, tuple[np.ndarray, np.ndarray]] = {}

    def column(self, each: Node) -> np.ndarray:
        """A column leaf's value on every trial, with subjects' trials together."""
        if each not in self._values:
            self._values[each] = self.trials.values(each.key, self.traced.labels)
        return self._values[each]

    def _step(self, *roots: Node) -> _Step:
        if roots not in self._steps:
            carries, _ = self.traced.needs(roots)
            meaning = tuple(zip(self.traced.parameter_leaves, self.parameters, strict=True))
            self._steps[roots] = _in_lanes((roots, tuple(carries), meaning))
        return self._steps[roots]

    def _pack(self, step: _Step, subjects: np.ndarray) -> Blocks:
        if step not in self._tables:
            wanted, rows = [*step.columns, *step.flags], len(self.trials.rows) + 1
            padded = {each: np.append(self.column(each), np.nan) for each in leaves(wanted)}
            table = np.reshape(
                [np.broadcast_to(x, rows) for x in compute(wanted, padded)], (len(wanted), rows)
            )
            self._tables[step] = table[: len(step.columns)].copy(), table[len(step.columns) :] > 0
        return Blocks.pack(*self._tables[step], self.trials.starts, self.trials.counts, subjects)

    @cached_property
    def _likelihood(self) -> _Step:
        # Faults that the data alone decide are refused before fitting, and cost nothing here.
        faults = [f for f in self.traced.faults.values() if leaves([f]) != leaves([f], "column")]
        log_lik = where(any_of(faults), NAN, self.traced.log_lik)
        return self._step(log_lik)

    def blocks(self, subjects: np.ndarray) -> Blocks:
        """The trials for `value` and `gradient`, with these subjects (positions) in the lanes."""
        return self._pack(self._likelihood, subjects)

    def compiled(self, blocks: Blocks, has_gradient: bool) -> Compiled:
        """From a point to its log-likelihood, summed over the trials, and perhaps its gradient."""
        step = self._likelihood
        return _likelihood_program(step, self.size, has_gradient, step.together(blocks))

    def likelihood(self, subjects: np.ndarray) -> Likelihood:
        """With these subjects (positions) in the lanes."""
        blocks = self.blocks(subjects)
        return Likelihood(self.compiled(blocks, True), blocks.table, blocks)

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
        step = self._step(*roots)
        blocks = self._pack(step, subjects)
        return _trace_program(step, len(points), step.together(blocks))(points, blocks)


@built_once
def _in_lanes(request: _Request) -> _Step:
    roots, carries = with_parameters(*request[:2], dict(request[2]))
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
def _trace_program(step: _Step, size: int, together: int) -> Compiled:
    return compile_program(step.program(size, step.roots, is_per_trial=True, together=together))


@built_once
def _likelihood_program(step: _Step, size: int, has_gradient: bool, together: int) -> Compiled:
    (log_lik,) = step.roots
    extra, total = summing_carries(log_lik)
    exact, outputs = set(step.program(size, [total], extra).nodes), [total]
    if has_gradient:
        further, slopes = gradient_carries(step.carries, log_lik, point_leaves(size))
        extra, outputs = [*extra, *further], [*outputs, *slopes]
    program = step.program(size, outputs, extra, together=together)
    return compile_program(replace(program, inexact=frozenset(program.nodes) - exact))
