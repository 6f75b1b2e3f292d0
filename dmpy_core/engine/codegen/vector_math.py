"""LLVM instructions on vectors of lanes, with `exp`, `log` and their kin written out inline."""

import math
import struct
from collections.abc import Sequence

from numpy.polynomial import Chebyshev, Polynomial

from dmpy_core.engine.codegen.control import Code

WIDTH = 8  # lanes in a block
REAL, MASK, BITS = (f"<{WIDTH} x {kind}>" for kind in ("double", "i1", "i64"))
# ln 2 in two parts, the first with trailing zeros, so that a whole multiple of it is exact.
_LN2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)
_LN2_LOW = -4.2009150726810846e-11
# Adding this rounds to a whole number, which then stands in the low bits.
_ROUNDER = 1.5 * 2**52


def _economised_exp_series() -> list[float]:
    """(exp(x) - 1 - x) / x**2 for |x| < ln(2) / 2, in the fewest terms that keep 15 digits."""
    taylor = Polynomial([1 / math.factorial(n) for n in range(2, 18)])
    short = taylor.convert(kind=Chebyshev, domain=[-0.35, 0.35]).truncate(10)
    return short.convert(kind=Polynomial).coef.tolist()


_EXP_SERIES = _economised_exp_series()


def splat(kind: str, text: object) -> str:
    """A constant of an LLVM type, in every lane."""
    return f"splat ({kind} {text})"


def real(value: float) -> str:
    """A number in every lane, to the last bit."""
    return splat("double", "0x" + struct.pack(">d", value).hex())


class VectorMath(Code):
    """Each method takes registers or plain numbers, and gives the register of its result."""

    has_mask_registers = False  # as AVX-512 does

    def op(self, instruction: str, *args: str | float) -> str:
        """An LLVM instruction on numbers."""
        texts = [arg if isinstance(arg, str) else real(arg) for arg in args]
        return self.emit(f"{instruction} {REAL} {', '.join(texts)}")

    def bits(self, instruction: str, left: str, right: str | int) -> str:
        """An LLVM instruction on 64-bit words."""
        other = right if isinstance(right, str) else splat("i64", right)
        return self.emit(f"{instruction} {BITS} {left}, {other}")

    def to_bits(self, x: str) -> str:
        """The words that hold these numbers."""
        return self.emit(f"bitcast {REAL} {x} to {BITS}")

    def from_bits(self, x: str) -> str:
        """The numbers that these words hold."""
        return self.emit(f"bitcast {BITS} {x} to {REAL}")

    def call(self, name: str, *args: str | float) -> str:
        """An LLVM intrinsic, such as `fabs`."""
        full = f"{REAL} @llvm.{name}.v{WIDTH}f64"
        self.declarations[f"declare {full}({', '.join([REAL] * len(args))})"] = None
        texts = [f"{REAL} {arg if isinstance(arg, str) else real(arg)}" for arg in args]
        return self.emit(f"call {full}({', '.join(texts)})")

    def select(self, mask: str, yes: str | float, no: str | float) -> str:
        """`yes` in the lanes of the mask, and `no` in the others."""
        yes, no = (arg if isinstance(arg, str) else real(arg) for arg in (yes, no))
        return self.emit(f"select {MASK} {mask}, {REAL} {yes}, {REAL} {no}")

    def broadcast(self, scalar: str) -> str:
        """One number, in every lane."""
        first = self.emit(f"insertelement {REAL} poison, double {scalar}, i64 0")
        zeros = f"<{WIDTH} x i32> zeroinitializer"
        return self.emit(f"shufflevector {REAL} {first}, {REAL} poison, {zeros}")

    def mask_at(self, pointer: str, byte: int) -> str:
        """The mask whose bits are this byte of memory that never changes."""
        if self.has_mask_registers:
            place = self.emit(f"getelementptr i8, ptr {pointer}, i64 {byte}")
            return self.emit(f"load {MASK}, ptr {place}, align 1")
        # Other processors select by each lane's sign bit, which one shift gives.
        place = self.emit(f"getelementptr i64, ptr {pointer}, i64 {byte // 8}")
        word = self.emit(f"load i64, ptr {place}")
        words = self.to_bits(self.broadcast(self.emit(f"bitcast i64 {word} to double")))
        shifts = ", ".join(f"i64 {63 - 8 * (byte % 8) - lane}" for lane in range(WIDTH))
        return self.bits("icmp slt", self.bits("shl", words, f"<{shifts}>"), 0)

    def shuffle(self, length: int, first: str, second: str, picks: Sequence[int]) -> str:
        """The numbers at these places in two vectors of one length, laid end to end."""
        kind, places = f"<{length} x double>", ", ".join(f"i32 {pick}" for pick in picks)
        return self.emit(
            f"shufflevector {kind} {first}, {kind} {second}, <{len(picks)} x i32> <{places}>"
        )

    def logical_and(self, left: str, right: str) -> str:
        """Of two masks."""
        return self.emit(f"and {MASK} {left}, {right}")

    def logical_or(self, left: str, right: str) -> str:
        """Of two masks."""
        return self.emit(f"or {MASK} {left}, {right}")

    def logical_not(self, mask: str) -> str:
        """Of a mask."""
        return self.emit(f"xor {MASK} {mask}, {splat('i1', 'true')}")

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
        result = "poison"
        for lane in range(WIDTH):
            scalars = [
                f"double {self.emit(f'extractelement {REAL} {a}, i64 {lane}')}" for a in args
            ] + [f"{kind} 0" for kind in flag]
            value = self.emit(f"call double @{name}({', '.join(scalars)})")
            result = self.emit(f"insertelement {REAL} {result}, double {value}, i64 {lane}")
        return result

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
        """exp(x) as (1 + fraction) * scale. Below 2e-308 it is 0."""
        x = self.select(self.op("fcmp olt", x, -709.0), -709.0, x)
        x = x if is_negative else self.select(self.op("fcmp ogt", x, 710.0), 710.0, x)
        rounded = self.call("fmuladd", x, 1 / math.log(2), _ROUNDER + 1023)
        power = self.op("fsub", rounded, _ROUNDER + 1023)
        rest = self.call("fmuladd", power, -_LN2_LOW, self.call("fmuladd", power, -_LN2_HIGH, x))
        series = self.polynomial(rest, _EXP_SERIES)
        fraction = self.call("fmuladd", self.op("fmul", rest, rest), series, rest)
        return fraction, self.from_bits(self.bits("shl", self.to_bits(rounded), 52))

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
        is_tiny = self.op("fcmp olt", x, 2.0**-1022)
        raw = self.to_bits(self.select(is_tiny, self.op("fmul", x, 2.0**54), x))
        # Split x into a power of two and a factor between the square roots of 1/2 and 2.
        root_half = struct.unpack("q", struct.pack("d", math.sqrt(0.5)))[0]
        shifted = self.bits("add", raw, (1023 << 52) - root_half)
        biased = self.from_bits(self.bits("or", self.bits("lshr", shifted, 52), 1075 << 52))
        power = self.op("fsub", biased, self.select(is_tiny, 2.0**52 + 1077, 2.0**52 + 1023))
        factor = self.from_bits(self.bits("add", self.bits("and", shifted, 2**52 - 1), root_half))
        ratio = self.op("fdiv", self.op("fsub", factor, 1.0), self.op("fadd", factor, 1.0))
        series = self.polynomial(self.op("fmul", ratio, ratio), [2 / n for n in range(1, 21, 2)])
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
