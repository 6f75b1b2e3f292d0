"""A response that the user's own log-density function scores."""

import math
from collections.abc import Sequence

import numpy as np

from dmpy_core.errors import ModelError
from dmpy_core.graph.nodes import Node
from dmpy_core.language.likelihoods.base import Draw, Likelihood, Predictions, RandomNumbers


class Custom(Likelihood):
    """Its one quantity is the function's traced result. It has no draw and no chance level."""

    name = "custom"
    is_discrete, is_drawable = None, False

    def log_density(self, values: Sequence[Node]) -> Node:
        return self.quantities["log_density"]

    def draw(self, random: RandomNumbers) -> Draw:
        raise ModelError(
            f"{self.columns[0]!r} has a log-density function, which says how to score a response "
            "but not how to draw one. To simulate, use a named likelihood, such as 'normal'."
        )

    def chance_log_lik(self, values: np.ndarray, predictions: Predictions) -> float:
        return math.nan

    @property
    def inputs(self) -> list[Node]:
        return list(self.prediction)
