"""A choice of 0 or 1, with one predicted probability."""

import math
from collections.abc import Sequence

import numpy as np

from dmpy_core.graph.functions import blend, complement, log_probability
from dmpy_core.graph.nodes import Node, equal
from dmpy_core.language.likelihoods.base import Predictions
from dmpy_core.language.likelihoods.categorical import Categorical


class Bernoulli(Categorical):
    """The prediction is P(choice = 1). Chance is a fair coin."""

    name = "bernoulli"
    predicts_vector = False

    def _probabilities(self) -> Sequence[Node]:
        return [1 - self.prediction[0], self.prediction[0]]

    def log_density(self, values: Sequence[Node]) -> Node:
        """log p for a choice of 1, and log(1 - p) for 0, exact in both tails."""
        (choice,), (p,) = values, self.prediction
        return log_probability(blend(equal(choice, 1), p, complement(p)))

    def chance_log_lik(self, values: np.ndarray, predictions: Predictions) -> float:
        """log(1/2) for each choice."""
        return -math.log(2) * values.size
