"""The text of one LLVM function: its instructions, whole numbers, loops and branches."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

_REGISTER = re.compile(r"%v\d+")
# The `Builder` whose function is being written.
WRITING: ContextVar[Any] = ContextVar("writing")


@dataclass
class _Scope:
    """The body of a function, loop or branch, with the registers of what it has computed."""

    lines: list[str] = field(default_factory=list)
    known: dict[object, str] = field(default_factory=dict)


class Code:
    """Collects instructions. Each is written once, outside every loop that it can be."""

    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        self.variables: list[str] = []
        self.scopes = [_Scope()]
        self._depths: dict[str, int] = {}

    def fresh(self, depth: int = -1) -> str:
        """A new register of the scope at `depth`, by default the innermost."""
        name = f"%v{len(self._depths)}"
        self._depths[name] = depth % len(self.scopes)
        return name

    def emit(self, instruction: str) -> str:
        """The register of an instruction whose result depends on its operands alone."""
        depth = max([0, *(self._depths[name] for name in _REGISTER.findall(instruction))])
        scope = self.scopes[depth]
        if instruction not in scope.known:
            scope.known[instruction] = self.fresh(depth)
            scope.lines.append(f"{scope.known[instruction]} = {instruction}")
        return scope.known[instruction]

    def do(self, line: str) -> None:
        """A store, call, jump or label, just here."""
        self.scopes[-1].lines.append(line)

    def read(self, instruction: str) -> str:
        """The register of a load from memory that can change, just here."""
        name = self.fresh()
        self.do(f"{name} = {instruction}")
        return name

    def variable(self, kind: str) -> str:
        """The address of one value of an LLVM type, which the compiler keeps in a register."""
        name = self.fresh(0)
        self.variables.append(f"{name} = alloca {kind}")
        return name

    def remember(self, key: object, register: str) -> None:
        """Have `recall` give the register for as long as it exists."""
        self.scopes[self._depths.get(register, 0)].known[key] = register

    def recall(self, key: object) -> str | None:
        """The register last remembered under `key`, if it still exists."""
        return next((s.known[key] for s in reversed(self.scopes) if key in s.known), None)

    @contextmanager
    def guarded(self, condition: str) -> Iterator[tuple[str, str]]:
        """A scope that is skipped unless the condition holds; gives its first and end labels."""
        label, body = self.fresh()[1:], _Scope()
        self.scopes.append(body)
        yield label, f"{label}end"
        self.scopes.pop()
        opening = [f"br i1 {condition}, label %{label}, label %{label}end", f"{label}:"]
        self.scopes[-1].lines += [*opening, *body.lines, f"{label}end:"]

    def module(self, parameters: str) -> str:
        """An LLVM module whose function `run` takes these parameters."""
        # Without an aligned stack, every spilled vector would straddle two cache lines.
        head = f"define void @run({parameters}) nounwind alignstack(64) {{"
        body = [*self.variables, *self.scopes[0].lines, "ret void"]
        return "\n".join([*self.declarations, head, *body, "}"])


@dataclass(frozen=True)
class Index:
    """A whole number that is known when the code runs, and is the same in all lanes."""

    register: str

    def __str__(self) -> str:
        return self.register

    def __bool__(self) -> bool:
        raise TypeError("An Index has no truth value while code is written; use when().")

    def _with(self, instruction: str, left: Whole, right: Whole) -> Index:
        return Index(WRITING.get().emit(f"{instruction} i64 {left}, {right}"))

    def _test(self, predicate: str, other: Whole) -> Index:
        bit = self._with(f"icmp {predicate}", self, other)
        return Index(WRITING.get().emit(f"zext i1 {bit} to i64"))

    def __add__(self, other: Whole) -> Index:
        return self if other == 0 else self._with("add", self, other)

    def __mul__(self, other: Whole) -> Index:
        return self if other == 1 else self._with("mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Whole) -> Index:
        return self._with("sub", self, other)

    def __floordiv__(self, other: Whole) -> Index:
        return self._with("udiv", self, other)

    def __mod__(self, other: Whole) -> Index:
        return self._with("urem", self, other)

    def __and__(self, other: Whole) -> Index:
        return self._with("and", self, other)

    def __lt__(self, other: Whole) -> Index:
        return self._test("slt", other)

    def __gt__(self, other: Whole) -> Index:
        return self._test("sgt", other)

    def equals(self, other: Whole) -> Index:
        """1 if the numbers are equal when the code runs, else 0."""
        return self._test("eq", other)

    def clip(self, lowest: Whole, highest: Whole) -> Index:
        """The nearest number from `lowest` to `highest`."""
        emit = WRITING.get().emit
        raised = emit(f"select i1 {self._with('icmp slt', self, lowest)}, i64 {lowest}, i64 {self}")
        is_high = self._with("icmp sgt", Index(raised), highest)
        return Index(emit(f"select i1 {is_high}, i64 {highest}, i64 {raised}"))


type Whole = Index | int


def loop(first: Whole, stop: Whole | None = None) -> Iterator[Index]:
    """As `range`, but the body of the `for` is written once and repeats in machine code."""
    code, (first, stop) = WRITING.get(), (0, first) if stop is None else (first, stop)
    counter = code.variable("i64")
    code.do(f"store i64 {first}, ptr {counter}")
    with code.guarded(code.emit(f"icmp slt i64 {first}, {stop}")) as (top, end):
        index = Index(code.read(f"load i64, ptr {counter}"))
        yield index
        code.do(f"store i64 {index + 1}, ptr {counter}")
        has_more = code.emit(f"icmp slt i64 {index + 1}, {stop}")
        code.do(f"br i1 {has_more}, label %{top}, label %{end}")


def loop_while(condition: Callable[[], Index]) -> Iterator[None]:
    """As `loop`, for as long as the condition, which is written before each turn, is not 0."""
    code = WRITING.get()
    with code.guarded(code.emit(f"icmp ne i64 {condition()}, 0")) as (top, end):
        yield
        code.do(f"br i1 {code.emit(f'icmp ne i64 {condition()}, 0')}, label %{top}, label %{end}")


@contextmanager
def when(condition: Index) -> Iterator[None]:
    """The body runs, in all lanes, if the condition is not 0."""
    code = WRITING.get()
    with code.guarded(code.emit(f"icmp ne i64 {condition}, 0")) as (_, end):
        yield
        code.do(f"br label %{end}")
