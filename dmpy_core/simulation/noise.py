"""Random numbers as part of the graph, so that each lane has a stream of its own.

The generator is MRG32k3a (L'Ecuyer 1999, Operations Research 47, 159-164). It is exact in float64,
so compiled code and NumPy give the same numbers, and replicates need no stored noise.
"""

import hashlib
import math
from collections.abc import Iterable
from numbers import Integral

import numpy as np

from dmpy_core.errors import ConfigError
from dmpy_core.graph.nodes import Node, apply, leaf, where
from dmpy_core.language.traced_model import Carry

WORDS = 6
_FIRST_MODULUS, _SECOND_MODULUS = 4294967087, 4294944443


def seed_words(seed: int, purpose: str, subjects: Iterable[object], replicates: int) -> np.ndarray:
    """A generator's starting state for each subject and replicate, as (words, subjects,
    replicates).

    Each depends only on the seed, the purpose, the subject's label and the replicate's number.
    """
    if not isinstance(seed, Integral):
        raise ConfigError(f"seed is {seed!r}. Give a whole number.")
    prefix, size = f"{seed}/{purpose}/", 4 * WORDS * replicates
    digests = [hashlib.shake_128(f"{prefix}{each}".encode()).digest(size) for each in subjects]
    words = np.frombuffer(b"".join(digests), "<u4").reshape(-1, replicates, WORDS)
    return np.moveaxis(words % (_SECOND_MODULUS - 1) + 1, 2, 0)


def generators(words: np.ndarray) -> list[np.random.Generator]:
    """A NumPy generator for each subject and replicate of `seed_words`."""
    return [np.random.default_rng(each) for each in words.reshape(WORDS, -1).T]


def _remainder(value: Node, modulus: int) -> Node:
    return value - apply("floor", value / modulus) * modulus


class Noise:
    """Hands out one trial's random numbers, as graphs. Each call gives a new one."""

    def __init__(self) -> None:
        self._leaves = [leaf("carry", ("noise", word)) for word in range(WORDS)]
        self._state = self._leaves

    def uniform(self) -> Node:
        """A uniform number, strictly between 0 and 1."""
        a, b, c, d, e, f = self._state
        first = _remainder(1403580 * b - 810728 * a, _FIRST_MODULUS)
        second = _remainder(527612 * f - 1370589 * d, _SECOND_MODULUS)
        self._state = [b, c, first, e, f, second]
        gap = first - second
        return where(gap > 0, gap, gap + _FIRST_MODULUS) * (1 / (_FIRST_MODULUS + 1))

    def normal(self) -> Node:
        """A standard normal number, by the Box-Muller transform."""
        radius = apply("sqrt", -2 * apply("log", self.uniform()))
        return radius * apply("cos", math.tau * self.uniform())

    def carries(self, starts: Iterable[Node]) -> list[Carry]:
        """The carries that take the stream on to the next trial. Call it after the last draw."""
        return list(map(Carry, self._leaves, starts, self._state))
