"""Writes a program as LLVM vector code.

A model's arithmetic is neither reordered nor fused, so its sums and products are Python's to the
last bit. A lane's result is the same in any position.
"""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from numpy.polynomial import Chebyshev, Polynomial

from dmpy_core.engine.program import HEADER, WIDTH, Program, row_size
from dmpy_core.language.graph import Node, ordered

REAL, MASK, BITS = (f"<{WIDTH} x {kind}>" for kind in ("double", "i1", "i64"))
_SHARED, _LANE, _TRIAL = range(3)
_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_PREDICATES = {"less": "olt", "less_equal": "ole", "equal": "oeq", "not_equal": "une"}
_INTRINSICS = {
    "absolute": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc",
    "rint": "rint",
}  # fmt: skip
_LIBM = {
    "sin": "sin", "cos": "cos", "tan": "tan", "arcsin": "asin", "arccos": "acos", "arctan": "atan",
    "arctan2": "atan2", "erf": "erf", "erfc": "erfc",
}  # fmt: skip
NOT_LOWERED = frozenset({"erfcx", "erfinv", "i0", "i1"})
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


def _splat(kind: str, text: object) -> str:
    return f"splat ({kind} {text})"


def _real(value: float) -> str:
    return _splat("double", "0x" + struct.pack(">d", value).hex())


class _Vectors:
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
        texts = [arg if isinstance(arg, str) else _real(arg) for arg in args]
        return self.emit(f"{instruction} {REAL} {', '.join(texts)}")

    def bits(self, instruction: str, left: str, right: str | int) -> str:
        other = right if isinstance(right, str) else _splat("i64", right)
        return self.emit(f"{instruction} {BITS} {left}, {other}")

    def to_bits(self, x: str) -> str:
        return self.emit(f"bitcast {REAL} {x} to {BITS}")

    def from_bits(self, x: str) -> str:
        return self.emit(f"bitcast {BITS} {x} to {REAL}")

    def call(self, name: str, *args: str | float) -> str:
        full = f"{REAL} @llvm.{name}.v{WIDTH}f64"
        self.declarations[f"declare {full}({', '.join([REAL] * len(args))})"] = None
        texts = [f"{REAL} {arg if isinstance(arg, str) else _real(arg)}" for arg in args]
        return self.emit(f"call {full}({', '.join(texts)})")

    def select(self, mask: str, yes: str | float, no: str | float) -> str:
        yes, no = (arg if isinstance(arg, str) else _real(arg) for arg in (yes, no))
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


class _Writer(_Vectors):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        self.block = "entry"
        self.offset = self.trial_data = ""
        self.levels: dict[Node, int] = {}
        self.rounds: dict[Node, int] = {}
        for each in program.nodes:
            own = {"lane": _LANE, **dict.fromkeys(("column", "flag", "carry"), _TRIAL)}.get(
                each.op, _SHARED
            )
            level = max([own, *(self.levels[arg] for arg in each.args)])
            self.levels[each] = _SHARED if each.op == "total" else level
            earlier = max([0, *(self.rounds[arg] for arg in each.args)])
            self.rounds[each] = earlier + (each.op == "total")
        self.lanes, self.room, self.end = (self.integer("%arguments", i) for i in range(HEADER))
        self.arrays = {}
        for position, name in enumerate(program.arrays):
            base, step = (self.integer("%arguments", HEADER + 2 * position + i) for i in (0, 1))
            address = self.emit(f"add i64 {base}, {self.emit(f'mul i64 {step}, %tick')}")
            self.arrays[name] = self.emit(f"inttoptr i64 {address} to ptr")

    def at(self, pointer: str, index: object) -> str:
        return self.emit(f"getelementptr double, ptr {pointer}, i64 {index}")

    def integer(self, pointer: str, index: object) -> str:
        return self.emit(f"load i64, ptr {self.at(pointer, index)}")

    def cell(self, name: str, row: object) -> str:
        start = self.at(self.arrays[name], self.emit(f"mul i64 {self.lanes}, {row}"))
        return self.at(start, self.offset)

    def store(self, value: str, pointer: str) -> None:
        self.lines.append(f"store {REAL} {value}, ptr {pointer}, align 8")

    def number(self, each: Node) -> str:
        value = self.known[each]
        return self.select(value, 1.0, 0.0) if each.is_truth else value

    def numbers(self, roots: Sequence[Node]) -> list[str]:
        self.evaluate(roots)
        return [self.number(root) for root in roots]

    def evaluate(self, roots: Iterable[Node], up_to: int = _TRIAL) -> None:
        for each in ordered(roots, self.known):  # type: ignore[arg-type]
            if self.levels[each] <= up_to:
                self.known[each] = self.instruction(each)

    def instruction(self, each: Node) -> str:
        op, masks = each.op, [self.known[arg] for arg in each.args]
        if op == "constant":
            return _real(each.key)
        if op == "shared":
            pointer = self.at(self.arrays[each.key[0]], each.key[1])
            return self.broadcast(self.emit(f"load double, ptr {pointer}"))
        if op in ("lane", "column"):
            is_lane = op == "lane"
            pointer = (
                self.cell(*each.key) if is_lane else self.at(self.trial_data, each.key * WIDTH)
            )
            return self.emit(f"load {REAL}, ptr {pointer}, align 8")
        if op == "flag":
            byte = self.program.columns * WIDTH * 8 + each.key
            pointer = self.emit(f"getelementptr i8, ptr {self.trial_data}, i64 {byte}")
            return self.emit(f"load {MASK}, ptr {pointer}, align 1")
        if op == "less" and each.args[1].op == "flag":
            return masks[1]
        if op == "logical_not":
            return self.emit(f"xor {MASK} {masks[0]}, {_splat('i1', 'true')}")
        if op in ("logical_and", "logical_or"):
            return self.emit(f"{op.removeprefix('logical_')} {MASK} {masks[0]}, {masks[1]}")
        if op == "where":
            return self.select(masks[0], *map(self.number, each.args[1:]))
        args = [self.number(arg) for arg in each.args]
        if op in _ARITHMETIC or op == "negative":
            may_fuse = " contract" if each in self.program.inexact else ""
            return self.op(_ARITHMETIC.get(op, "fneg") + may_fuse, *args)
        if op in _PREDICATES:
            return self.op(f"fcmp {_PREDICATES[op]}", *args)
        if op in _INTRINSICS:
            return self.call(_INTRINSICS[op], *args)
        if op in _LIBM:
            return self.lane_by_lane(_LIBM[op], *args)
        if op == "exp" and each.args[0].op == "negative" and each.args[0].args[0].op == "absolute":
            self._negative.add(args[0])
        return args[0] if op == "detach" else getattr(self, op)(*args)

    @contextmanager
    def loop(self, end: str, step: int, carried: list[str]) -> Iterator[str]:
        """Runs at least once. `carried` holds the values on entry; the body replaces them."""
        label, index, following = self.fresh()[1:], self.fresh(), self.fresh()
        before, outside, entering = self.block, dict(self.known), list(carried)
        carried[:] = current = [self.fresh() for _ in carried]
        self.lines += [f"br label %{label}", f"{label}:"]
        self.block, top = label, len(self.lines)
        yield index
        self.lines[top:top] = [
            f"{index} = phi i64 [0, %{before}], [{following}, %{self.block}]"
        ] + [
            f"{name} = phi {REAL} [{first}, %{before}], [{later}, %{self.block}]"
            for name, first, later in zip(current, entering, carried, strict=True)
        ]
        self.lines.append(f"{following} = add i64 {index}, {step}")
        more = self.emit(f"icmp slt i64 {following}, {end}")
        self.lines += [f"br i1 {more}, label %{label}, label %{label}end", f"{label}end:"]
        self.block, self.known = f"{label}end", outside

    def over_lanes(self, roots: list[Node], sums: list[str], body: Callable[[], None]) -> None:
        self.evaluate(roots, _SHARED)
        with self.loop(self.end, WIDTH, sums) as self.offset:
            body()

    def sum_over_lanes(self, totals: list[Node]) -> None:
        terms, sums = [total.args[0] for total in totals], [_real(0.0)] * len(totals)

        def body() -> None:
            sums[:] = [
                self.op("fadd", *pair) for pair in zip(sums, self.numbers(terms), strict=True)
            ]

        self.over_lanes(terms, sums, body)
        name = f"double @llvm.vector.reduce.fadd.v{WIDTH}f64"
        self.declarations[f"declare {name}(double, {REAL})"] = None
        for total, vector in zip(totals, sums, strict=True):
            summed = self.emit(f"call reassoc {name}(double -0.0, {REAL} {vector})")
            self.known[total] = self.broadcast(summed)

    def over_trials(self) -> None:
        program = self.program
        self.evaluate(program.roots, _LANE)
        row = self.emit(f"udiv i64 {self.offset}, {WIDTH // 2}")
        address = self.integer(self.arrays["blocks"], row)
        count = self.integer(self.at(self.arrays["blocks"], 1), row)
        data = self.emit(f"inttoptr i64 {address} to ptr")
        names = [carry.leaf for carry in program.carries]
        carried = self.numbers([carry.start for carry in program.carries])
        with self.loop(count, 1, carried) as trial:
            self.known |= zip(names, carried, strict=True)
            self.trial_data = self.at(
                data,
                self.emit(f"mul i64 {trial}, {row_size(program.columns, program.flags) * WIDTH}"),
            )
            for name, rows in program.traces.items():
                for position, each in enumerate(rows):
                    line = self.emit(
                        f"add i64 {self.emit(f'mul i64 {self.room}, {position}')}, {trial}"
                    )
                    self.store(self.numbers([each])[0], self.cell(name, line))
            carried[:] = self.numbers([carry.next for carry in program.carries])
        self.known |= zip(names, carried, strict=True)

    def store_lanes(self) -> None:
        if self.program.scans:
            self.over_trials()
        # Everything is read before anything is written, so an array can be updated in place.
        values = {name: self.numbers(rows) for name, rows in self.program.lane.items()}
        for name, rows in values.items():
            for position, value in enumerate(rows):
                self.store(value, self.cell(name, position))

    def function(self) -> str:
        program = self.program
        totals = [each for each in program.nodes if each.op == "total"]
        for turn in sorted({self.rounds[total] for total in totals}):
            self.sum_over_lanes([total for total in totals if self.rounds[total] == turn])
        if program.lane or program.traces:
            self.over_lanes(program.roots, [], self.store_lanes)
        for name, rows in {k: self.numbers(v) for k, v in program.shared.items()}.items():
            for position, value in enumerate(rows):
                first = self.emit(f"extractelement {REAL} {value}, i64 0")
                self.lines.append(
                    f"store double {first}, ptr {self.at(self.arrays[name], position)}"
                )
        # Without an aligned stack, every spilled vector would straddle two cache lines.
        head = ["define void @run(ptr %arguments, i64 %tick) nounwind alignstack(64) {", "entry:"]
        return "\n".join([*self.declarations, *head, *self.lines, "ret void", "}"])


def lower(program: Program) -> str:
    """An LLVM module whose function `run` is the program."""
    return _Writer(program).function()
