"""Turns graph nodes into vector instructions.

Arithmetic is neither reordered nor fused, unless it is marked as inexact. So a model's sums and
products are Python's to the last bit, and a lane's result is the same in any position.
"""

from collections.abc import Callable
from typing import Self

from dmpy_core.engine.codegen.control import WRITING, Index
from dmpy_core.engine.codegen.vector_math import DOUBLE, WIDTH, Precision, VectorMath
from dmpy_core.graph.nodes import Node, Operand, leaf, node, ordered, truth
from dmpy_core.graph.operations import LOGIC, OPERATIONS

SCIPY_PREFIX = "scipy_"  # of the symbols that the compiler looks up in SciPy
# These take dozens of instructions. Past so many of them, calls compile far more quickly.
LONG_OPERATIONS = ("exp", "expm1", "log", "log1p", "expit", "softplus", "tanh", "power")
_MOST_WRITTEN_OUT = 40


class Builder(VectorMath):
    """The function being written, as a context. `special` writes leaves and the like."""

    def __init__(
        self, may_fuse: Callable[[Node], bool], width: int = WIDTH, precision: Precision = DOUBLE
    ) -> None:
        super().__init__(width, precision)
        self.special: dict[str, Callable[[Node], str]] = {
            "constant": lambda each: self.real(each.key),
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
        if name in LONG_OPERATIONS:
            self._written_out += 1
            if self._written_out > _MOST_WRITTEN_OUT:
                return self._called(name, args)
        if name == "exp" and each.args[0].op == "negative":
            return self.exp(args[0], is_negative=each.args[0].args[0].op == "absolute")
        return getattr(self, name)(*args)

    def _called(self, name: str, args: list[str]) -> str:
        """The same instructions as ever, in a function of their own."""
        inner, names = VectorMath(self.width, self.precision), [f"%x{i}" for i in range(len(args))]
        result = getattr(inner, name)(*names)
        self.declarations |= inner.declarations
        given, taken = (", ".join(f"{self.reals} {x}" for x in each) for each in (args, names))
        head = f"define internal {self.reals} @own_{name}({taken}) noinline nounwind {{"
        body = [head, *inner.scopes[0].lines, f"ret {self.reals} {result}", "}"]
        self.declarations["\n".join(body)] = None
        return self.emit(f"call {self.reals} @own_{name}({given})")


def from_register(register: str) -> Node:
    """A leaf that stands for a vector of numbers which has been computed or loaded."""
    return leaf("register", register)


def as_real(whole: Index) -> Node:
    """A whole number, in every lane."""
    code = WRITING.get()
    return from_register(code.broadcast(code.emit(f"sitofp i64 {whole} to {code.scalar}")))


def lane_numbers(block: Index) -> Node:
    """The position of each of a block's lanes among all lanes."""
    code = WRITING.get()
    offsets = ", ".join(f"{code.scalar} {lane}.0" for lane in range(code.width))
    return as_real(block * code.width) + from_register(f"<{offsets}>")


def sum_of_lanes(value: Node) -> Node:
    """The sum over a block's lanes, in every lane."""
    code = WRITING.get()
    name = f"{code.scalar} @llvm.vector.reduce.fadd.{code.suffix}"
    code.declarations[f"declare {name}({code.scalar}, {code.reals})"] = None
    total = code.emit(f"call reassoc {name}({code.scalar} -0.0, {code.reals} {code.number(value)})")
    return from_register(code.broadcast(total))


def largest_of_lanes(value: Node) -> Node:
    """The maximum over a block's lanes, in every lane; NaN if any is."""
    code = WRITING.get()
    name = f"{code.scalar} @llvm.vector.reduce.fmaximum.{code.suffix}"
    code.declarations[f"declare {name}({code.reals})"] = None
    return from_register(
        code.broadcast(code.emit(f"call {name}({code.reals} {code.number(value)})"))
    )


def in_any_lane(condition: Node) -> Index:
    """Not 0 if the condition holds in a lane, for `when`."""
    code, condition = WRITING.get(), truth(condition)
    if condition.is_constant:
        return Index(str(int(condition.key)))
    bits = code.emit(f"bitcast {code.mask} {code.register(condition)} to i{code.width}")
    return Index(code.emit(f"zext i{code.width} {bits} to i64"))
