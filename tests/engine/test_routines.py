"""Routines against NumPy: their algebra, their random numbers, and the check of their arguments."""

from typing import Annotated

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from dmpy_core.engine.codegen import linalg
from dmpy_core.engine.codegen.control import loop
from dmpy_core.engine.codegen.random import seeds, standard_normal, uniform
from dmpy_core.engine.compiler import compile_program, with_gradient
from dmpy_core.engine.program import Program, point_leaves
from dmpy_core.engine.routine import Function, Integers, Reals, Routine, call


@Routine
def algebra(
    matrices: Annotated[Reals, "lanes", "n", "n"],
    vector: Annotated[Reals, "n"],
    results: Annotated[Reals, 4, "n", "lanes"],
):
    for block in loop(matrices.size):
        factor = matrices[block]
        linalg.factorise(factor)
        steps = linalg.solve_lower, linalg.solve_transposed, linalg.lower_times
        for i, step in enumerate([*steps, linalg.transposed_times]):
            results[i, :, block] = step(factor, vector)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 20), st.integers(0, 30))
def test_one_compilation_serves_every_size(lanes, size):
    rng = np.random.default_rng(size)
    roots, vector = rng.normal(size=(lanes, size, size + 2)), rng.normal(size=size)
    matrices, results = roots @ roots.mT, np.zeros((4, size, lanes))
    factor = np.linalg.cholesky(matrices)
    algebra(matrices, vector, results)
    np.testing.assert_allclose(np.tril(matrices), factor, atol=1e-10)
    inverse = np.linalg.inv(factor)
    for found, matrix in zip(results, [inverse, inverse.mT, factor, factor.mT], strict=True):
        np.testing.assert_allclose(found.T, matrix @ vector, rtol=1e-7, atol=1e-9)


@Routine
def draw(
    generators: Annotated[Reals, "lanes", 4],
    uniforms: Annotated[Reals, "lanes", "n"],
    normals: Annotated[Reals, "lanes", "n"],
):
    for block in loop(generators.size):
        for i in loop(uniforms.shape[1]):
            uniforms[block, i] = uniform(generators[block])
        normals[block] = standard_normal(generators[block], normals.shape[1])


def test_random_numbers_are_numpys_sfc64_and_normal():
    generators = seeds(np.random.default_rng(0), 11)
    reference = np.random.SFC64()
    reference.state = reference.state | {"state": {"state": generators[9].view(np.uint64).copy()}}
    uniforms, normals = np.zeros((2, 11, 50_000))
    draw(generators, uniforms, normals)
    theirs = np.random.Generator(reference).random(150_000)
    np.testing.assert_allclose(uniforms[9], theirs[:50_000], rtol=0, atol=2e-16)
    radius, angle = np.sqrt(-2 * np.log(theirs[50_000::2])), np.pi * (theirs[50_001::2] - 0.5)
    np.testing.assert_allclose(normals[9], radius * np.sin(angle), rtol=0, atol=1e-10)
    assert stats.kstest(normals.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(normals) - np.eye(11)).max() < 0.02


@Routine
def apply(
    function: Annotated[Function, "n"],
    points: Annotated[Reals, "lanes", "n"],
    table: Annotated[Integers, "blocks", 2],
):
    for block in loop(table.size):
        points[block] = call(function, points[block])[1]


def test_wrong_shapes_never_reach_machine_code():
    x, y = point_leaves(2)
    product, table = with_gradient(x * y, 2), np.zeros((2, 2), dtype=np.int64)
    points = np.arange(18.0).reshape(9, 2)
    apply(product, points, table)
    np.testing.assert_array_equal(points, np.arange(18.0).reshape(9, 2)[:, ::-1])
    for wrong in [
        (product, np.zeros((9, 3)), table),
        (product, np.zeros(9), table),
        (product, np.zeros((9, 2), dtype=np.float32), table),
        (product, np.zeros((17, 2)), table),
        (product, points, np.zeros((2, 3), dtype=np.int64)),
        (product, points, np.zeros((2, 2))),
        (compile_program(Program(2, [x])), points, table),
    ]:
        with pytest.raises(TypeError, match=r"must be|blocks of trials"):
            apply(*wrong)
    with pytest.raises(TypeError, match="takes inputs of shape"):
        product(np.zeros((3, 8)))
