"""Stand-ins for the distributions of `scipy.stats`. Only the normal takes traced values."""

from functools import partial
from types import MethodType
from typing import Any

from dmpy_core.graph.functions import HALF_LOG_TAU
from dmpy_core.language.tracer.branching import UntraceableError
from dmpy_core.language.tracer.joining import Constant
from dmpy_core.language.tracer.stand_ins import when_traced
from dmpy_core.language.tracer.values import elementwise, refuse_function, wrap


def _log_density(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return -0.5 * ((wrap(x) - loc) / scale) ** 2 - elementwise("log", scale) - HALF_LOG_TAU


_NORMAL: dict[str, Any] = {
    "cdf": lambda x, loc=0, scale=1: elementwise("ndtr", (wrap(x) - loc) / scale),
    "sf": lambda x, loc=0, scale=1: elementwise("ndtr", (loc - wrap(x)) / scale),
    "logcdf": lambda x, loc=0, scale=1: elementwise("log_ndtr", (wrap(x) - loc) / scale),
    "logsf": lambda x, loc=0, scale=1: elementwise("log_ndtr", (loc - wrap(x)) / scale),
    "ppf": lambda q, loc=0, scale=1: loc + scale * elementwise("ndtri", q),
    "isf": lambda q, loc=0, scale=1: loc - scale * elementwise("ndtri", q),
    "pdf": lambda x, loc=0, scale=1: _log_density(x, loc, scale).exp(),
    "logpdf": _log_density,
}


class _ScipyDistribution(Constant):
    """A family, with the arguments that it was frozen with, if any."""

    def __init__(self, family: Any, /, *args: Any, **options: Any) -> None:
        self._family, self._args, self._options = family, args, options

    def __call__(self, *args: Any, **options: Any) -> "_ScipyDistribution":
        return _ScipyDistribution(self._family, *args, **options)

    def __getattr__(self, method: str) -> Any:
        family = type(self._family).__name__.removesuffix("_gen")
        if method == "rvs":
            return refuse_randomness
        refuse = partial(refuse_function, f"scipy.stats.{family}.{method}")
        function = when_traced(getattr(self._family, method), refuse)
        if family == "norm":
            function = _NORMAL.get(method, function)
        return lambda *args, **options: function(*args, *self._args, **options, **self._options)


def refuse_randomness(*args: Any, **options: Any) -> None:
    """Stands in for every function that draws random numbers, and raises."""
    raise UntraceableError("a model cannot draw random numbers. Return a probability instead")


def distribution_stand_in(thing: Any) -> Any:
    """For a distribution, a frozen one or a method of either; None for anything else."""
    if isinstance(thing, MethodType):
        owner = distribution_stand_in(thing.__self__)
        return None if owner is None else getattr(owner, thing.__name__)
    kind = type(thing)
    if not kind.__module__.startswith("scipy.stats"):
        return None
    if kind.__name__.endswith("_frozen") and hasattr(thing, "dist"):
        return _ScipyDistribution(thing.dist, *thing.args, **thing.kwds)
    return _ScipyDistribution(thing) if kind.__name__.endswith("_gen") else None
