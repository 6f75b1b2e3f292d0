"""A response that the user's own log-density function scores."""

import math
from collections.abc import Sequence

import numpy as np

from dmpy_core.errors import ModelError
from dmpy_core.graph.nodes import Node
from dmpy_core.language.likelihoods.base import Draw, Likelihood, Predictions, RandomNumbers


class Custom(Likelihood):
    """Scored by a function `(response, prediction, ...)`, whose result is its one quantity."""

    name = "custom"
    is_discrete, is_drawable = None, False

    def log_density(self, values: Sequence[Node]) -> Node:
        """The function's traced result, which already reads the response's column."""
        return self.quantities["log_density"]

    def draw(self, random: RandomNumbers) -> Draw:
        """Raises a ModelError: a density does not say how to draw."""
        raise ModelError(
            f"{self.columns[0]!r} has a log-density function, which says how to score a response "
            "but not how to draw one. To simulate, use a named likelihood, such as 'normal'."
        )

    def chance_log_lik(self, values: np.ndarray, predictions: Predictions) -> float:
        """NaN: nothing says what ignoring the task would look like."""
        return math.nan

    @property
    def inputs(self) -> list[Node]:
        """The prediction alone, since the quantity depends on the response."""
        return list(self.prediction)
