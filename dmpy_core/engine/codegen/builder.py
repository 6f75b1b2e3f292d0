"""Turns graph nodes into vector instructions.

Arithmetic is neither reordered nor fused, unless it is marked as inexact. So a model's sums and
products are Python's to the last bit, and a lane's result is the same in any position.
"""

from collections.abc import Callable
from typing import Self

from dmpy_core.engine.codegen.control import WRITING, Index
from dmpy_core.engine.codegen.vector_math import MASK, REAL, WIDTH, VectorMath, real
from dmpy_core.graph.nodes import Node, Operand, leaf, node, ordered
from dmpy_core.graph.operations import LOGIC, OPERATIONS

SCIPY_PREFIX = "scipy_"  # of the symbols that the compiler looks up in SciPy
# These take dozens of instructions. Past so many of them, calls compile far more quickly.
_LONG = ("exp", "expm1", "log", "log1p", "expit", "softplus", "tanh", "power")
_MOST_WRITTEN_OUT = 40


class Builder(VectorMath):
    """The function being written, as a context. `special` writes leaves and the like."""

    def __init__(self, may_fuse: Callable[[Node], bool]) -> None:
        super().__init__()
        self.special: dict[str, Callable[[Node], str]] = {
            "constant": lambda each: real(each.key),
            "register": lambda each: each.key,
        }
        self.scratch: list[tuple[str, tuple]] = []  # the pointer and shape of each temporary array
        self._may_fuse = may_fuse
        self._written_out = 0

    def __enter__(self) -> Self:
        self._token = WRITING.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        WRITING.reset(self._token)

    def __contains__(self, each: object) -> bool:
        return self.recall(each) is not None

    def register(self, root: Node) -> str:
        """A node's value: a mask for a truth value, else a vector of numbers."""
        if (register := self.recall(root)) is not None:
            return register
        for each in ordered([root], self):
            self.remember(each, self._instruction(each))
        return str(self.recall(root))

    def number(self, value: Operand) -> str:
        """A node's value as a vector of numbers."""
        register = self.register(node(value))
        return self.select(register, 1.0, 0.0) if node(value).is_truth else register

    def _instruction(self, each: Node) -> str:
        name = each.op
        if name in self.special:
            return self.special[name](each)
        if name == "less" and each.args[1].op == "flag":
            return self.register(each.args[1])
        if name in LOGIC:
            return getattr(self, name)(*map(self.register, each.args))
        if name == "where":
            return self.select(self.register(each.args[0]), *map(self.number, each.args[1:]))
        operation, args = OPERATIONS[name], [self.number(arg) for arg in each.args]
        if operation.instruction:
            may_fuse = not each.is_truth and self._may_fuse(each)
            return self.op(operation.instruction + (" contract" if may_fuse else ""), *args)
        if operation.intrinsic:
            return self.call(operation.intrinsic, *args)
        if operation.c_function:
            return self.lane_by_lane(operation.c_function, *args)
        if operation.in_scipy:
            return self.lane_by_lane(SCIPY_PREFIX + name, *args, is_cython=True)
        if name in _LONG:
            self._written_out += 1
            if self._written_out > _MOST_WRITTEN_OUT:
                return self._called(name, args)
        if name == "exp" and each.args[0].op == "negative":
            return self.exp(args[0], is_negative=each.args[0].args[0].op == "absolute")
        return getattr(self, name)(*args)

    def _called(self, name: str, args: list[str]) -> str:
        """The same instructions as ever, in a function of their own."""
        inner, names = VectorMath(), [f"%x{i}" for i in range(len(args))]
        result = getattr(inner, name)(*names)
        self.declarations |= inner.declarations
        given, taken = (", ".join(f"{REAL} {x}" for x in each) for each in (args, names))
        head = f"define internal {REAL} @own_{name}({taken}) noinline nounwind {{"
        body = [head, *inner.scopes[0].lines, f"ret {REAL} {result}", "}"]
        self.declarations["\n".join(body)] = None
        return self.emit(f"call {REAL} @own_{name}({given})")


def from_register(register: str) -> Node:
    """A leaf that stands for a vector of numbers which has been computed or loaded."""
    return leaf("register", register)


def as_real(whole: Index) -> Node:
    """A whole number, in every lane."""
    code = WRITING.get()
    return from_register(code.broadcast(code.emit(f"sitofp i64 {whole} to double")))


def lane_numbers(block: Index) -> Node:
    """The position of each of a block's lanes among all lanes."""
    offsets = ", ".join(f"double {lane}.0" for lane in range(WIDTH))
    return as_real(block * WIDTH) + from_register(f"<{offsets}>")


def sum_of_lanes(value: Node) -> Node:
    """The sum over a block's lanes, in every lane."""
    code, name = WRITING.get(), f"double @llvm.vector.reduce.fadd.v{WIDTH}f64"
    code.declarations[f"declare {name}(double, {REAL})"] = None
    total = code.emit(f"call reassoc {name}(double -0.0, {REAL} {code.number(value)})")
    return from_register(code.broadcast(total))


def in_any_lane(condition: Node) -> Index:
    """Not 0 if the condition holds in a lane, for `when`."""
    code = WRITING.get()
    bits = code.emit(f"bitcast {MASK} {code.register(condition)} to i{WIDTH}")
    return Index(code.emit(f"zext i{WIDTH} {bits} to i64"))
