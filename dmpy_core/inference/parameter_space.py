"""The coordinates that a fit moves in, and how they make each subject's parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmpy_core.engine.kernel import Kernel
from dmpy_core.engine.program import point_leaves
from dmpy_core.errors import ConfigError, listing, require_known
from dmpy_core.graph.functions import add_up
from dmpy_core.graph.nodes import Node, compute, leaf, leaves, substitute
from dmpy_core.inference.effects import NO_EFFECTS, Effects, parse_effects, within_values
from dmpy_core.language.inputs import Trials
from dmpy_core.language.parameters import Bounds, Distribution
from dmpy_core.language.traced_model import TracedModel


class Coordinate(NamedTuple):
    """A parameter on its unbounded scale, or its slope on a column that varies within subjects."""

    parameter: str
    slope: str
    shared: bool


class Quantity(NamedTuple):
    """A number reported for each subject: `bounds` applied to a weighted sum of coordinates."""

    parameter: str
    condition: str
    weights: dict[int, float]
    bounds: Bounds


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """A traced model, its data and its effects. `uses_priors` keeps to the priors' support."""

    traced: TracedModel
    trials: Trials
    effects: Mapping[str, Effects]
    uses_priors: bool

    @classmethod
    def of(
        cls,
        traced: TracedModel,
        trials: Trials,
        formulas: Mapping[str, str],
        uses_priors: bool,
    ) -> "ParameterSpace":
        """With the effects that `formulas` gives by parameter, coded on these trials."""
        kinds = f"the free parameters of {traced.name}"
        require_known(formulas, traced.parameters, "`effects` names", kinds)
        effects = {
            name: parse_effects(name, formulas[name], trials) if name in formulas else NO_EFFECTS
            for name in traced.parameters
        }
        return cls(traced, trials, effects, uses_priors)

    def select(self, subjects: np.ndarray) -> "ParameterSpace":
        """Only these subjects (positions, in rising order), with effects coded as before."""
        trials = self.trials
        is_kept = np.repeat(np.isin(np.arange(len(trials.counts)), subjects), trials.counts)
        effects = {
            name: old.with_values(
                [p.values[is_kept] for p in old.within],
                [p.values[subjects] for p in old.covariates],
            )
            for name, old in self.effects.items()
        }
        frame = trials.frame.iloc[np.sort(trials.rows[is_kept])]
        return replace(self, trials=Trials.of(frame), effects=effects)

    def on(
        self, design: Trials, formulas: Mapping[str, str]
    ) -> tuple["ParameterSpace", np.ndarray]:
        """Other trials of these subjects, with effects coded as before; and their positions."""
        subjects = self.subjects.get_indexer(design.subjects)
        if (subjects < 0).any():
            raise ConfigError(
                f"The design has subjects that the fit lacks: "
                f"{listing(map(repr, design.subjects[subjects < 0]))}. Keep to the fitted ones."
            )
        effects = {
            name: old.with_values(
                within_values(name, formulas.get(name, ""), old, self.trials, design),
                [p.values[subjects] for p in old.covariates],
            )
            for name, old in self.effects.items()
        }
        return replace(self, trials=design, effects=effects), subjects

    @staticmethod
    def join(parts: Sequence["ParameterSpace"]) -> "ParameterSpace":
        """The reverse of `select`."""
        effects = {}
        for name, first in parts[0].effects.items():
            sides = zip(
                *((p.effects[name].within, p.effects[name].covariates) for p in parts), strict=True
            )
            effects[name] = first.with_values(
                *(
                    [np.concatenate([p.values for p in same]) for same in zip(*side, strict=True)]
                    for side in sides
                )
            )
        trials = Trials.of(pd.concat([part.trials.frame for part in parts]))
        return replace(parts[0], trials=trials, effects=effects)

    @property
    def subjects(self) -> pd.Index:
        """Their IDs. A subject's position is its place here."""
        return self.trials.subjects

    @cached_property
    def coordinates(self) -> list[Coordinate]:
        """Those that subjects share come last."""
        every = [
            Coordinate(name, slope, parameter.shared)
            for name, parameter in self.traced.parameters.items()
            for slope in self.effects[name].between
        ]
        return sorted(every, key=lambda coordinate: coordinate.shared)

    @property
    def size(self) -> int:
        """The number of a subject's coordinates."""
        return len(self.coordinates)

    def rows(self, parameter: str) -> list[int]:
        """The positions of a parameter's coordinates: its level, then its slopes."""
        return [i for i, each in enumerate(self.coordinates) if each.parameter == parameter]

    def bounds(self, parameter: str) -> Bounds:
        """Those that the parameter's unbounded scale maps onto."""
        declared = self.traced.parameters[parameter]
        return declared.individual.bounds if self.uses_priors else declared.bounds

    @cached_property
    def priors(self) -> tuple[Distribution, ...]:
        """Each coordinate's prior in an individual fit."""
        declared = [self.traced.parameters[each.parameter] for each in self.coordinates]
        return tuple(
            parameter.effect_prior if each.slope else parameter.individual
            for each, parameter in zip(self.coordinates, declared, strict=True)
        )

    @cached_property
    def kernel(self) -> Kernel:
        """The likelihood as a function of the coordinates."""
        point, graphs = point_leaves(self.size), []
        columns: dict[Node, np.ndarray] = {}
        for name, effects in self.effects.items():
            level, *slopes = (point[row] for row in self.rows(name))
            own = {leaf("column", ("effect", name, p.name)): p.values for p in effects.within}
            shift = add_up(slope * column for slope, column in zip(slopes, own, strict=True))
            graphs.append(self.bounds(name).natural(level + shift))
            columns |= own
        meaning = dict(zip(self.traced.parameter_leaves, graphs, strict=True))
        graphs = substitute([self.traced.converted(x.key) for x in meaning], meaning)
        return Kernel(self.traced, self.trials, graphs, self.size, columns)

    def log_lik(self, subjects: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Of these subjects, at points (coordinates, subjects, draws), as (subjects, draws)."""
        lanes = subjects.repeat(points.shape[2])
        flat = points.reshape(self.size, len(lanes))
        return self.kernel.log_lik(self.kernel.blocks(lanes), flat).reshape(points.shape[1:])

    @cached_property
    def scored_counts(self) -> np.ndarray:
        """How many of each subject's trials have a response that is scored."""
        kernel, trials, is_scored = self.kernel, self.trials, self.traced.is_scored
        inputs = leaves([is_scored])
        if all(each.op == "column" for each in inputs):
            flags = compute([is_scored], {each: kernel.column(each) for each in inputs})[0]
            return np.add.reduceat(np.broadcast_to(flags, trials.rows.shape), trials.starts)
        subjects = np.arange(len(trials.counts))
        flags = kernel.over_trials([is_scored], subjects, np.zeros((self.size, len(subjects))))[0]
        return np.where(np.arange(len(flags))[:, None] < trials.counts, flags, 0).sum(axis=0)

    @cached_property
    def quantities(self) -> list[Quantity]:
        """The rows that `Fit.parameters` has for each subject."""
        found = []
        for name, effects in self.effects.items():
            rows, bounds = self.rows(name), self.bounds(name)
            for condition, values in effects.conditions.items():
                weights = dict(zip(rows, [1.0, *values], strict=True))
                found.append(Quantity(name, condition, weights, bounds))
            if "" in effects.conditions:
                for row, slope in zip(rows[1:], effects.within, strict=True):
                    label = f"slope on {slope.name} ({bounds.link} scale)"
                    found.append(Quantity(name, label, {row: 1 / slope.unit}, Bounds()))
        return found

    def natural(self, positions: np.ndarray) -> np.ndarray:
        """From (coordinates, ...) to (quantities, ...)."""
        values = np.empty((len(self.quantities), *positions.shape[1:]))
        for row, quantity in zip(values, self.quantities, strict=True):
            row[...] = quantity.bounds.to_natural(combine(quantity.weights, positions))
            if quantity.parameter in self.traced.powers:
                factor, shift = self.conversion(quantity, positions)
                row[...] = row * factor + shift
        return values

    def conversion(self, quantity: Quantity, positions: np.ndarray) -> list[Any]:
        """The factor and shift from a quantity's `bounds` to the data's units."""
        if self.rows(quantity.parameter)[0] not in quantity.weights:
            return [1, 0]  # a slope, which stays on the unbounded scale
        alike = {
            q.parameter: q.weights for q in self.quantities if q.condition == quantity.condition
        }

        def value_of(name: str) -> np.ndarray:
            weights = alike.get(name, {self.rows(name)[0]: 1.0})
            return self.bounds(name).to_natural(combine(weights, positions))

        return self.traced.conversion_at(quantity.parameter, value_of)

    def row_values(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Each parameter on every row of the data, for positions (coordinates, subjects)."""
        trials, values = self.trials, {}
        for name, effects in self.effects.items():
            design = [np.ones(len(trials.rows)), *(p.values for p in effects.within)]
            own = positions[self.rows(name)].repeat(trials.counts, axis=1)
            values[name] = trials.ungrouped(self.bounds(name).to_natural((own * design).sum(0)))
        return {name: self.traced.convert(name, values.__getitem__) for name in values}


def combine(weights: Mapping[int, float], positions: np.ndarray | Sequence) -> np.ndarray:
    """The weighted sum of some rows of `positions`."""
    (first, weight), *others = weights.items()
    total = positions[first] if weight == 1 else weight * positions[first]
    return sum((w * positions[row] for row, w in others), total)
