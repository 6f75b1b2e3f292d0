"""Observation functions, DMpy's among them, and pieces to build your own from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from dmpy_core.language.tracer import array_functions
from dmpy_core.language.tracer.values import wrap


def softmax_over(values: Any, among: Sequence[Any] | None = None) -> Any:
    """One probability per option, in proportion to exp(values).

    Parameters
    ----------
    values
        A value for each option, already multiplied by any inverse temperature.
    among
        The numbers of the options on offer. The others get probability 0. By default, all.
    """
    values = wrap(values)
    if among is None:
        return array_functions.softmax(values)
    shares = array_functions.softmax([values[option] for option in among])
    probabilities = wrap([0.0] * len(values))
    for option, share in zip(among, shares, strict=True):
        probabilities[option] = share
    return probabilities


def with_lapses(probabilities: Any, lapse: float) -> Any:
    """Mix in a share of random choices, for P(choice = 1) or one probability per option."""
    options = len(probabilities) if np.ndim(probabilities) else 2
    return (1 - lapse) * probabilities + lapse / options


def softmax(v: float, b: float) -> tuple[float]:
    """P(choice = 1) where option 1 is worth `v` and option 0 `1 - v`, at inverse temperature b."""
    prob = expit(b * (2 * v - 1))
    return (prob,)


def softmax_c(v: float, c: float, b: float, m: float) -> tuple[float, list[float]]:
    """A softmax that confidence `c` sharpens, with weight `m` (Vinckier et al. 2016)."""
    b_m = b / (1 - m * c)
    return softmax(v, b_m)[0], [b_m]


def softmax_ml(v: float, c: float, b: float, m: float) -> tuple[float, list[float]]:
    """`softmax_c`, with the inverse temperature named `bb`."""
    probability, (bb,) = softmax_c(v, c, b, m)
    return probability, [bb]


def softmax_ml2(v: float, c: float, b: float, m: float) -> tuple[float, list[float]]:
    """`softmax_ml` of tanh(c), for a confidence that has no upper bound."""
    probability, (bb,) = softmax_c(v, np.tanh(c), b, m)
    return probability, [bb]
