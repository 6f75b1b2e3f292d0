"""Graphs as PyTensor's, and the kernel as an Op that nutpie calls without the interpreter."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from dmpy_core.engine.kernel import Kernel
from dmpy_core.engine.program import ENTRY, Blocks
from dmpy_core.graph.nodes import Node, ordered
from dmpy_core.graph.operations import LOGIC, OPERATIONS


def tensors(roots: Sequence[Node], inputs: dict[Node, Any], like: Any) -> list[Any]:
    """`roots` as tensors of the shape of `like`, given a tensor for each of their inputs."""
    known = dict(inputs)

    def number(each: Node) -> Any:
        return known[each].astype("float64") if each.is_truth else known[each]

    for each in ordered(roots, inputs):
        if each.is_constant:
            known[each] = pt.constant(np.float64(each.key))
        elif each.op in ("equal", "not_equal") and each.args[0] is each.args[1]:
            # The test for a missing value, which PyTensor's rewrites would take as settled.
            is_missing = pt.isnan(number(each.args[0]))
            known[each] = ~is_missing if each.op == "equal" else is_missing
        else:
            args = [known[arg] if each.op in LOGIC else number(arg) for arg in each.args]
            known[each] = getattr(pt, OPERATIONS[each.op].pytensor or each.op)(*args)
    return [pt.fill(like, number(root)) for root in roots]


def call_table(kernel: Kernel, blocks: Blocks) -> np.ndarray:
    """The Op's second input: the entry point, `Blocks.table`'s address, the lanes and the size.

    Being data and not code, it lets one compiled PyMC model serve any subject.
    """
    address = kernel.compiled(blocks, has_gradient=True).address
    return np.array([address, blocks.table.ctypes.data, blocks.lanes, kernel.size])


def _runner(enter: Callable[..., None]) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    def run(points: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (size, count), lanes = points.shape, table[2]
        if size != table[3] or not 0 < count <= lanes:
            raise TypeError("The points do not have the shape that the kernel takes.")
        inputs, outputs = np.empty((size, lanes)), np.empty((1 + size, lanes))
        for lane in range(lanes):
            for row in range(size):
                inputs[row, lane] = points[row, min(lane, count - 1)]
        enter(table[0], inputs, outputs, table[1], lanes)
        return outputs[0, :count].copy(), outputs[1:, :count].copy()

    return run


def _enter_from_python(address: int, inputs: Any, outputs: Any, table: int, lanes: int) -> None:
    ENTRY(int(address))(inputs.ctypes.data, outputs.ctypes.data, int(table), int(lanes), 0)


class LogLikelihood(Op):
    """From points (coordinates, subjects) to each subject's log-likelihood and its gradient."""

    __props__ = ()

    def make_node(self, points: Any, table: Any) -> Apply:
        """`table` is a `call_table`."""
        return Apply(self, [pt.as_tensor(points), table], [pt.dvector(), pt.dmatrix()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """For PyTensor's backends other than Numba."""
        outputs[0][0], outputs[1][0] = _runner(_enter_from_python)(*inputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Only the log-likelihood has a gradient, and only in the points."""
        return [[True, False], [False, False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """The gradient is the Op's own second output."""
        return [outputs[1] * cotangents[0], DisconnectedType()()]


@intrinsic
def _enter(context: Any, address: Any, inputs: Any, outputs: Any, table: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = [context.make_array(inputs)(context, builder, array).data for array in args[1:3]]
        values = [*data, builder.inttoptr(args[3], data[0].type), args[4], ir.IntType(64)(0)]
        entry = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], entry.as_pointer()), values)
        return context.get_dummy_value()

    return types.void(address, inputs, outputs, table, lanes), generate


@register_funcify_default_op_cache_key(LogLikelihood)
def _with_numba(op: LogLikelihood, **options: Any) -> Any:
    # Numba keeps compiled code on disk under this number. Raise it whenever `_runner` changes.
    return numba_njit(_runner(_enter)), 2
