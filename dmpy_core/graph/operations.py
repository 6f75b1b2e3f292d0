"""The table of a graph's operations: all that any part of the package knows about each.

Names are those of NumPy's and SciPy's ufuncs, and are part of the format of stored fits.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

_ERF_SLOPE = 2 / math.sqrt(math.pi)


@dataclass(frozen=True)
class Operation:
    """One operation.

    `slopes(g, y, *arguments)` gives the derivative of the result `y` in each argument, where `g`
    builds further operations by name. It is None if the result only ever moves in steps.

    In machine code the operation is an LLVM `instruction`, an LLVM `intrinsic`, or a call for each
    lane of a `c_function` or of SciPy's function of its name. With none of these, it is the method
    of its name in `engine/codegen/vector_math.py`.
    """

    slopes: Callable[..., Sequence[Any]] | None = None
    instruction: str = ""
    intrinsic: str = ""
    c_function: str = ""
    in_scipy: bool = False
    numpy: Callable[..., Any] | None = None  # where NumPy has no ufunc of its name
    pytensor: str = ""  # where PyTensor's name is another


def _power_slopes(g: Any, y: Any, base: Any, exponent: Any) -> tuple[Any, Any]:
    at_zero = g.where(exponent > 1, 0, g.where(g.equal(exponent, 1), 1, math.inf))
    return (
        g.where(g.equal(base, 0), at_zero, exponent * y / base),
        g.where(g.equal(base, 0), 0, y * g.log(base)),
    )


# These two kinds give truth values, which count as 0 and 1.
_COMPARISONS = {
    "less": Operation(instruction="fcmp olt", pytensor="lt"),
    "less_equal": Operation(instruction="fcmp ole", pytensor="le"),
    "equal": Operation(instruction="fcmp oeq", pytensor="eq"),
    "not_equal": Operation(instruction="fcmp une", pytensor="neq"),
}
_LOGIC = {
    "logical_and": Operation(pytensor="and_"),
    "logical_or": Operation(pytensor="or_"),
    "logical_not": Operation(pytensor="invert"),
}
COMPARISONS, LOGIC = frozenset(_COMPARISONS), frozenset(_LOGIC)
OPERATIONS = {
    **_COMPARISONS,
    **_LOGIC,
    # Derivatives follow the side that is taken, so these slopes are never multiplied out.
    "where": Operation(lambda g, y, c, a, b: (0, c, ~c), numpy=np.where, pytensor="switch"),
    # Its argument's value, without its derivative.
    "detach": Operation(numpy=lambda x: x, pytensor="identity"),
    "add": Operation(lambda g, y, a, b: (1, 1), "fadd"),
    "subtract": Operation(lambda g, y, a, b: (1, -1), "fsub", pytensor="sub"),
    "multiply": Operation(lambda g, y, a, b: (b, a), "fmul", pytensor="mul"),
    "divide": Operation(lambda g, y, a, b: (1 / b, -y * (1 / b)), "fdiv", pytensor="true_div"),
    "negative": Operation(lambda g, y, x: (-1,), "fneg", pytensor="neg"),
    "absolute": Operation(
        lambda g, y, x: (g.where(x > 0, 1, g.where(x < 0, -1, x)),),
        intrinsic="fabs",
        pytensor="abs",
    ),
    # An index if it is a whole number below the length, and else 0: always safe to read at.
    "position": Operation(numpy=lambda i, n: np.where((i >= 0) & (i < n) & (i % 1 == 0), i, 0.0)),
    "floor": Operation(intrinsic="floor"),
    "ceil": Operation(intrinsic="ceil"),
    "trunc": Operation(intrinsic="trunc"),
    "rint": Operation(intrinsic="rint", pytensor="round"),
    "sqrt": Operation(lambda g, y, x: (0.5 / y,), intrinsic="sqrt"),
    "power": Operation(_power_slopes, pytensor="pow"),
    "exp": Operation(lambda g, y, x: (y,)),
    "expm1": Operation(lambda g, y, x: (y + 1,)),
    "log": Operation(lambda g, y, x: (1 / x,)),
    "log1p": Operation(lambda g, y, x: (1 / (1 + x),)),
    "expit": Operation(lambda g, y, x: (y * (1 - y),), numpy=lambda x: 1 / (1 + np.exp(-x))),
    "softplus": Operation(lambda g, y, x: (g.expit(x),), numpy=lambda x: np.logaddexp(0.0, x)),
    "tanh": Operation(lambda g, y, x: (1 - y * y,)),
    "sin": Operation(lambda g, y, x: (g.cos(x),), c_function="sin"),
    "cos": Operation(lambda g, y, x: (-g.sin(x),), c_function="cos"),
    "tan": Operation(lambda g, y, x: (1 + y * y,), c_function="tan"),
    "arcsin": Operation(lambda g, y, x: (1 / g.sqrt(1 - x * x),), c_function="asin"),
    "arccos": Operation(lambda g, y, x: (-1 / g.sqrt(1 - x * x),), c_function="acos"),
    "arctan": Operation(lambda g, y, x: (1 / (1 + x * x),), c_function="atan"),
    "arctan2": Operation(
        lambda g, y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)), c_function="atan2"
    ),
    "erf": Operation(
        lambda g, y, x: (_ERF_SLOPE * g.exp(-x * x),), c_function="erf", in_scipy=True
    ),
    "erfc": Operation(
        lambda g, y, x: (-_ERF_SLOPE * g.exp(-x * x),), c_function="erfc", in_scipy=True
    ),
    "erfcx": Operation(lambda g, y, x: (2 * x * y - _ERF_SLOPE,), in_scipy=True),
    "erfinv": Operation(lambda g, y, x: (g.exp(y * y) / _ERF_SLOPE,), in_scipy=True),
    "i0": Operation(lambda g, y, x: (g.i1(x),), in_scipy=True),
    "i1": Operation(lambda g, y, x: (g.where(g.equal(x, 0), 0.5, g.i0(x) - y / x),), in_scipy=True),
}


@cache
def numeric(name: str) -> Callable[..., Any]:
    """The function that computes an operation on arrays; for any other name, that ufunc."""
    found = OPERATIONS.get(name, Operation()).numpy or getattr(np, name, None)
    if found is None:
        import scipy.special

        found = getattr(scipy.special, name)
    return found
