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
    Predictions,
    Quantity,
    RandomNumbers,
)
from dmpy_core.language.parameters import Parameter


class Normal(Likelihood):
    """The prediction is the mean, and `noise` the SD, in the response's unit.

    Chance is the subject's own mean and SD, since any model beats a guess over the whole line.
    """

    name = "normal"
    default_quantities: ClassVar = {"noise": Quantity("{column}_sd", Parameter(0))}
    draw_failure = "its prediction or SD is NaN or infinite, or the SD is negative"

    def log_density(self, values: Sequence[Node]) -> Node:
        sd = self.quantities["noise"]
        score = (values[0] - self.prediction[0]) * (1 / sd)
        return -0.5 * score * score - (log(sd) + HALF_LOG_TAU)

    def draw(self, random: RandomNumbers) -> Draw:
        return [self.prediction[0] + self.quantities["noise"] * random.normal()]

    def can_draw(self) -> Node:
        return self.quantities["noise"] >= 0

    def chance_log_lik(self, values: np.ndarray, predictions: Predictions) -> float:
        if np.ptp(values) == 0:
            return math.nan
        return -values.size / 2 * (math.log(math.tau * values.var()) + 1) - 2
