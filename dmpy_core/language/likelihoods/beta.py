"""A rating on a scale with two ends."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from dmpy_core.errors import ModelError
from dmpy_core.graph.functions import gammaln, log, log1p
from dmpy_core.graph.nodes import NAN, Node, compute, equal, where
from dmpy_core.language.inputs import Trials
from dmpy_core.language.likelihoods import base
from dmpy_core.language.parameters import Parameter

# A rating at the very end of its scale has no beta density, so it counts as this far inside.
_END_POINT_SHIFT = 0.005
_PRECISION = Parameter(0, prior="LogNormal(2.5, 1.5)", group_mean="Normal(2.5, 1.5)")


class Beta(base.Likelihood):
    """The prediction is the mean on the scale, and `noise` the precision: the sum of the shapes."""

    name = "beta"
    default_quantities: ClassVar = {"noise": base.OtherQuantity("{column}_precision", _PRECISION)}
    default_settings: ClassVar = {"lower": 0, "upper": 1}
    draw_failure = "its prediction is NaN or off the scale, or its precision is not above 0"

    @property
    def _width(self) -> float:
        return self.settings["upper"] - self.settings["lower"]

    def _as_fraction(self, rating: Node) -> Node:
        fraction = (rating - self.settings["lower"]) / self._width
        inside = where(equal(fraction, 1), 1 - _END_POINT_SHIFT, fraction)
        return where(equal(fraction, 0), _END_POINT_SHIFT, inside)

    def _shapes(self) -> tuple[Node, Node]:
        mean, precision = self._as_fraction(self.prediction[0]), self.quantities["noise"]
        return mean * precision, (1 - mean) * precision

    def log_density(self, values: Sequence[Node]) -> Node:
        """The beta log density of the rating's fraction of the scale, per unit of the scale."""
        (a, b), precision = self._shapes(), self.quantities["noise"]
        fraction = self._as_fraction(values[0])
        kernel = (a - 1) * log(fraction) + (b - 1) * log1p(-fraction)
        constant = gammaln(precision) - math.log(self._width)
        return where(precision > 0, kernel + constant - gammaln(a) - gammaln(b), NAN)

    def draw(self, random: base.RandomNumbers) -> base.Draw:
        """The beta quantile of a uniform number."""
        from scipy.special import betaincinv  # slow to import, and every job loads this file

        return base.NumpyDraw(
            lambda a, b, level: [self.settings["lower"] + self._width * betaincinv(a, b, level)],
            [*self._shapes(), random.uniform()],
        )

    def can_draw(self, drawn: Sequence[Node]) -> Node:
        """Where both shapes are positive."""
        a, b = self._shapes()
        return super().can_draw(drawn) & (a > 0) & (b > 0)

    def chance_log_lik(self, values: np.ndarray, predictions: base.Predictions) -> float:
        """Under a uniform guess or the beta that fits the ratings best, whichever is higher."""
        from scipy import stats  # slow to import, and only this needs it

        (rating,) = self.values
        (fractions,) = compute([self._as_fraction(rating)], {rating: values[0]})
        if np.ptp(fractions) == 0:
            return math.nan
        try:
            shapes = stats.beta.fit(fractions, floc=0, fscale=1)
        except stats.FitError:  # the ratings hardly differ
            return math.nan
        best = stats.beta.logpdf(fractions, *shapes).sum()
        return max(best - 2, 0) - values.size * math.log(self._width)

    def check_data(self, trials: Trials) -> None:
        """Refuse ratings that are off the scale."""
        (column,), lower, upper = self.columns, self.settings["lower"], self.settings["upper"]
        trials.refuse(
            column,
            (trials.numbers(column) < lower) | (trials.numbers(column) > upper),
            f"Its scale is declared as {lower:g} to {upper:g}. Give the true ends with "
            "dm.Response('beta', lower, upper).",
        )

    @classmethod
    def check_settings(cls, settings: Mapping[str, Any]) -> None:
        """Refuse ends that are in the wrong order."""
        if not settings["lower"] < settings["upper"]:
            message = "A response's lower end ({lower}) must be below {upper}."
            raise ModelError(message.format_map(settings))

    @classmethod
    def example(cls, settings: Mapping[str, Any]) -> list[float]:
        """The lower end."""
        return [settings["lower"]]
