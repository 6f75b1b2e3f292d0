"""Priors, written as a PyMC distribution's name and arguments: "Gamma(2, 0.5)"."""

import ast
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from dmpy_core.errors import ModelError, did_you_mean, listing
from dmpy_core.graph.functions import exp, log, log1p, minimum, softplus
from dmpy_core.graph.nodes import ZERO, Node, apply, leaf

INF = math.inf


class _Density(NamedTuple):
    """A log density up to a constant, with PyMC's argument names, and the ends of its support.

    An end is a number, or the name of the argument that gives it.
    """

    log_density: Callable[..., Node]
    lower: float | str = -INF
    upper: float | str = INF


def _normal(x: Node, mu: float = 0, sigma: float = 1) -> Node:
    return -0.5 * ((x - mu) * (1 / sigma)) * ((x - mu) * (1 / sigma))


def _student(x: Node, nu: float, *, mu: float = 0, sigma: float = 1) -> Node:
    return -(nu + 1) / 2 * log1p(-2 * _normal(x, mu, sigma) / nu)


def _truncated(
    x: Node, mu: float = 0, sigma: float = 1, *, lower: float = -INF, upper: float = INF
) -> Node:
    return _normal(x, mu, sigma)


FAMILIES = {
    "Normal": _Density(_normal),
    "StudentT": _Density(_student),
    "Cauchy": _Density(lambda x, alpha, beta: _student(x, 1, mu=alpha, sigma=beta)),
    "Laplace": _Density(lambda x, mu, b: -abs(x - mu) / b),
    "Logistic": _Density(lambda x, mu=0, s=1: -softplus((x - mu) / s) - softplus((mu - x) / s)),
    "Gumbel": _Density(lambda x, mu, beta: (mu - x) / beta - exp((mu - x) / beta)),
    "TruncatedNormal": _Density(_truncated, "lower", "upper"),
    "Uniform": _Density(lambda x, lower=0, upper=1: ZERO, "lower", "upper"),
    "Triangular": _Density(
        lambda x, lower=0, upper=1, c=0.5: log(
            minimum((x - lower) / (c - lower), (upper - x) / (upper - c))
        ),
        "lower",
        "upper",
    ),
    "VonMises": _Density(lambda x, mu=0, kappa=1: kappa * apply("cos", x - mu), -math.pi, math.pi),
    "HalfNormal": _Density(lambda x, sigma=1: _normal(x, 0, sigma), 0),
    "HalfStudentT": _Density(lambda x, nu, sigma=1: _student(x, nu, sigma=sigma), 0),
    "HalfCauchy": _Density(lambda x, beta: _student(x, 1, sigma=beta), 0),
    "LogNormal": _Density(lambda x, mu=0, sigma=1: _normal(log(x), mu, sigma) - log(x), 0),
    "Exponential": _Density(lambda x, lam=1: -lam * x, 0),
    "Gamma": _Density(lambda x, alpha, beta: (alpha - 1) * log(x) - beta * x, 0),
    "InverseGamma": _Density(lambda x, alpha, beta=1: -(alpha + 1) * log(x) - beta / x, 0),
    "ChiSquared": _Density(lambda x, nu: (nu / 2 - 1) * log(x) - x / 2, 0),
    "Weibull": _Density(
        lambda x, alpha, beta: (alpha - 1) * log(x) - exp(alpha * log(x / beta)), 0
    ),
    "Wald": _Density(lambda x, mu, lam=1: -1.5 * log(x) + lam * _normal(x, mu, mu) / x, 0),
    "Pareto": _Density(lambda x, alpha, m: -(alpha + 1) * log(x), "m"),
    "Beta": _Density(lambda x, alpha, beta: (alpha - 1) * log(x) + (beta - 1) * log1p(-x), 0, 1),
    "Kumaraswamy": _Density(
        lambda x, a, b: (a - 1) * log(x) + (b - 1) * log1p(-exp(a * log(x))), 0, 1
    ),
    "LogitNormal": _Density(
        lambda x, mu=0, sigma=1: _normal(log(x) - log1p(-x), mu, sigma) - log(x) - log1p(-x), 0, 1
    ),
}
_LOCATIONS = ("mu", "lower", "upper", "c")
_FROM_MOMENTS: dict[str, Callable[[float, float], tuple[float, float]]] = {
    "Gamma": lambda mu, variance: (mu**2 / variance, mu / variance),
    "InverseGamma": lambda mu, variance: (mu**2 / variance + 2, mu * (mu**2 / variance + 1)),
    "Beta": lambda mu, variance: (
        mu * (mu * (1 - mu) / variance - 1),
        (1 - mu) * (mu * (1 - mu) / variance - 1),
    ),
}


@dataclass(frozen=True)
class Prior:
    """A parsed distribution: its PyMC name, and every argument by its PyMC keyword."""

    text: str
    name: str
    arguments: tuple[tuple[str, float], ...]

    def log_density(self, x: Node) -> Node:
        """The log density up to a constant, for x inside the support."""
        return FAMILIES[self.name].log_density(x, **dict(self.arguments))

    @property
    def support(self) -> tuple[float, float]:
        """The lowest and the highest value that it allows."""
        arguments = dict(self.arguments)
        lower, upper = (
            arguments[end] if isinstance(end, str) else end for end in FAMILIES[self.name][1:]
        )
        return lower, upper


@cache
def parse_prior(text: str) -> Prior:
    """Read a distribution from text, which is never run as code."""
    try:
        call = ast.parse(text.strip().removeprefix("pm."), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise SyntaxError
        args = [float(ast.literal_eval(arg)) for arg in call.args]
        options = {str(item.arg): float(ast.literal_eval(item.value)) for item in call.keywords}
    except (AttributeError, SyntaxError, TypeError, ValueError):
        raise ModelError(
            f"The prior {text!r} is not a distribution's name with plain numbers. "
            'Write it as text, like "Gamma(2, 0.5)" or "Normal(mu=0, sigma=1)".'
        ) from None
    name = call.func.id
    if name not in FAMILIES:
        raise ModelError(
            f"The prior {text!r} names no known distribution.{did_you_mean(name, FAMILIES)} "
            f"Use one of: {listing(sorted(FAMILIES), most=50)}."
        )
    signature = inspect.signature(FAMILIES[name].log_density)
    try:
        bound = signature.bind(leaf("parameter", "x"), *args, **_usual_form(name, options))
    except (TypeError, ArithmeticError) as error:
        usage = str(signature.replace(return_annotation=signature.empty)).partition(", ")[2]
        usage = usage.replace(": float", "")
        raise ModelError(f"The prior {text!r} is wrong: {error}. Write {name}({usage}.") from None
    bound.apply_defaults()
    prior = Prior(text, name, tuple((k, float(v)) for k, v in list(bound.arguments.items())[1:]))
    for key, value in prior.arguments:
        if key not in _LOCATIONS and (name, key) != ("Cauchy", "alpha") and not 0 < value < INF:
            raise ModelError(f"The prior {text!r} has {key} = {value:g}. It must be above 0.")
    if not prior.support[0] < prior.support[1]:
        raise ModelError(f"The prior {text!r} has its lower end at or above its upper end.")
    return prior


def _usual_form(name: str, options: dict[str, float]) -> dict[str, float]:
    """PyMC's alternative arguments, as the usual ones."""
    if name in _FROM_MOMENTS and options.keys() == {"mu", "sigma"}:
        alpha, beta = _FROM_MOMENTS[name](options["mu"], options["sigma"] ** 2)
        return {"alpha": alpha, "beta": beta}
    if name == "Exponential" and options.keys() == {"scale"}:
        return {"lam": 1 / options["scale"]}
    if options.get("tau", 0) > 0 and "sigma" not in options:
        others = {key: value for key, value in options.items() if key != "tau"}
        return others | {"sigma": options["tau"] ** -0.5}
    return options
