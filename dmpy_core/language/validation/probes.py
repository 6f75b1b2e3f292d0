"""Finds out what a traced trial does, by trying it on rows of the data with random states."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from dmpy_core.graph.arrays import as_rows
from dmpy_core.graph.nodes import Node, leaves
from dmpy_core.language.inputs import Trials, data_leaf
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.language.tracer.calls import Graphs

COUNT = 64
_STEP = 1e-5
_NOISE = 1e-12


class Probes:
    """`COUNT` made-up trials: random rows, with states from 0 to 1 and outcomes of 0 or 1.

    A "result" here is an array of nodes, as a traced function returns.
    """

    def __init__(self, traced: TracedModel, trials: Trials, states: Mapping[str, Graphs]) -> None:
        self.traced, self.trials, self.states = traced, trials, states
        self.outcome = data_leaf(traced.outcome)
        self._rng = np.random.default_rng(0)
        self._rows = self._rng.integers(len(trials.rows), size=COUNT)
        self._inputs: dict[Node, Any] = {
            each: self._rng.uniform(0.1, 0.9, (COUNT, *each.shape))
            for s in states.values()
            for each in s.flat
        }
        self._inputs[self.outcome] = np.arange(COUNT) % 2.0

    def _input(self, each: Node) -> np.ndarray:
        if each not in self._inputs:
            values = self._rng.uniform(0.1, 0.9, (COUNT, *each.shape))
            if each.op == "parameter":
                values = self.traced.parameters[each.key].bounds.to_natural(2 * values - 1)
            elif each.op == "column":
                rows = self.trials.values(each.key, self.traced.labels)[self._rows]
                values = np.nan_to_num(rows)
            self._inputs[each] = values
        return self._inputs[each]

    def values(self, result: Graphs, changes: Mapping[Node, Any] | None = None) -> np.ndarray:
        """A result on each trial, as (elements, trials), with the leaves in `changes` set."""
        nodes = list(result.flat)
        inputs = {each: self._input(each) for each in leaves(nodes)}
        return as_rows(nodes, {**self._inputs, **inputs, **(changes or {})}, COUNT)

    def _change(self, result: Graphs, *ends: Mapping[Node, Any]) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            change = self.values(result, ends[1]) - self.values(result, ends[0])
        return change[np.isfinite(change)]

    def continues(self, result: Graphs, state: str, level: float | None = None) -> bool:
        """Whether a result rises with a state, as that state's next value would.

        A `level` sets every parameter, on its unbounded scale.
        """
        if result.shape != self.states[state].shape:
            return False
        raised = {each: self._inputs[each] + _STEP for each in self.states[state].flat}
        pairs = zip(self.traced.parameter_leaves, self.traced.parameters.values(), strict=True)
        fixed = {} if level is None else {each: p.bounds.to_natural(level) for each, p in pairs}
        change = self._change(result, fixed, fixed | raised)
        return bool((change > _NOISE).any() and (change > -_NOISE).all())

    def outcome_effect(self, result: Graphs) -> int:
        """1 if a better outcome only raises a result, -1 if it only lowers it, and else 0."""
        change = self._change(result, {self.outcome: 0.0}, {self.outcome: 1.0})
        return int((change > _NOISE).any()) - int((change < -_NOISE).any())

    def reaches(self, roots: Iterable[Node]) -> set[Node]:
        """The leaves on which `roots` depend, now or through past trials."""
        roots = list(roots)
        return set(leaves([*roots, *self.traced.updates(roots)]))

    @cached_property
    def fitted(self) -> set[Node]:
        """The leaves on which the likelihood depends."""
        return set(leaves(self.traced.likelihood_nodes))

    def idle_parameters(self, result: Graphs) -> list[str]:
        """The free parameters that move a result, but not the likelihood."""
        idle = self.reaches(result.flat) - self.fitted
        return [each.key for each in self.traced.parameter_leaves if each in idle]
