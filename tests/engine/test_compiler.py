"""Compiled arithmetic against NumPy's and SciPy's, and the cache of machine code."""

import numpy as np
import pytest
from scipy import special

from dmpy_core.engine.compiler import compile_program
from dmpy_core.engine.program import Program, point_leaves
from dmpy_core.graph.derivatives import tangents
from dmpy_core.graph.nodes import ONE, apply, compute
from dmpy_core.graph.operations import OPERATIONS, numeric
from dmpy_core.language.tracer.values import as_node, elementwise, wrap

X, Y = point_leaves(2)
_SIZES = np.concatenate(
    [[0, 5e-324, 0.5, 1, 2, 3, 700, 709, 711, 1e308, np.inf], np.logspace(-300, 300, 61)]
)
_SIZES = np.append(_SIZES, np.random.default_rng(0).lognormal(0, 2, 300))
EDGES = np.concatenate([_SIZES, -_SIZES[1:], [np.nan]])
UNARY = """exp expm1 log log1p tanh expit sqrt absolute floor ceil rint trunc sign sin cos tan
arcsin arccos arctan erf erfc erfcx erfinv i1 log2 log10 sinh cosh arctanh log_expit isnan isinf
isfinite""".split()  # noqa: SIM905
BINARY = ["power", "maximum", "minimum", "fmax", "fmin", "logaddexp", "arctan2", "divide"]


def run(root, *inputs):
    return compile_program(Program(len(inputs), [root]))(np.array(inputs, dtype=float))[0]


def traced(name, *leaves):
    return as_node(elementwise(name, *map(wrap, leaves)))


def theirs(name, *inputs):
    with np.errstate(all="ignore"):
        return (getattr(np, name, None) or getattr(special, name))(*inputs) * 1.0


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_number(name):
    ours = run(traced(name, X), EDGES)
    np.testing.assert_allclose(ours, theirs(name, EDGES), rtol=1e-13, atol=1e-307)


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_numbers(name):
    some = [0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 0.013, 41.7, np.inf, -np.inf, np.nan]
    x, y = (each.ravel() for each in np.meshgrid(some, some))
    np.testing.assert_allclose(run(traced(name, X, Y), x, y), theirs(name, x, y), rtol=1e-13)


def test_a_position_is_never_out_of_range():
    index, root = np.array([0, 2, 3, -1, 1.5, np.nan, np.inf]), apply("position", X, 3)
    np.testing.assert_array_equal(run(root, index), [0, 2, 0, 0, 0, 0, 0])
    np.testing.assert_array_equal(compute([root], {X: index})[0], [0, 2, 0, 0, 0, 0, 0])


# PyTensor gets only priors and links, which index nothing.
@pytest.mark.parametrize("name", [name for name in OPERATIONS if name != "position"])
def test_every_operation_is_the_same_in_numpy_machine_code_and_pytensor(name):
    import pytensor.tensor as pt
    from pytensor.compile.mode import Mode

    from dmpy_core.engine.pytensor_bridge import tensors

    values = {X: np.array([0.25, 0.5, 0.75, 0.0]), Y: np.array([0.5, 0.5, 0.1, 0.0])}
    count = {"where": 3}.get(name) or getattr(numeric(name), "nin", 1)
    root = apply(name, *[X, Y, -X][:count])
    (expected,) = compute([root], dict(values))
    np.testing.assert_allclose(run(root, *values.values()), expected, rtol=1e-13)
    given = {each: pt.constant(value) for each, value in values.items()}
    (tensor,) = tensors([root], given, given[X])
    np.testing.assert_allclose(tensor.eval(mode=Mode("py", None)), expected, rtol=1e-13)


def test_log_gamma():
    x = np.logspace(-8, 12, 200)
    np.testing.assert_allclose(run(traced("gammaln", X), x), special.gammaln(x), 1e-13, 1e-13)


@pytest.mark.parametrize("name", [*UNARY, "i0", "gammaln", "ndtr", "logit"])
def test_slopes(name):
    x = np.linspace(0.07, 0.91, 8)
    (slope,) = tangents([traced(name, X)], {X: ONE})
    expected = (theirs(name, x + 1e-6) - theirs(name, x - 1e-6)) / 2e-6
    np.testing.assert_allclose(run(slope, x), expected, rtol=1e-6)


def test_cache_is_reused_and_a_damaged_file_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("DMPY_CACHE", str(tmp_path))
    assert run(X * 3, [2]) == 6
    (file,) = tmp_path.iterdir()
    whole, written = file.read_bytes(), file.stat().st_ino
    assert run(X * 3, [2]) == 6
    assert file.stat().st_ino == written
    for damaged in (b"", whole[:-40], whole[:200] + bytes(50) + whole[250:-1] + b"x"):
        file.write_bytes(damaged)
        assert run(X * 3, [2]) == 6
        assert file.read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DMPY_CACHE", str(tmp_path / "file" / "cache"))
    assert run(X * 3, [2]) == 6
