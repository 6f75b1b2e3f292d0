"""Writes a program as LLVM vector code.

A model's arithmetic is neither reordered nor fused, so its sums and products are Python's to the
last bit. A lane's result is the same in any position.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from dmpy_core.engine.program import HEADER, WIDTH, Program, row_size
from dmpy_core.engine.vectors import MASK, REAL, Vectors, real, splat
from dmpy_core.graph.nodes import Node, ordered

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


class _Writer(Vectors):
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
            return real(each.key)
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
            return self.emit(f"xor {MASK} {masks[0]}, {splat('i1', 'true')}")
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
        terms, sums = [total.args[0] for total in totals], [real(0.0)] * len(totals)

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
