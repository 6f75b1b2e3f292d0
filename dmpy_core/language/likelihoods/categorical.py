"""A choice among options numbered from 0, with a predicted probability for each."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from dmpy_core.graph import functions as f
from dmpy_core.graph.nodes import Node
from dmpy_core.language.likelihoods.base import Draw, Likelihood, Predictions, RandomNumbers

# How far rounding may take one probability past 0 or 1, and their sum from 1.
_TOLERANCE, _SUM_TOLERANCE = 1e-9, 1e-6


class Categorical(Likelihood):
    """P(choice = k) is element k of the prediction. Chance is a guess among those on offer."""

    name = "categorical"
    roles = ("choice",)
    is_discrete = predicts_vector = predicts_probabilities = True
    draw_failure = "its prediction is NaN, or is not probabilities from 0 to 1 that sum to 1"

    def _probabilities(self) -> Sequence[Node]:
        return self.prediction

    def log_density(self, values: Sequence[Node]) -> Node:
        """The log of the chosen option's probability."""
        return f.log_probability(f.take(self.prediction, values[0], f.blend))

    def draw(self, random: RandomNumbers) -> Draw:
        """The option in whose share of the unit interval a uniform number falls."""
        *edges, total = accumulate(self._probabilities())
        level = random.uniform() * total
        return [f.add_up(level >= edge for edge in edges)]

    def can_draw(self, drawn: Sequence[Node]) -> Node:
        """Where no probability is negative and they sum to 1."""
        sums_to_one = abs(f.add_up(self._probabilities()) - 1) <= _SUM_TOLERANCE
        return f.all_of([sums_to_one, *(p >= -_TOLERANCE for p in self._probabilities())])

    def chance_log_lik(self, values: np.ndarray, predictions: Predictions) -> float:
        """log(1 / options on offer) for each choice. One with probability 0 is not on offer."""
        offered = (predictions() > 0).any(axis=2).sum(axis=0)
        return -np.log(offered.clip(1)).sum()

    def prediction_faults(self) -> dict[str, Node]:
        """Probabilities outside 0 to 1, or that do not sum to 1."""
        (column,), unbounded = self.columns, [p for p in self.prediction if p.op != "expit"]
        outside = f.any_of((p < -_TOLERANCE) | (p > 1 + _TOLERANCE) for p in unbounded)
        faults = {f"The prediction of {column!r} is not a probability from 0 to 1.": outside}
        if self.predicts_vector:
            message = f"The probabilities of the options of {column!r} do not sum to 1."
            faults[message] = abs(f.add_up(self.prediction) - 1) > _SUM_TOLERANCE
        return faults
