"""Observation functions, and pieces to build your own from."""

from collections.abc import Sequence
from typing import Any

from dmpy_core.language import array_functions
from dmpy_core.language.values import wrap


def softmax_over(values: Any, among: Sequence[Any] | None = None) -> Any:
    """One probability per option: a softmax over those in `among`, and 0 for the rest."""
    values = wrap(values)
    if among is None:
        return array_functions.softmax(values)
    shares = array_functions.softmax([values[option] for option in among])
    probabilities = wrap([0.0] * len(values))
    for option, share in zip(among, shares, strict=True):
        probabilities[option] = share
    return probabilities
