"""LLVM instructions on vectors of lanes, with `exp`, `log` and their kin written out inline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from dmpy_core.engine.codegen.control import Code

WIDTH = 8  # lanes in a block
# ln 2 in two parts, the first with trailing zeros, so that a whole multiple of it is exact.
_LN2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)
_LN2_LOW = -4.2009150726810846e-11


@dataclass(frozen=True)
class Precision:
    """A type of floating-point number, and the terms that its series need."""

    name: str  # LLVM's
    dtype: type[np.floating]
    size: int  # in bits
    fraction: int  # how many of those follow the point
    bias: int  # of the exponent
    exp_terms: int
    log_terms: int

    @cached_property
    def exp_series(self) -> list[float]:
        """(exp(x) - 1 - x) / x**2 for |x| < ln(2) / 2, with the error spread evenly."""
        taylor = Polynomial([1 / math.factorial(n) for n in range(2, 18)])
        short = taylor.convert(kind=Chebyshev, domain=[-0.35, 0.35]).truncate(self.exp_terms)
        return short.convert(kind=Polynomial).coef.tolist()


DOUBLE = Precision("double", np.float64, 64, 52, 1023, exp_terms=10, log_terms=10)
SINGLE = Precision("float", np.float32, 32, 23, 127, exp_terms=4, log_terms=4)


class VectorMath(Code):
    """Each method takes registers or plain numbers, and gives the register of its result."""

    def __init__(self, width: int = WIDTH, precision: Precision = DOUBLE) -> None:
        super().__init__()
        self.width, self.precision = width, precision
        # The LLVM types of one number, of one word of its size, and of vectors.
        self.scalar, self.word = precision.name, f"i{precision.size}"
        self.reals, self.words = f"<{width} x {self.scalar}>", f"<{width} x {self.word}>"
        self.mask, self.suffix = f"<{width} x i1>", f"v{width}f{precision.size}"

    def real(self, value: float) -> str:
        """A number in every lane, to the last bit."""
        with np.errstate(over="ignore"):
            bits = np.float64(self.precision.dtype(value)).view(np.uint64)
        return f"splat ({self.scalar} 0x{bits:016x})"

    def converted(self, value: str, old: str, new: str, count: int = 0) -> str:
        """A number, or a vector of `count`, from "double" to "float" or back."""
        if old == new:
            return value
        kinds = [f"<{count} x {each}>" if count else each for each in (old, new)]
        return self.emit(
            f"{'fptrunc' if old == 'double' else 'fpext'} {kinds[0]} {value} to {kinds[1]}"
        )

    def op(self, instruction: str, *args: str | float) -> str:
        """An LLVM instruction on numbers."""
        texts = [arg if isinstance(arg, str) else self.real(arg) for arg in args]
        return self.emit(f"{instruction} {self.reals} {', '.join(texts)}")

    def bits(self, instruction: str, left: str, right: str | int) -> str:
        """An LLVM instruction on the words that hold numbers."""
        other = right if isinstance(right, str) else f"splat ({self.word} {right})"
        return self.emit(f"{instruction} {self.words} {left}, {other}")

    def to_bits(self, x: str) -> str:
        """The words that hold these numbers."""
        return self.emit(f"bitcast {self.reals} {x} to {self.words}")

    def from_bits(self, x: str) -> str:
        """The numbers that these words hold."""
        return self.emit(f"bitcast {self.words} {x} to {self.reals}")

    def call(self, name: str, *args: str | float) -> str:
        """An LLVM intrinsic, such as `fabs`."""
        full = f"{self.reals} @llvm.{name}.{self.suffix}"
        self.declarations[f"declare {full}({', '.join([self.reals] * len(args))})"] = None
        texts = [f"{self.reals} {arg if isinstance(arg, str) else self.real(arg)}" for arg in args]
        return self.emit(f"call {full}({', '.join(texts)})")

    def select(self, mask: str, yes: str | float, no: str | float) -> str:
        """`yes` in the lanes of the mask, and `no` in the others."""
        yes, no = (arg if isinstance(arg, str) else self.real(arg) for arg in (yes, no))
        return self.emit(f"select {self.mask} {mask}, {self.reals} {yes}, {self.reals} {no}")

    def broadcast(self, scalar: str) -> str:
        """One number, in every lane."""
        first = self.emit(f"insertelement {self.reals} poison, {self.scalar} {scalar}, i64 0")
        zeros = f"<{self.width} x i32> zeroinitializer"
        return self.emit(f"shufflevector {self.reals} {first}, {self.reals} poison, {zeros}")

    def bits_as_mask(self, word: str, bits: Sequence[int]) -> str:
        """The mask whose lanes are these bits of a word."""
        # Without mask registers, a processor selects by each lane's sign, which one shift gives.
        words = self.to_bits(
            self.broadcast(self.emit(f"bitcast {self.word} {word} to {self.scalar}"))
        )
        shifts = ", ".join(f"{self.word} {self.precision.size - 1 - bit}" for bit in bits)
        return self.bits("icmp slt", self.bits("shl", words, f"<{shifts}>"), 0)

    def shuffle(self, length: int, first: str, second: str, picks: Sequence[int]) -> str:
        """The numbers at these places in two vectors of one length, laid end to end."""
        kind, places = f"<{length} x {self.scalar}>", ", ".join(f"i32 {pick}" for pick in picks)
        return self.emit(
            f"shufflevector {kind} {first}, {kind} {second}, <{len(picks)} x i32> <{places}>"
        )

    def logical_and(self, left: str, right: str) -> str:
        """Of two masks."""
        return self.emit(f"and {self.mask} {left}, {right}")

    def logical_or(self, left: str, right: str) -> str:
        """Of two masks."""
        return self.emit(f"or {self.mask} {left}, {right}")

    def logical_not(self, mask: str) -> str:
        """Of a mask."""
        return self.emit(f"xor {self.mask} {mask}, splat (i1 true)")

    def position(self, index: str, length: str) -> str:
        """See `graph/operations.py`."""
        is_inside = self.logical_and(
            self.op("fcmp oge", index, 0.0), self.op("fcmp olt", index, length)
        )
        is_whole = self.op("fcmp oeq", index, self.call("floor", index))
        return self.select(self.logical_and(is_inside, is_whole), index, 0.0)

    def detach(self, x: str) -> str:
        """The value itself; only its derivative differs."""
        return x

    def lane_by_lane(self, name: str, *args: str, is_cython: bool = False) -> str:
        """A C function of numbers. One from Cython takes a last flag, which changes nothing."""
        flag = ["i32"] if is_cython else []
        kinds = ", ".join(["double"] * len(args) + flag)
        self.declarations[f"declare double @{name}({kinds})"] = None
        result, wide = "poison", f"<{self.width} x double>"
        args = tuple(self.converted(each, self.scalar, "double", self.width) for each in args)
        for lane in range(self.width):
            scalars = [
                f"double {self.emit(f'extractelement {wide} {a}, i64 {lane}')}" for a in args
            ] + [f"{kind} 0" for kind in flag]
            value = self.emit(f"call double @{name}({', '.join(scalars)})")
            result = self.emit(f"insertelement {wide} {result}, double {value}, i64 {lane}")
        return self.converted(result, "double", self.scalar, self.width)

    def polynomial(self, x: str, coefficients: Sequence[float]) -> str:
        """Estrin's scheme, lowest power first: a short chain of dependent instructions."""
        terms: list[str | float] = list(coefficients)
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            rest = terms[len(terms) // 2 * 2 :]
            terms = [self.call("fmuladd", high, x, low) for low, high in pairs] + rest
            x = self.op("fmul", x, x) if len(terms) > 1 else x
        return str(terms[0])

    def _exp_parts(self, x: str, is_negative: bool = False) -> tuple[str, str]:
        """exp(x) as (1 + fraction) * scale. Below the smallest normal number it is 0."""
        places, bias = self.precision.fraction, self.precision.bias
        lowest, highest = round(-bias * math.log(2)), round((bias + 1) * math.log(2))
        x = self.select(self.op("fcmp olt", x, lowest), lowest, x)
        x = x if is_negative else self.select(self.op("fcmp ogt", x, highest), highest, x)
        # Adding this rounds to a whole number, which then stands in the low bits.
        rounder = 1.5 * 2**places + bias
        rounded = self.call("fmuladd", x, 1 / math.log(2), rounder)
        power = self.op("fsub", rounded, rounder)
        rest = self.call("fmuladd", power, -_LN2_HIGH, x)
        rest = self.call("fmuladd", power, -_LN2_LOW, rest) if self.precision is DOUBLE else rest
        series = self.polynomial(rest, self.precision.exp_series)
        fraction = self.call("fmuladd", self.op("fmul", rest, rest), series, rest)
        return fraction, self.from_bits(self.bits("shl", self.to_bits(rounded), places))

    def exp(self, x: str, is_negative: bool = False) -> str:
        """One test fewer is needed if x `is_negative` for sure."""
        fraction, scale = self._exp_parts(x, is_negative)
        return self.op("fmul", self.op("fadd", fraction, 1.0), scale)

    def expm1(self, x: str) -> str:
        """exp(x) - 1, exact near 0."""
        fraction, scale = self._exp_parts(x)
        near_zero = self.op("fcmp oeq", scale, 1.0)
        return self.select(near_zero, fraction, self.op("fsub", self.exp(x), 1.0))

    def log(self, x: str) -> str:
        """By the series of 2 artanh((f - 1) / (f + 1)), for x = f times a power of two."""
        places, bias, dtype = self.precision.fraction, self.precision.bias, self.precision.dtype
        is_tiny, lift = self.op("fcmp olt", x, 2.0 ** (1 - bias)), places + 2
        raw = self.to_bits(self.select(is_tiny, self.op("fmul", x, 2.0**lift), x))
        # Split x into a power of two and a factor between the square roots of 1/2 and 2.
        root_half = int(dtype(math.sqrt(0.5)).view(f"i{self.precision.size // 8}"))
        shifted, base = self.bits("add", raw, (bias << places) - root_half), 2.0**places + bias
        biased = self.bits("or", self.bits("lshr", shifted, places), (bias + places) << places)
        power = self.op("fsub", self.from_bits(biased), self.select(is_tiny, base + lift, base))
        fraction = self.bits("and", shifted, 2**places - 1)
        factor = self.from_bits(self.bits("add", fraction, root_half))
        ratio = self.op("fdiv", self.op("fsub", factor, 1.0), self.op("fadd", factor, 1.0))
        terms = [2 / (2 * n + 1) for n in range(self.precision.log_terms)]
        series = self.polynomial(self.op("fmul", ratio, ratio), terms)
        result = self.call("fmuladd", power, math.log(2), self.op("fmul", ratio, series))
        result = self.select(self.op("fcmp oeq", x, math.inf), x, result)
        edge = self.select(self.op("fcmp oeq", x, 0.0), -math.inf, math.nan)
        return self.select(self.op("fcmp ogt", x, 0.0), result, edge)

    def log1p(self, x: str) -> str:
        """log(1 + x), with what the sum rounds away put back."""
        total = self.op("fadd", x, 1.0)
        lost = self.op("fsub", x, self.op("fsub", total, 1.0))
        is_small = self.op("fcmp olt", self.call("fabs", x), 0.5)
        return self.op("fadd", self.log(total), self.select(is_small, lost, 0.0))

    def _decay(self, x: str) -> str:
        return self.exp(self.op("fneg", self.call("fabs", x)), is_negative=True)

    def expit(self, x: str) -> str:
        """1 / (1 + exp(-x)), which never overflows."""
        top = self.select(self.op("fcmp oge", x, 0.0), 1.0, self._decay(x))
        return self.op("fdiv", top, self.op("fadd", self._decay(x), 1.0))

    def softplus(self, x: str) -> str:
        """log(1 + exp(x)), which never overflows."""
        return self.op(
            "fadd", self.select(self.op("fcmp ogt", x, 0.0), x, 0.0), self.log1p(self._decay(x))
        )

    def tanh(self, x: str) -> str:
        """From `expm1`, so exact near 0."""
        below = self.expm1(self.op("fmul", self.call("fabs", x), -2.0))
        return self.call("copysign", self.op("fdiv", below, self.op("fadd", below, 2.0)), x)

    def power(self, base: str, exponent: str) -> str:
        """With NumPy's results for a base of 0, 1 or below 0."""
        size = self.exp(self.op("fmul", exponent, self.log(self.call("fabs", base))))
        size = self.select(self.op("fcmp oeq", self.call("fabs", base), 1.0), 1.0, size)
        half = self.op("fmul", exponent, 0.5)
        is_whole = self.op("fcmp oeq", exponent, self.call("floor", exponent))
        is_even = self.op("fcmp oeq", half, self.call("floor", half))
        root = self.select(self.op("fcmp oeq", base, -math.inf), size, math.nan)
        signed = self.select(is_whole, self.select(is_even, size, self.op("fneg", size)), root)
        result = self.select(self.op("fcmp olt", base, 0.0), signed, size)
        return self.select(self.op("fcmp oeq", exponent, 0.0), 1.0, result)
