"""Triangular matrices in compiled code. Only the lower triangle is ever read or written."""

from dmpy_core.engine.codegen.arrays import Buffer, Vector, dot, empty, stored, summed
from dmpy_core.engine.codegen.control import loop
from dmpy_core.graph.functions import log, sqrt
from dmpy_core.graph.nodes import Node


def solve_lower(lower: Buffer, right: Vector) -> Buffer:
    """x with lower @ x = right."""
    x = empty(lower.size)
    for i in loop(x.size):
        x[i] = (right[i] - dot(lower[i, :i], x[:i])) / lower[i, i]
    return x


def solve_transposed(lower: Buffer, right: Vector) -> Buffer:
    """x with lower.T @ x = right."""
    x = empty(lower.size)
    for count in loop(x.size):
        i = x.size - count - 1  # type: ignore[operator]
        known = summed(lower[j, i] * x[j] for j in loop(i + 1, x.size))
        x[i] = (right[i] - known) / lower[i, i]
    return x


def lower_times(lower: Buffer, x: Buffer) -> Buffer:
    """lower @ x."""
    return stored(Vector(x.size, lambda i: dot(lower[i, : i + 1], x[: i + 1])))


def transposed_times(lower: Buffer, x: Vector) -> Buffer:
    """lower.T @ x."""
    return stored(Vector(x.size, lambda i: summed(lower[j, i] * x[j] for j in loop(i, x.size))))


def factorise(matrix: Buffer) -> None:
    """Replace a positive definite matrix by its Cholesky factor."""
    for i in loop(matrix.size):
        for j in loop(i):
            matrix[i, j] = (matrix[i, j] - dot(matrix[i, :j], matrix[j, :j])) / matrix[j, j]
        matrix[i, i] = sqrt(matrix[i, i] - dot(matrix[i, :i], matrix[i, :i]))


def log_determinant(lower: Buffer) -> Node:
    """Of a triangular matrix with a positive diagonal."""
    return summed(log(lower[i, i]) for i in loop(lower.size))
