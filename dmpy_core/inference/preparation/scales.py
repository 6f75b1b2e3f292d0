"""The size of each parameter in the data's units, from how it moves the likelihood.

As a parameter goes from one end of its range to the other, each trial's probability changes. We
call the sum of the absolute changes "travel". It is a distribution over the parameter's values,
whose quantiles follow any change of unit, in the data or inside the model. A probability cannot
change by much, so one odd cell has little weight, and a row that is not read has none.
"""

from collections.abc import Collection, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from dmpy_core.engine.evaluation import by_subject
from dmpy_core.engine.kernel import Kernel
from dmpy_core.graph.arrays import element
from dmpy_core.graph.nodes import Node, leaf
from dmpy_core.inference.preparation.parameter_roles import roles_of
from dmpy_core.inference.preparation.subsample import sample_of_subjects
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import TracedModel

# A sample of the study is enough to place a prior that spans a factor of 400.
_ROWS, _FEWEST_SUBJECTS, _MOST_STATES = 4000, 8, 16
# Parameters are tried from 1e-12 to 1e12, and then again where the travel turns out to be.
_SMALLEST, _LOG_RANGE = 1e-12, np.log(1e24)
_FIRST_POINTS, _FURTHER_POINTS, _REFINEMENTS = 24, 16, 2
_LEAST_TRAVEL = 0.05  # less than this, over all trials together, is no effect
_MOST_PASSES = 6
# Beyond this variance inflation parameters are interchangeable, and only a prior holds them.
_INTERCHANGEABLE = 1e6


class ParameterScale(NamedTuple):
    """At a distance `size` from `centre`, in its own unit, a parameter has had half its effect.

    With one bound, the centre is that bound.
    """

    centre: float
    size: float


class ScaleEstimator:
    """Measures the scales of a model's parameters on a sample of a study's subjects."""

    def __init__(self, traced: TracedModel, trials: Trials) -> None:
        self.traced = traced
        self.kernel = Kernel(traced, sample_of_subjects(trials, _ROWS, fewest=_FEWEST_SUBJECTS))
        self._is_density = any(response.options is None for response in traced.responses)
        self.roles = roles_of(traced)

    def scales(
        self, names: Collection[str], usual: Mapping[str, float]
    ) -> dict[str, ParameterScale]:
        """The scales of `names`, while the parameters in `usual` keep those values."""
        centres = {name: self._origin(name) for name in names}
        for _ in range(_MOST_PASSES):
            found = self._one_pass(centres, usual)
            # Sizes were measured around the old centres, which may have been far off.
            if all(abs(s.centre - centres[name]) <= 0.05 * s.size for name, s in found.items()):
                break
            centres = {name: scale.centre for name, scale in found.items()}
        return self._widened(found, usual)

    def _origin(self, name: str) -> float:
        """A parameter's first finite bound, or else 0."""
        bounds = self.traced.parameters[name].bounds
        return next((end for end in (bounds.lower, bounds.upper) if np.isfinite(end)), 0.0)

    def _is_unbounded(self, name: str) -> bool:
        return self.traced.parameters[name].bounds.link == "identity"

    def _is_location(self, name: str) -> bool:
        return self._is_unbounded(name) and name not in self.roles.weights

    def _direction(self, name: str) -> int:
        bounds = self.traced.parameters[name].bounds
        return -1 if bounds.link == "log" and np.isfinite(bounds.upper) else 1

    def _active_value(self, name: str, scale: ParameterScale) -> float:
        """A value at which a parameter lets those that it multiplies have an effect."""
        if self._is_location(name):
            return scale.centre
        return scale.centre + self._direction(name) * scale.size

    def _one_pass(
        self, centres: Mapping[str, float], usual: Mapping[str, float]
    ) -> dict[str, ParameterScale]:
        """Measure each parameter with the others held at their centres, where that gives it an
        effect.

        A centre of 0 is the same in any unit. A parameter that has no effect there, such as one
        that is multiplied by another, is measured in a later stage, with those already measured
        active.
        """
        values, stages = {**centres, **usual}, list[dict[str, ParameterScale]]()
        waiting = list(centres)
        while waiting:
            # A divisor cannot be held at 0 while others are measured, so it goes first.
            due = [name for name in waiting if name in self.roles.divisors] or waiting
            measured = {
                name: self._by_state_range(name, values)
                or self._by_travel(name, values, centres[name])
                for name in due
            }
            new = {name: scale for name, scale in measured.items() if scale is not None}
            # If none has an effect (two act only as a product, say), one is given size 1.
            stages.append(new or {due[0]: ParameterScale(centres[due[0]], 1)})
            values |= {n: self._active_value(n, s) for n, s in stages[-1].items() if n not in usual}
            waiting = [name for name in waiting if name not in stages[-1]]
        first, *later = stages
        if later and not self._is_density:
            inactive = values | {name: centres[name] for name in first if name not in usual}
            first = {name: self._remeasured(name, scale, inactive) for name, scale in first.items()}
        return {name: scale for stage in (first, *later) for name, scale in stage.items()}

    def _remeasured(
        self, name: str, scale: ParameterScale, values: Mapping[str, float]
    ) -> ParameterScale:
        """A first-stage scale, measured again with the later parameters active.

        What the parameter multiplies may then be smaller, as when losses offset gains.
        """
        if self._is_location(name) and name not in self.roles.logarithms:
            return scale
        again = self._by_travel(name, values, scale.centre)
        if again is None:
            return scale
        if name in self.roles.logarithms:
            return again
        sharper = min if name in self.roles.divisors else max
        return ParameterScale(scale.centre, sharper(scale.size, again.size))

    def _over_trials(
        self, roots: list[Node], values: Mapping[str, float], name: str, tried: np.ndarray
    ) -> np.ndarray:
        """(roots, trials, tried), as one parameter takes the values `tried`."""
        points = np.empty((self.kernel.size, len(self.kernel.trials.subjects), len(tried)))
        for row, each in zip(points, self.traced.parameters, strict=True):
            row[...] = tried if each == name else values[each]
        return np.concatenate([own for _, own in by_subject(self.kernel, roots, points)], axis=1)

    def typical_size(self, nodes: list[Node], values: Mapping[str, float]) -> float:
        """The median size of these parts of the model, where they are not 0."""
        name = next(iter(values))
        sizes = np.abs(self._over_trials(nodes, values, name, np.array([values[name]])))
        sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
        return float(np.median(sizes)) if len(sizes) else 1.0

    def _log_lik(self, values: Mapping[str, float], name: str, tried: np.ndarray) -> np.ndarray:
        return self._over_trials([self.traced.log_lik], values, name, tried)[0]

    def _by_state_range(self, name: str, values: Mapping[str, float]) -> ParameterScale | None:
        """For a state's start, the range of that state; else None. Its own effect soon fades."""
        carries = [each for each in self.traced.carries if each.start is leaf("parameter", name)]
        if not carries:
            return None
        places = ((each, at) for each in carries for at in np.ndindex(each.leaf.shape))
        roots = [element(x, at) for c, at in islice(places, _MOST_STATES) for x in (c.leaf, c.next)]
        states = self._over_trials(roots, values, name, np.array([values[name]]))
        before, after = states[::2], states[1::2]
        later = after[(after != before) & np.isfinite(after)]
        if not len(later):
            return None
        centre = float(np.median(later)) if self._is_unbounded(name) else self._origin(name)
        size = float(np.quantile(np.abs(later - centre), 0.75))
        return ParameterScale(centre, size) if size > 0 else None

    def _travel(self, log_lik: np.ndarray) -> np.ndarray:
        """The travel up to each value tried, from `log_lik` as (trials, values)."""
        with np.errstate(all="ignore"):
            if self._is_density:
                # A density has the response's unit. As a share of its peak it has none.
                log_lik = log_lik - np.fmax.reduce(log_lik, axis=1, keepdims=True)
            steps = np.abs(np.diff(np.exp(log_lik.clip(-30, 0)), axis=1))
        return np.append(0, np.nansum(steps, axis=0).cumsum())

    def _by_travel(
        self, name: str, values: Mapping[str, float], centre: float
    ) -> ParameterScale | None:
        bounds = self.traced.parameters[name].bounds

        def value(log_distance: np.ndarray) -> np.ndarray:
            tried = centre + self._direction(name) * _SMALLEST * np.sinh(log_distance)
            return tried.clip(bounds.lower, bounds.upper)

        grid = np.linspace(0, _LOG_RANGE, _FIRST_POINTS + 1)[1:]
        if self._is_unbounded(name) and name not in self.roles.divisors:
            grid = np.append(-grid[::-1], grid)
        log_lik = self._log_lik(values, name, value(grid))
        travel = self._travel(log_lik)
        if travel[-1] < _LEAST_TRAVEL:
            return None
        for _ in range(_REFINEMENTS):
            more = np.interp(_levels(_FURTHER_POINTS), travel / travel[-1], grid)
            grid, order = np.unique(np.append(grid, more), return_index=True)
            log_lik = np.hstack([log_lik, self._log_lik(values, name, value(more))])[:, order]
            travel = self._travel(log_lik)
        quantiles = value(np.interp(_levels(200), travel / travel[-1], grid))
        middle = float(np.median(quantiles))
        spread = float(np.median(np.abs(quantiles - middle)))
        # The prior of a weight or a choice bias is centred on 0; that of a threshold on the data.
        is_placed = self._is_density or name in self.roles.logarithms or abs(middle) > spread
        if self._is_location(name) and is_placed:
            return ParameterScale(middle, max(spread, _SMALLEST))
        edge = self._origin(name)
        return ParameterScale(edge, max(float(np.median(np.abs(quantiles - edge))), _SMALLEST))

    def _widened(
        self, found: dict[str, ParameterScale], usual: Mapping[str, float]
    ) -> dict[str, ParameterScale]:
        """Widen the scales of parameters that can offset each other.

        A slope and its intercept do when the regressor is far from 0. The factor is the square root
        of their variance inflation.
        """
        if len(found) < 2 or not any(map(self._is_unbounded, found)):
            return found
        inactive = {
            name: scale.centre if self._is_unbounded(name) else self._active_value(name, scale)
            for name, scale in found.items()
        }
        values, columns = inactive | dict(usual), []
        for name, scale in found.items():
            nearby = values[name] + np.array([-1e-4, 1e-4]) * scale.size
            with np.errstate(invalid="ignore"):
                columns.append(np.diff(self._log_lik(values, name, nearby))[:, 0])
        inflation = _variance_inflation(np.nan_to_num(np.array(columns).T, posinf=0, neginf=0))
        return {
            name: ParameterScale(scale.centre, scale.size * np.sqrt(factor))
            if self._is_unbounded(name) and factor < _INTERCHANGEABLE
            else scale
            for (name, scale), factor in zip(found.items(), inflation, strict=True)
        }


def _levels(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _variance_inflation(slopes: np.ndarray) -> np.ndarray:
    """Of each column of (trials, parameters), with no trial weighing far more than the rest."""
    lengths = np.linalg.norm(slopes, axis=1)
    if not lengths.any():
        return np.ones(slopes.shape[1])
    limit = 3 * np.median(lengths[lengths > 0])
    slopes = slopes * (limit / np.maximum(lengths, limit))[:, None]
    slopes /= np.linalg.norm(slopes, axis=0).clip(1e-300)
    products = slopes.T @ slopes
    np.fill_diagonal(products, 1 + 1e-10)
    return np.linalg.inv(products).diagonal()
