"""Random numbers in compiled code, from a generator of its own in each lane."""

import math

import numpy as np

from dmpy_core.engine.codegen.arrays import Buffer, Vector, stored
from dmpy_core.engine.codegen.builder import from_register
from dmpy_core.engine.codegen.control import WRITING, Whole
from dmpy_core.graph.functions import log, sqrt
from dmpy_core.graph.nodes import Node

GENERATOR_WORDS = 4
_BITS_OF_ONE = 1023 << 52
# Within a quarter turn of 0, ten terms of the sine's series are exact to rounding.
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(10)]


def seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """The states of `count` generators, as (count, 4). The numbers only carry their bits."""
    return rng.integers(2**64, size=(count, GENERATOR_WORDS), dtype=np.uint64).view(float)


def uniform(generator: Buffer) -> Node:
    """A draw strictly between 0 and 1, by SFC64, as NumPy's generator of that name steps."""
    code = WRITING.get()
    a, b, c, counter = (code.to_bits(code.number(generator[i])) for i in range(GENERATOR_WORDS))
    word = code.bits("add", code.bits("add", a, b), counter)
    rotated = code.bits("or", code.bits("shl", c, 24), code.bits("lshr", c, 40))
    following = (
        code.bits("xor", b, code.bits("lshr", b, 11)),
        code.bits("add", c, code.bits("shl", c, 3)),
        code.bits("add", rotated, word),
        code.bits("add", counter, 1),
    )
    for i, bits in enumerate(following):
        generator[i] = from_register(code.from_bits(bits))
    from_1_to_2 = code.from_bits(code.bits("or", code.bits("lshr", word, 12), _BITS_OF_ONE))
    return from_register(from_1_to_2) - (1 - 2.0**-53)


def standard_normal(generator: Buffer, size: Whole) -> Buffer:
    """Independent draws, by Box and Muller's (1958) transform."""

    def draw(_: object) -> Node:
        code = WRITING.get()
        radius, angle = sqrt(-2 * log(uniform(generator))), math.pi * (uniform(generator) - 0.5)
        series = code.polynomial(code.number(angle * angle), _SINE_SERIES)
        return radius * angle * from_register(series)

    return stored(Vector(size, draw))
