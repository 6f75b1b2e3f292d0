"""A model's log-likelihood, its gradient and its trial-by-trial values, on given trials."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from dmpy_core.engine.machine import Compiled, built_once, compile_program
from dmpy_core.engine.program import Blocks, Program, aligned, pad
from dmpy_core.engine.summation import summing_carries
from dmpy_core.language.derivatives import tangents
from dmpy_core.language.functions import any_of
from dmpy_core.language.graph import NAN, ONE, ZERO, Node, leaf, leaves, ordered, substitute, where
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced import Carry, TracedModel


def point_leaves(count: int) -> list[Node]:
    """The rows of the array `point`, which holds each lane's coordinates."""
    return [leaf("lane", ("point", row)) for row in range(count)]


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
        engine: str = "auto",
    ) -> None:
        self.traced, self.trials, self.engine = traced, trials, engine
        self.size = len(traced.parameters) if size is None else size
        self.parameters = tuple(point_leaves(self.size) if parameters is None else parameters)
        self._values = dict(extra or {})
        self._tables: dict[tuple[Node, ...], np.ndarray] = {}

    def column(self, each: Node) -> np.ndarray:
        if each not in self._values:
            self._values[each] = self.trials.values(each.key, self.traced.labels)
        return self._values[each]

    def _step(self, roots: Sequence[Node]) -> "_Step":
        carries, columns = self.traced.needs([*roots, *self.parameters])
        columns = columns or [leaf("column", ("scored",))]
        meaning = tuple(zip(self.traced.parameter_leaves, self.parameters, strict=True))
        return tuple(roots), tuple(carries), tuple(columns), meaning

    def _pack(self, columns: tuple[Node, ...], subjects: np.ndarray) -> Blocks:
        if columns not in self._tables:
            self._tables[columns] = np.column_stack([self.column(each) for each in columns])
        return Blocks.pack(self._tables[columns], self.trials.starts, self.trials.counts, subjects)

    @cached_property
    def _likelihood(self) -> "_Step":
        # Faults that the data alone decide are refused before fitting, and cost nothing here.
        faults = [f for f in self.traced.faults.values() if leaves([f]) != leaves([f], "column")]
        return self._step([where(any_of(faults), NAN, self.traced.log_lik)])

    def blocks(self, subjects: np.ndarray) -> Blocks:
        """The trials for `value` and `gradient`, with these subjects (positions) in the lanes."""
        return self._pack(self._likelihood[2], subjects)

    @cached_property
    def value(self) -> Compiled:
        """Reads `point` and `blocks`; writes `point_log_lik`."""
        return _likelihood_program(self._likelihood, 0, self.engine)

    @cached_property
    def gradient(self) -> Compiled:
        """As `value`, and writes `point_gradient`."""
        return _likelihood_program(self._likelihood, self.size, self.engine)

    def log_lik(self, blocks: Blocks, points: np.ndarray) -> np.ndarray:
        """Each lane's summed log-likelihood, for points of shape (size, lanes)."""
        return self._run(self.value, blocks, points)[0]

    def log_lik_and_gradient(
        self, blocks: Blocks, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._run(self.gradient, blocks, points)

    def _run(
        self, compiled: Compiled, blocks: Blocks, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        point = _lanes_of(points, blocks)
        value, slope = np.empty(blocks.lanes), np.empty_like(point)
        arrays = {"point": point, "point_log_lik": value, "point_gradient": slope}
        compiled({"blocks": blocks, **arrays}, blocks.lanes)
        return value[: points.shape[1]], slope[:, : points.shape[1]]

    def over_trials(
        self, roots: Sequence[Node], subjects: np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        """`roots` on every trial, as (roots, trials, lanes); past a subject's end is undefined."""
        step = self._step(roots)
        blocks = self._pack(step[2], subjects)
        values = aligned((len(roots), blocks.table[:, 1].max(), blocks.lanes))
        arrays = {"point": _lanes_of(points, blocks), "values": values}
        _trace_program(step, self.engine)({"blocks": blocks, **arrays}, blocks.lanes)
        return values[:, :, : len(subjects)]


# The roots, their carries, their columns, and what each parameter leaf stands for.
type _Step = tuple[
    tuple[Node, ...], tuple[Carry, ...], tuple[Node, ...], tuple[tuple[Node, Node], ...]
]


def _lanes_of(points: np.ndarray, blocks: Blocks) -> np.ndarray:
    point = np.ascontiguousarray(pad(points), dtype=float)
    if point.shape[1] != blocks.lanes:
        raise TypeError(f"There are {point.shape[1]} points for {blocks.lanes} lanes.")
    return point


def _in_lanes(step: _Step) -> tuple[list[Node], list[Carry]]:
    roots, carries, columns, meaning = step
    numbered = {each: leaf("column", position) for position, each in enumerate(columns)}
    parameters = substitute([graph for _, graph in meaning], numbered)
    names = numbered | {name: graph for (name, _), graph in zip(meaning, parameters, strict=True)}
    parts = substitute([part for carry in carries for part in carry] + list(roots), names)
    count = 3 * len(carries)
    return parts[count:], [Carry(*parts[i : i + 3]) for i in range(0, count, 3)]


@built_once
def _trace_program(step: _Step, engine: str) -> Compiled:
    roots, carries = _in_lanes(step)
    program = Program(traces={"values": roots}, carries=carries, columns=len(step[2]))
    return compile_program(program, engine)


@built_once
def _likelihood_program(step: _Step, size: int, engine: str) -> Compiled:
    (log_lik,), carries = _in_lanes(step)
    sums, total = summing_carries(log_lik)
    slopes, extra = [], []
    for coordinate in point_leaves(size):
        moving, slope = _tangent_carries(carries, log_lik, coordinate)
        extra += moving
        slopes.append(slope)
    stores = {"point_log_lik": [total]} | ({"point_gradient": slopes} if size else {})
    program = Program(lane=stores, carries=[*carries, *sums, *extra], columns=len(step[2]))
    return compile_program(program, engine)


def _tangent_carries(
    carries: list[Carry], log_lik: Node, coordinate: Node
) -> tuple[list[Carry], Node]:
    """Forward mode: the derivative of each state that a coordinate moves is carried with it.

    With few parameters this beats a backward pass, and needs no memory of past trials.
    """
    moved = {coordinate}
    while True:
        count = len(moved)
        for each in ordered([part for carry in carries for part in carry[1:]]):
            if not each.is_truth and moved.intersection(each.args):
                moved.add(each)
        moved |= {carry.leaf for carry in carries if moved.intersection(carry[1:])}
        if len(moved) == count:
            break
    moving = [carry for carry in carries if carry.leaf in moved]
    row = coordinate.key[1]
    seeds = {carry.leaf: leaf("carry", (row, carry.leaf.key)) for carry in moving}
    starts = tangents([carry.start for carry in moving], {coordinate: ONE})
    *nexts, slope = tangents([*(c.next for c in moving), log_lik], seeds | {coordinate: ONE})
    total = leaf("carry", (row, None))
    return [*map(Carry, seeds.values(), starts, nexts), Carry(total, ZERO, total + slope)], total
