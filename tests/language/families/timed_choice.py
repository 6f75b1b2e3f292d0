"""A choice with its time, shaped as a diffusion model's is. A family for the tests alone."""

import math
from typing import ClassVar

import numpy as np

from dmpy_core import Parameter
from dmpy_core.graph.functions import exp, expit, log, softplus
from dmpy_core.graph.nodes import where
from dmpy_core.language.likelihoods.base import Likelihood, OtherQuantity


class TimedChoice(Likelihood):
    """Two exponential clocks race after a `delay`, at `speed` times exp(drift) and `speed`."""

    name = "test_race"
    roles = ("choice", "time")
    default_quantities: ClassVar = {
        "speed": OtherQuantity("speed", Parameter(0)),
        "delay": OtherQuantity("delay", 0.1),
    }
    default_settings: ClassVar = {"slowest": 60}

    def _total_rate(self):
        return self.quantities["speed"] * exp(softplus(self.prediction[0]))

    def log_density(self, values):
        choice, waited = values[0], values[1] - self.quantities["delay"]
        own = log(self.quantities["speed"]) + choice * self.prediction[0]
        return where(waited > 0, own - self._total_rate() * waited, -math.inf)

    def draw(self, random):
        first = -log(random.uniform()) / self.quantities["speed"]
        second = -log(random.uniform()) / self.quantities["speed"] / exp(self.prediction[0])
        return [second < first, self.quantities["delay"] + where(second < first, second, first)]

    def chance_log_lik(self, values, predictions):
        waited = values[1] - values[1].min()
        return -len(waited) * (math.log(2) + np.log(waited.mean()) + 1) - 2

    def check_data(self, trials):
        times = trials.numbers(self.columns[1])
        is_wrong = (times <= 0) | (times > self.settings["slowest"])
        trials.refuse(self.columns[1], is_wrong, "Give times in seconds.")

    def expected(self):
        time = self.quantities["delay"] + 1 / self._total_rate()
        return {self.columns[0]: [expit(self.prediction[0])], self.columns[1]: [time]}
