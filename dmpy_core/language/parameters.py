"""Free parameters: their bounds, their unbounded scale and their priors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, cached_property
from numbers import Real
from typing import Any

import numpy as np

from dmpy_core.errors import ConfigError, ModelError
from dmpy_core.graph.functions import exp, expit, log, softplus
from dmpy_core.graph.nodes import ZERO, Node, compute, leaf
from dmpy_core.language.priors import INF, Prior, parse_prior

_X = leaf("parameter", "x")
MAX_PARAMETERS = 200
PRIOR_KINDS = ("prior", "group_mean", "group_sd", "effect")


class DefaultPrior(str):
    """A prior that the user did not choose. A fit is flagged if such a prior decides it."""


@dataclass(frozen=True)
class Bounds:
    """An interval, and the logit, log or identity that maps it onto the whole line."""

    lower: float = -INF
    upper: float = INF

    @property
    def link(self) -> str:
        """ "logit" with two finite bounds, "log" with one and "identity" with none."""
        if math.isfinite(self.lower) and math.isfinite(self.upper):
            return "logit"
        return "log" if math.isfinite(self.lower) or math.isfinite(self.upper) else "identity"

    def natural(self, free: Node) -> Node:
        """The graph of a value within the bounds, from that of one on the unbounded scale."""
        if self.link == "logit":
            return self.lower + (self.upper - self.lower) * expit(free)
        if self.link == "log":
            return self.lower + exp(free) if math.isfinite(self.lower) else self.upper - exp(free)
        return free

    def free(self, natural: Node) -> Node:
        """The inverse of `natural`."""
        if self.link == "identity":
            return natural
        above = log(natural - self.lower) if math.isfinite(self.lower) else ZERO
        below = log(self.upper - natural) if math.isfinite(self.upper) else ZERO
        return above - below if self.link == "logit" else above + below

    def log_jacobian(self, free: Node) -> Node:
        """The log of the slope of `natural`, which carries a density to the unbounded scale."""
        if self.link == "logit":
            return math.log(self.upper - self.lower) - softplus(free) - softplus(-free)
        return free if self.link == "log" else ZERO

    def to_natural(self, free: Any) -> np.ndarray:
        """`natural`, for a number or an array."""
        return np.asarray(compute([self.natural(_X)], {_X: free})[0])

    def to_free(self, natural: Any) -> np.ndarray:
        """`free`, for a number or an array. A value on a bound becomes infinite."""
        return np.asarray(compute([self.free(_X)], {_X: natural})[0])


@dataclass(frozen=True)
class Distribution:
    """A prior truncated to bounds, as a distribution on their unbounded scale."""

    prior: Prior
    bounds: Bounds

    def log_density(self, free: Node) -> Node:
        """The log density on the unbounded scale. Subtract `log_mass` to normalise it."""
        return self.prior.log_density(self.bounds.natural(free)) + self.bounds.log_jacobian(free)

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Points on the unbounded scale, the distribution function at each, and `log_mass`."""
        # The grid starts wide and is refined where the mass turns out to be.
        grid = np.sinh(np.linspace(-30, 30, 1201))
        for _ in range(4):
            points = grid
            log_densities = compute([self.log_density(_X)], {_X: points})[0]
            log_densities = np.where(np.isfinite(log_densities), log_densities, -INF)
            weights = np.exp(log_densities - log_densities.max())
            mass = np.append(0, np.cumsum(np.diff(points) * (weights[1:] + weights[:-1]) / 2))
            levels = (1 + np.tanh(np.linspace(-9, 9, 1201))) / 2
            grid = np.union1d(points, np.interp(levels, mass / mass[-1], points))
        return points, mass / mass[-1], log_densities.max() + math.log(mass[-1])

    @property
    def log_mass(self) -> float:
        """The log of the integral of exp(`log_density`)."""
        return self._table[2]

    def quantile(self, levels: Any) -> np.ndarray:
        """The quantiles at `levels` (0 to 1), on the unbounded scale."""
        return np.interp(levels, self._table[1], self._table[0])

    def natural_quantile(self, levels: Any) -> np.ndarray:
        """As `quantile`, on the natural scale."""
        return self.bounds.to_natural(self.quantile(levels))

    @cached_property
    def centre_and_width(self) -> tuple[float, float]:
        """The median and the SD of a normal distribution with the same central 68%."""
        low, middle, high = self.quantile([0.16, 0.5, 0.84])
        return middle, (high - low) / 2


@cache
def truncated(text: str, lower: float = -INF, upper: float = INF) -> Distribution:
    """The prior written as `text`, such as "Gamma(2, 0.5)", cut to these bounds."""
    prior = parse_prior(text)
    bounds = Bounds(max(lower, prior.support[0]), min(upper, prior.support[1]))
    if not bounds.lower < bounds.upper:
        raise ModelError(
            f"The prior {text!r} allows no value between {lower:g} and {upper:g}. "
            "Change the prior or the bounds."
        )
    return Distribution(prior, bounds)


@dataclass(frozen=True)
class FromOutcomes:
    """A fixed parameter whose value the study's outcomes decide, in their unit.

    Parameters
    ----------
    statistic
        "middle" is a neutral starting value: 0.5 for outcomes of 0 and 1, and for points what
        a random choice pays.
        "highest" is the largest usual outcome, and "range" is that less the smallest.
    """

    statistic: str = "middle"

    def __post_init__(self) -> None:
        if self.statistic not in ("middle", "highest", "range"):
            raise ModelError(
                f"FromOutcomes takes 'middle', 'highest' or 'range', not {self.statistic!r}."
            )


@dataclass(frozen=True)
class Parameter:
    """A free parameter.

    Parameters
    ----------
    lower, upper
        Bounds; `None` for none.
    prior
        For individual fits, on the natural scale, truncated to the bounds: "Gamma(2, 0.5)".
    group_mean, group_sd
        For hierarchical fits, on the logit scale (two bounds), the log scale (one) or the natural
        scale (none).
    effect
        For each effect on it, on that same scale: a difference between levels, or the change over
        one SD of a covariate.
    shared
        One value for all subjects in a hierarchical fit, with `group_mean` as its prior.
    shape
        Makes it a vector or a matrix. Each element is a parameter like this one, and tables name
        them as in `w_0` and `w_1_2`.
    """

    lower: float | None = None
    upper: float | None = None
    prior: str | None = None
    group_mean: str | None = None
    group_sd: str | None = None
    _: KW_ONLY
    effect: str | None = None
    shared: bool = False
    shape: int | Sequence[int] = ()

    def __post_init__(self) -> None:
        lengths = np.ravel(self.shape).tolist()
        if (
            not all(type(n) is int and n > 0 for n in lengths)
            or math.prod(lengths) > MAX_PARAMETERS
        ):
            raise ModelError(
                f"A parameter's shape is {self.shape!r}. Give whole numbers from 1, such as 8 or "
                f"(2, 4), for at most {MAX_PARAMETERS} elements."
            )
        object.__setattr__(self, "shape", tuple(lengths))
        for end in (self.lower, self.upper):
            if end is not None and not isinstance(end, Real):
                raise ModelError(
                    f"A parameter's bound must be a number or None, not {end!r}. "
                    'A prior goes by keyword: Parameter(0, prior="Gamma(2, 0.5)").'
                )
        if not self.bounds.lower < self.bounds.upper:
            raise ModelError(
                f"A parameter's lower bound ({self.lower}) must be below its upper bound "
                f"({self.upper}). To fix a parameter, give a plain number."
            )
        for text in (self.prior, self.group_mean, self.group_sd, self.effect):
            if text is not None and not isinstance(text, str):
                raise ModelError(f'Write a prior as text, like "Gamma(2, 0.5)", not {text!r}.')
        if self.prior is not None:
            truncated(self.prior, self.bounds.lower, self.bounds.upper)
        for text in filter(None, (self.group_mean, self.effect)):
            truncated(text)
        if self.group_sd is not None:
            truncated(self.group_sd, 0)

    @property
    def bounds(self) -> Bounds:
        """Its bounds, which are infinite where it has none."""
        return Bounds(
            -INF if self.lower is None else float(self.lower),
            INF if self.upper is None else float(self.upper),
        )

    def elements(self) -> np.ndarray:
        """An array of its shape, with a separate `Parameter` of one number in each place."""
        if not self.shape:
            return np.array(self, dtype=object)
        return np.frompyfunc(lambda _: replace(self, shape=()), 1, 1)(np.empty(self.shape))

    def with_defaults(self, size: float = 1, centre: float = 0) -> "Parameter":
        """A copy with a default for each prior that is not given.

        `size` is its scale, in its own unit: the distance from its bound, or with no bound from
        `centre`, at which it has had half of its effect on the predictions.
        """
        bounds = self.bounds
        spread, effect = "HalfStudentT(4, 1)", "StudentT(4, mu=0, sigma=1.5)"
        if bounds.link == "logit":
            prior = f"Uniform({bounds.lower!r}, {bounds.upper!r})"
            mean, spread = "Normal(0, 1.5)", "HalfNormal(1)"
        elif bounds.link == "identity":
            prior = mean = f"StudentT(4, mu={centre:.12g}, sigma={2.5 * size:.3g})"
            if self.group_mean:
                size = truncated(self.group_mean).centre_and_width[1] / 2.5
            spread = f"HalfStudentT(4, {size:.3g})"
            effect = f"StudentT(4, mu=0, sigma={1.25 * size:.3g})"
        else:
            # Heavier tails on a log scale would leave the posterior without a mean.
            mean = f"Normal({math.log(size):.3f}, 1.5)"
            edge = bounds.lower if math.isfinite(bounds.lower) else bounds.upper
            prior = f"StudentT(3, mu={edge!r}, sigma={3 * size:.3g})"
            if bounds.lower == 0:
                prior = f"LogNormal({math.log(size):.3f}, 1.5)"
        return replace(
            self,
            prior=self.prior or DefaultPrior(prior),
            group_mean=self.group_mean or DefaultPrior(mean),
            group_sd=self.group_sd or DefaultPrior(spread),
            effect=self.effect or DefaultPrior(effect),
        )

    @property
    def individual(self) -> Distribution:
        """The prior of individual fits."""
        return truncated(str(self.with_defaults().prior), self.bounds.lower, self.bounds.upper)

    @property
    def mean_prior(self) -> Distribution:
        """The prior of the group's mean, which is on the parameter's unbounded scale."""
        return truncated(str(self.with_defaults().group_mean))

    @property
    def sd_prior(self) -> Distribution:
        """The prior of the SD between subjects, on the parameter's unbounded scale."""
        return truncated(str(self.with_defaults().group_sd), 0)

    @property
    def effect_prior(self) -> Distribution:
        """The prior of each effect, on the parameter's unbounded scale."""
        return truncated(str(self.with_defaults().effect))


def with_priors(lower: float | None = None, upper: float | None = None, **priors: str) -> Parameter:
    """A parameter for a built-in model, whose `priors` count as defaults: no user chose them."""
    marked: dict[str, Any] = {kind: DefaultPrior(text) for kind, text in priors.items()}
    return Parameter(lower, upper, **marked)


def element_name(name: str, position: tuple[int, ...]) -> str:
    """The name of an array's element, such as "q_0_1"; for a scalar, the name itself."""
    return "_".join([name, *map(str, position)])


def by_element(given: Mapping[str, Any], vectors: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """What is given for a whole vector parameter, under its elements' names instead.

    That is an array of its shape, or one thing for all. An element's own entry comes first.
    """
    spread: dict[str, Any] = {}
    for name in vectors.keys() & given.keys():
        value, shape = np.array(given[name], dtype=object), tuple(vectors[name])
        if value.shape not in ((), shape):
            raise ConfigError(
                f"{name!r} has shape {shape}, but is given shape {value.shape}. For values that "
                f"differ between subjects or trials, name each element: {name}_0, and so on."
            )
        spread |= {
            element_name(name, at): x for at, x in np.ndenumerate(np.broadcast_to(value, shape))
        }
    return dict(sorted(spread.items())) | {k: x for k, x in given.items() if k not in vectors}


def elements_of_vector(declared: Any) -> np.ndarray:
    """What each element of a declared parameter is: a `Parameter` of one number, or a number."""
    return declared.elements() if isinstance(declared, Parameter) else np.array(declared, object)


def with_elements(declared: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` to parameters, with those to a vector's elements gathered into an array.

    A `Parameter` that has a shape replaces the whole vector.
    """
    changed = dict(changes)
    for name, old in declared.items():
        shape, new = getattr(old, "shape", ()), changed.get(name)
        if not shape or (isinstance(new, Parameter) and new.shape):
            continue
        elements = elements_of_vector(old).copy()
        names = {element_name(name, position): position for position in np.ndindex(shape)}
        own = {key: changed.pop(key) for key in (name, *names) if key in changed}
        for element, value in by_element(own, {name: shape}).items():
            elements[names[element]] = value
        changed |= {name: elements} if own else {}
    return changed
