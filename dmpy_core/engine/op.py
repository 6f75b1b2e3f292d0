"""The kernel as a PyTensor Op, which nutpie calls through Numba without the interpreter."""

from collections.abc import Callable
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
from dmpy_core.engine.program import ENTRY, HEADER, Blocks

_OWN_ARRAYS = ("point", "point_log_lik", "point_gradient")


def call_table(kernel: Kernel, blocks: Blocks) -> np.ndarray:
    """The Op's second input: the entry point, where its three arrays go, then its arguments.

    Being data and not code, it lets one compiled PyMC model serve any subject.
    """
    compiled, names = kernel.gradient, kernel.gradient.program.arrays
    arrays = {"blocks": blocks, **dict.fromkeys(_OWN_ARRAYS, np.empty(0))}
    # A likelihood that ignores the point never reads it, so its address goes in a spare cell.
    slots = [HEADER + 2 * (names.index(n) if n in names else len(names)) for n in _OWN_ARRAYS]
    return np.array([compiled.address, *slots, *compiled.arguments(arrays, blocks.lanes), 0])


def _runner(enter: Callable[..., None]) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    def run(points: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size, count = points.shape
        arguments = table[4:].copy()
        point = np.empty((size, arguments[0]))
        for lane in range(arguments[0]):
            for row in range(size):
                point[row, lane] = points[row, min(lane, count - 1)]
        value, slope = np.empty(arguments[0]), np.empty_like(point)
        arguments[table[1]] = point.ctypes.data
        arguments[table[2]] = value.ctypes.data
        arguments[table[3]] = slope.ctypes.data
        enter(table[0], arguments, point)
        return value[:count].copy(), slope[:, :count].copy()

    return run


class LogLikelihood(Op):
    """From points (coordinates, subjects) to each subject's log-likelihood and its gradient."""

    __props__ = ()

    def make_node(self, points: Any, table: Any) -> Apply:
        return Apply(self, [pt.as_tensor(points), table], [pt.dvector(), pt.dmatrix()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        run = _runner(lambda address, table, _: ENTRY(int(address))(table.ctypes.data, 0))
        outputs[0][0], outputs[1][0] = run(*inputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False], [False, False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [outputs[1] * cotangents[0], DisconnectedType()()]


@intrinsic
def _enter(context: Any, address: Any, table: Any, kept_alive: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[1])(context, builder, args[1]).data
        entry = ir.FunctionType(ir.VoidType(), [data.type, ir.IntType(64)])
        builder.call(builder.inttoptr(args[0], entry.as_pointer()), [data, ir.IntType(64)(0)])
        return context.get_dummy_value()

    return types.void(address, table, kept_alive), generate


@register_funcify_default_op_cache_key(LogLikelihood)
def _with_numba(op: LogLikelihood, **options: Any) -> Any:
    return numba_njit(_runner(_enter))
