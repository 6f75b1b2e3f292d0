"""Small vectors and matrices of graph nodes, for the programs that fitting compiles."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dmpy_core.engine.compiler import Compiled, compile_program
from dmpy_core.engine.program import Program
from dmpy_core.graph.functions import add_up, log, sqrt
from dmpy_core.graph.nodes import ONE, ZERO, Node, apply, leaf, node, where


def vector(items: Any) -> np.ndarray:
    return np.array(list(items), dtype=object)


def _read(kind: str, name: str, shape: tuple[int, ...]) -> Any:
    rows = vector(leaf(kind, (name, row)) for row in range(int(np.prod(shape))))
    return rows.reshape(shape) if shape else rows[0]


def lane(name: str, *shape: int) -> Any:
    """An array with a value per lane: a node, or with a shape an array of them."""
    return _read("lane", name, shape)


def shared(name: str, *shape: int) -> Any:
    return _read("shared", name, shape)


def stage(lanes: Mapping[str, Any], shares: Mapping[str, Any] | None = None) -> Compiled:
    """A program that stores these values, per lane and once for all lanes."""

    def rows(stores: Mapping[str, Any]) -> dict[str, list[Node]]:
        flat = {k: [node(x) for x in np.array(v, dtype=object).flat] for k, v in stores.items()}
        return {name: nodes for name, nodes in flat.items() if nodes}

    return compile_program(Program(lane=rows(lanes), shared=rows(shares or {})))


def choose(condition: Node, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
    return vector(where(condition, a, b) for a, b in zip(yes.flat, no.flat, strict=True)).reshape(
        yes.shape
    )


def total(value: Node) -> Node:
    """The sum over subjects; the lanes that pad the last block have 0 in `is_real`."""
    return ZERO if value is ZERO else apply("total", where(lane("is_real") > 0, value, 0))


def dot(left: Any, right: Any) -> Node:
    return add_up(a * b for a, b in zip(left, right, strict=True))


def identity(size: int) -> np.ndarray:
    return np.where(np.eye(size, dtype=bool), np.array(ONE), np.array(ZERO))


def lower_triangle(matrix: np.ndarray) -> np.ndarray:
    return np.where(np.tri(len(matrix), dtype=bool), matrix, np.array(ZERO))


def cholesky(matrix: np.ndarray) -> np.ndarray:
    root = identity(len(matrix))
    for i, j in zip(*np.tril_indices(len(matrix)), strict=True):
        rest = matrix[i, j] - dot(root[i, :j], root[j, :j])
        root[i, j] = sqrt(rest) if i == j else rest * (1 / root[j, j])
    return root


def solve_lower(root: np.ndarray, right: np.ndarray) -> np.ndarray:
    """x with root @ x = right, for a vector or a matrix."""
    solution = right.copy()
    for i in range(len(root)):
        known = sum(root[i, j] * solution[j] for j in range(i))
        solution[i] = (right[i] - known) * (1 / root[i, i])
    return solution


def solve_upper(root: np.ndarray, right: np.ndarray) -> np.ndarray:
    """x with root.T @ x = right."""
    return solve_lower(root.T[::-1, ::-1], right[::-1])[::-1]


def log_determinant(root: np.ndarray) -> Node:
    return log(node(np.prod(root.diagonal())))
