"""Turns graph nodes into vector instructions.

Arithmetic is neither reordered nor fused, unless it is marked as inexact. So a model's sums and
products are Python's to the last bit, and a lane's result is the same in any position.
"""

from collections.abc import Callable
from typing import Any, Self

from dmpy_core.engine.codegen.control import WRITING, Index
from dmpy_core.engine.codegen.vector_math import MASK, REAL, WIDTH, VectorMath, real
from dmpy_core.graph.nodes import Node, Operand, leaf, node, ordered
from dmpy_core.graph.operations import LOGIC, OPERATIONS

SCIPY_PREFIX = "scipy_"  # of the symbols that the compiler looks up in SciPy


class Builder(VectorMath):
    """The function being written, as a context. `leaves` gives a register for each kind of leaf."""

    def __init__(self, may_fuse: Callable[[Node], bool]) -> None:
        super().__init__()
        self.leaves: dict[str, Callable[[Any], str]] = {"constant": real, "register": str}
        self.scratch: list[tuple[str, tuple]] = []  # the pointer and shape of each temporary array
        self._may_fuse = may_fuse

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
        if not each.args:
            return self.leaves[name](each.key)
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
        if name == "exp" and each.args[0].op == "negative":
            return self.exp(args[0], is_negative=each.args[0].args[0].op == "absolute")
        return getattr(self, name)(*args)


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
