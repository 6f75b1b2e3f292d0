"""Responses: the columns that a model predicts, and their likelihoods."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dmpy_core.errors import ModelError, did_you_mean
from dmpy_core.graph import functions as f
from dmpy_core.graph.nodes import NAN, Node, equal, where
from dmpy_core.language.parameters import Parameter

LIKELIHOODS = ("bernoulli", "categorical", "normal", "beta")
# A rating at the very end of its scale has no beta density, so it counts as this far inside.
END_POINT_SHIFT = 0.005
_NOISE = {
    "normal": ("sd", Parameter(0)),
    "beta": ("precision", Parameter(0, prior="LogNormal(2.5, 1.5)", group_mean="Normal(2.5, 1.5)")),
}


@dataclass(frozen=True)
class Response:
    """How a response column is scored.

    Parameters
    ----------
    likelihood
        "bernoulli", "categorical", "normal", "beta", or a function
        `(response, prediction, ...)` that returns a log density; its further arguments are found
        by name. `None` is "bernoulli" for a scalar prediction and "categorical" for a vector.
    lower, upper
        The ends of a "beta" response's scale. The prediction is its mean on that scale.
    noise
        The parameter, state or observation output that is the SD ("normal") or the precision
        ("beta"). By default the parameter `<column>_sd` or `<column>_precision`.
    """

    likelihood: str | Callable[..., Any] | None = None
    lower: float = 0
    upper: float = 1
    noise: str | None = None

    def __post_init__(self) -> None:
        if not (self.likelihood in (None, *LIKELIHOODS) or callable(self.likelihood)):
            raise ModelError(
                f"{self.likelihood!r} is not a likelihood."
                f"{did_you_mean(str(self.likelihood), LIKELIHOODS)} "
                f"Use {', '.join(LIKELIHOODS)} or a log-density function."
            )
        if not self.lower < self.upper:
            raise ModelError(f"A response's lower end ({self.lower}) must be below {self.upper}.")
        if self.likelihood != "beta" and (self.lower, self.upper) != (0, 1):
            raise ModelError('Only a "beta" response has ends. Remove lower and upper.')

    def noise_name(self, column: str) -> str | None:
        if self.likelihood not in _NOISE:
            return None
        return self.noise or f"{column}_{_NOISE[str(self.likelihood)][0]}"

    def default_noise(self, column: str) -> dict[str, Parameter]:
        name = self.noise_name(column)
        return {name: _NOISE[str(self.likelihood)][1]} if name and not self.noise else {}


@dataclass(frozen=True)
class TracedResponse:
    """A response with its prediction. `likelihood` is "custom" for a user's function."""

    name: str
    likelihood: str
    value: Node
    prediction: Sequence[Node]
    noise: Node
    lower: float
    upper: float
    is_predicted: Node  # the columns that the prediction reads are there, and the row is scored

    @property
    def options(self) -> int | None:
        """How many options there are, for a choice."""
        return {"bernoulli": 2, "categorical": len(self.prediction)}.get(self.likelihood)

    @property
    def is_scored(self) -> Node:
        return self.is_predicted & f.is_present(self.value)

    def beta_shapes(self) -> tuple[Node, Node]:
        mean = self._as_fraction(self.prediction[0])
        return mean * self.noise, (1 - mean) * self.noise

    def _as_fraction(self, rating: Node) -> Node:
        fraction = (rating - self.lower) / (self.upper - self.lower)
        inside = where(equal(fraction, 1), 1 - END_POINT_SHIFT, fraction)
        return where(equal(fraction, 0), END_POINT_SHIFT, inside)

    def log_density(self) -> Node:
        first = self.prediction[0]
        if self.likelihood == "bernoulli":
            return f.log_probability(f.blend(equal(self.value, 1), first, f.complement(first)))
        if self.likelihood == "categorical":
            return f.log_probability(f.take(self.prediction, self.value, f.blend))
        if self.likelihood == "normal":
            score = (self.value - first) * (1 / self.noise)
            return -0.5 * score * score - (f.log(self.noise) + f.HALF_LOG_TAU)
        a, b = self.beta_shapes()
        fraction = self._as_fraction(self.value)
        kernel = (a - 1) * f.log(fraction) + (b - 1) * f.log1p(-fraction)
        constant = f.gammaln(self.noise) - math.log(self.upper - self.lower)
        return where(self.noise > 0, kernel + constant - f.gammaln(a) - f.gammaln(b), NAN)

    def impossible_prediction(self) -> dict[str, Node]:
        """Faults: probabilities that are none."""
        if self.options is None:
            return {}
        outside = f.any_of((p < -1e-9) | (p > 1 + 1e-9) for p in self.prediction if p.op != "expit")
        faults = {f"The prediction of {self.name!r} is not a probability from 0 to 1.": outside}
        if self.likelihood == "categorical":
            message = f"The probabilities of the options of {self.name!r} do not sum to 1."
            faults[message] = abs(f.add_up(self.prediction) - 1) > 1e-6
        return {message: fault & self.is_scored for message, fault in faults.items()}
