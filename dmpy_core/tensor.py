"""Theano's names, for models written as DMpy's were. They work on plain numbers too."""

import operator
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from dmpy_core.errors import did_you_mean
from dmpy_core.language.tracer import array_functions
from dmpy_core.language.tracer.values import elementwise, wrap


def _ufunc(name: str) -> Callable[..., Any]:
    return partial(elementwise, name)


def _numpy(function: Any) -> Callable[..., Any]:
    function = array_functions.ARRAY_FUNCTIONS.get(function, function)
    return lambda x, *args, **options: wrap(function(wrap(x), *args, **options))


def _new(function: Any) -> Callable[..., Any]:
    return lambda *args, **options: wrap(function(*args, **options))


def _of_many(name: str) -> Callable[..., Any]:
    return lambda first, *others: (
        elementwise(name, first, _of_many(name)(*others)) if others else wrap(first)
    )


eq, neq, lt, le = map(_ufunc, ("equal", "not_equal", "less", "less_equal"))
gt, ge, isnan, isinf = map(_ufunc, ("greater", "greater_equal", "isnan", "isinf"))
and_, or_, xor, invert = map(_ufunc, ("bitwise_and", "bitwise_or", "bitwise_xor", "invert"))
add, mul = map(_of_many, ("add", "multiply"))
sub, true_div, neg, inv = map(_ufunc, ("subtract", "divide", "negative", "reciprocal"))
int_div, mod, sqr, sqrt = map(_ufunc, ("floor_divide", "remainder", "square", "sqrt"))
exp, expm1, exp2, log, log1p = map(_ufunc, ("exp", "expm1", "exp2", "log", "log1p"))
log2, log10, pow, abs_, sgn = map(_ufunc, ("log2", "log10", "power", "absolute", "sign"))
sin, cos, tan, sinh, cosh, tanh = map(_ufunc, ("sin", "cos", "tan", "sinh", "cosh", "tanh"))
arcsin, arccos, arctan, arctan2 = map(_ufunc, ("arcsin", "arccos", "arctan", "arctan2"))
arctanh, erf, erfc, erfinv = map(_ufunc, ("arctanh", "erf", "erfc", "erfinv"))
gamma, gammaln, floor, ceil = map(_ufunc, ("gamma", "gammaln", "floor", "ceil"))
maximum, minimum, sigmoid = map(_ufunc, ("maximum", "minimum", "expit"))
switch = where = _ufunc("where")
abs, sign, power, square = abs_, sgn, pow, sqr

sum, prod, mean, var, std = map(_numpy, (np.sum, np.prod, np.mean, np.var, np.std))
max, min, argmax, argmin = map(_numpy, (np.max, np.min, np.argmax, np.argmin))
any, all, clip, round, isclose = map(_numpy, (np.any, np.all, np.clip, np.round, np.isclose))
dot, outer, cumsum, reshape = map(_numpy, (np.dot, np.outer, np.cumsum, np.reshape))
transpose, zeros_like, ones_like = map(_numpy, (np.transpose, np.zeros_like, np.ones_like))
zeros, ones, eye, arange = map(_new, (np.zeros, np.ones, np.eye, np.arange))
as_tensor_variable = as_tensor = constant = wrap


def cast(x: Any, dtype: str) -> Any:
    """`x` as a type. An integer type truncates, and "floatX" is float64."""
    return wrap(x).astype("float64" if dtype == "floatX" else dtype)


def stack(tensors: Any, *others: Any, axis: int = 0) -> Any:
    """Join tensors along a new axis. Takes a list and an axis, or the tensors one by one."""
    parts = [tensors, *others]
    if isinstance(tensors, list | tuple):
        parts, axis = list(tensors), others[0] if others else axis
    return wrap(np.stack([np.array(part, dtype=object) for part in parts], axis))


def concatenate(tensors: Any, axis: int = 0) -> Any:
    """Join a list of tensors along an existing axis."""
    return wrap(np.concatenate([np.array(part, dtype=object) for part in tensors], axis))


def softmax(x: Any, axis: int | None = -1) -> Any:
    """exp(x) as shares of their sum along an axis."""
    return array_functions.softmax(x, axis)


def softplus(x: Any) -> Any:
    """log(1 + exp(x)), without overflow."""
    return elementwise("logaddexp", 0, x)


def _changed_copy(combine: Callable[[Any, Any], Any], part: Any, new: Any) -> Any:
    if getattr(part, "origin", None) is None:
        raise TypeError("the first argument must be part of a state or a tensor, as in q[choice]")
    whole, key = part.origin
    copy = whole.copy()
    copy[key] = combine(part, new)
    return copy


def set_subtensor(x: Any, y: Any) -> Any:
    """A copy of the array that `x` was taken from, with `y` in place of `x`."""
    return _changed_copy(lambda old, new: new, x, y)


def inc_subtensor(x: Any, y: Any) -> Any:
    """A copy of the array that `x` was taken from, with `y` added to `x`."""
    return _changed_copy(operator.add, x, y)


# As in Theano, `nnet.softmax` makes a vector a matrix of one row.
nnet = SimpleNamespace(
    sigmoid=sigmoid,
    softplus=softplus,
    softmax=lambda x: softmax(np.atleast_2d(np.array(x, dtype=object))),
    relu=lambda x, alpha=0: switch(gt(x, 0), x, mul(alpha, x)),
)


def __getattr__(name: str) -> Any:
    known = [each for each in globals() if not each.startswith("_")]
    raise AttributeError(
        f"dm.tensor has no {name!r}.{did_you_mean(name, known)} Plain Python and NumPy also work."
    )
