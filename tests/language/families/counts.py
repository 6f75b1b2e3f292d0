"""A count, such as of presses. A family for the tests alone."""

import numpy as np
from scipy import stats

from dmpy_core.graph.functions import gammaln, log
from dmpy_core.language.likelihoods.base import Likelihood, NumpyDraw


class Counts(Likelihood):
    name = "test_poisson"
    is_discrete = True

    def log_density(self, values):
        (count,), (rate,) = values, self.prediction
        return count * log(rate) - rate - gammaln(count + 1)

    def draw(self, random):
        return NumpyDraw(
            lambda level, rate: [stats.poisson.ppf(level, rate)],
            [random.uniform(), self.prediction[0]],
        )

    def chance_log_lik(self, values, predictions):
        return stats.poisson.logpmf(values, values.mean()).sum() - 1

    def check_data(self, trials):
        counts = trials.numbers(self.columns[0])
        is_wrong = (counts < 0) | (np.floor(counts) < counts)
        trials.refuse(self.columns[0], is_wrong, "A count is a whole number from 0.")
