"""LLVM instructions on vectors of lanes, with `exp`, `log` and their kin written out inline."""

import math
import struct
from collections.abc import Sequence

from numpy.polynomial import Chebyshev, Polynomial

from dmpy_core.engine.program import WIDTH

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
    return f"splat ({kind} {text})"


def real(value: float) -> str:
    return splat("double", "0x" + struct.pack(">d", value).hex())


class Vectors:
    """Emits instructions on vectors, reusing any that an enclosing scope already holds."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.known: dict[object, str] = {}
        self._count = 0
        self._negative: set[str] = set()

    def fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def emit(self, instruction: str) -> str:
        if instruction not in self.known:
            self.known[instruction] = self.fresh()
            self.lines.append(f"{self.known[instruction]} = {instruction}")
        return self.known[instruction]

    def op(self, instruction: str, *args: str | float) -> str:
        texts = [arg if isinstance(arg, str) else real(arg) for arg in args]
        return self.emit(f"{instruction} {REAL} {', '.join(texts)}")

    def bits(self, instruction: str, left: str, right: str | int) -> str:
        other = right if isinstance(right, str) else splat("i64", right)
        return self.emit(f"{instruction} {BITS} {left}, {other}")

    def to_bits(self, x: str) -> str:
        return self.emit(f"bitcast {REAL} {x} to {BITS}")

    def from_bits(self, x: str) -> str:
        return self.emit(f"bitcast {BITS} {x} to {REAL}")

    def call(self, name: str, *args: str | float) -> str:
        full = f"{REAL} @llvm.{name}.v{WIDTH}f64"
        self.declarations[f"declare {full}({', '.join([REAL] * len(args))})"] = None
        texts = [f"{REAL} {arg if isinstance(arg, str) else real(arg)}" for arg in args]
        return self.emit(f"call {full}({', '.join(texts)})")

    def select(self, mask: str, yes: str | float, no: str | float) -> str:
        yes, no = (arg if isinstance(arg, str) else real(arg) for arg in (yes, no))
        return self.emit(f"select {MASK} {mask}, {REAL} {yes}, {REAL} {no}")

    def broadcast(self, scalar: str) -> str:
        first = self.emit(f"insertelement {REAL} poison, double {scalar}, i64 0")
        zeros = f"<{WIDTH} x i32> zeroinitializer"
        return self.emit(f"shufflevector {REAL} {first}, {REAL} poison, {zeros}")

    def lane_by_lane(self, name: str, *args: str) -> str:
        self.declarations[f"declare double @{name}({', '.join(['double'] * len(args))})"] = None
        result = "poison"
        for lane in range(WIDTH):
            scalars = [
                f"double {self.emit(f'extractelement {REAL} {a}, i64 {lane}')}" for a in args
            ]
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

    def exp(self, x: str) -> str:
        fraction, scale = self._exp_parts(x, x in self._negative)
        return self.op("fmul", self.op("fadd", fraction, 1.0), scale)

    def expm1(self, x: str) -> str:
        fraction, scale = self._exp_parts(x)
        near_zero = self.op("fcmp oeq", scale, 1.0)
        return self.select(near_zero, fraction, self.op("fsub", self.exp(x), 1.0))

    def log(self, x: str) -> str:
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
        total = self.op("fadd", x, 1.0)
        lost = self.op("fsub", x, self.op("fsub", total, 1.0))
        is_small = self.op("fcmp olt", self.call("fabs", x), 0.5)
        return self.op("fadd", self.log(total), self.select(is_small, lost, 0.0))

    def _decay(self, x: str) -> str:
        negative = self.op("fneg", self.call("fabs", x))
        self._negative.add(negative)
        return self.exp(negative)

    def expit(self, x: str) -> str:
        top = self.select(self.op("fcmp oge", x, 0.0), 1.0, self._decay(x))
        return self.op("fdiv", top, self.op("fadd", self._decay(x), 1.0))

    def softplus(self, x: str) -> str:
        return self.op(
            "fadd", self.select(self.op("fcmp ogt", x, 0.0), x, 0.0), self.log1p(self._decay(x))
        )

    def tanh(self, x: str) -> str:
        below = self.expm1(self.op("fmul", self.call("fabs", x), -2.0))
        return self.call("copysign", self.op("fdiv", below, self.op("fadd", below, 2.0)), x)

    def power(self, base: str, exponent: str) -> str:
        size = self.exp(self.op("fmul", exponent, self.log(self.call("fabs", base))))
        size = self.select(self.op("fcmp oeq", self.call("fabs", base), 1.0), 1.0, size)
        half = self.op("fmul", exponent, 0.5)
        is_whole = self.op("fcmp oeq", exponent, self.call("floor", exponent))
        is_even = self.op("fcmp oeq", half, self.call("floor", half))
        root = self.select(self.op("fcmp oeq", base, -math.inf), size, math.nan)
        signed = self.select(is_whole, self.select(is_even, size, self.op("fneg", size)), root)
        result = self.select(self.op("fcmp olt", base, 0.0), signed, size)
        return self.select(self.op("fcmp oeq", exponent, 0.0), 1.0, result)
