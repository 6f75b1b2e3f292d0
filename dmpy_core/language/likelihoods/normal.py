"""A number with normal noise around the prediction."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from dmpy_core.graph.functions import HALF_LOG_TAU, log
from dmpy_core.graph.nodes import Node
from dmpy_core.language.likelihoods.base import (
    Draw,
    Likelihood,
    OtherQuantity,
    Predictions,
    RandomNumbers,
)
from dmpy_core.language.parameters import Parameter


class Normal(Likelihood):
    """The prediction is the mean, and `noise` the SD, in the response's unit."""

    name = "normal"
    default_quantities: ClassVar = {"noise": OtherQuantity("{column}_sd", Parameter(0))}
    draw_failure = "its prediction or SD is NaN or infinite, or the SD is negative"

    def log_density(self, values: Sequence[Node]) -> Node:
        """The normal log density."""
        sd = self.quantities["noise"]
        score = (values[0] - self.prediction[0]) * (1 / sd)
        return -0.5 * score * score - (log(sd) + HALF_LOG_TAU)

    def draw(self, random: RandomNumbers) -> Draw:
        """The mean, plus the SD times a standard normal number."""
        return [self.prediction[0] + self.quantities["noise"] * random.normal()]

    def can_draw(self, drawn: Sequence[Node]) -> Node:
        """Where the SD is not negative. An SD of 0 gives the prediction itself."""
        return super().can_draw(drawn) & (self.quantities["noise"] >= 0)

    def chance_log_lik(self, values: np.ndarray, predictions: Predictions) -> float:
        """Under the subject's own mean and SD, since any model beats a guess over all numbers."""
        if np.ptp(values) == 0:
            return math.nan
        return -values.size / 2 * (math.log(math.tau * values.var()) + 1) - 2
