"""Models from files written for DMpy, from notebooks, and from code with no source."""

import ast
import linecache
import sys

import numpy as np
import pytest
from language.plain_python import assert_as_python, bandit
from scipy import special

import dmpy_core as dm
from dmpy_core.language.tracer import calls
from dmpy_core.support.user_code import load_object

T = dm.tensor
OLD_FILE = """
import numpy as np
import theano
import theano.tensor as T
from theano import tensor
from theano.ifelse import ifelse
from theano.tensor.nnet import sigmoid
from DMpy import DMModel
from DMpy.learning import rescorla_wagner
from DMpy.observation import *
from DMpy.utils import model_check
from beside import shrink
import dmpy_core as dm

def learn(o, t, x, v, c, alpha):
    import theano.tensor as inner
    value, pe = rescorla_wagner(o, t, v, T.switch(T.eq(v.round(), o), alpha, shrink(alpha)))
    confidence = ifelse(tensor.gt(x, 0), inner.abs_(pe), theano.tensor.nnet.sigmoid(np.tanh(c)))
    return (value, T.cast(confidence, theano.config.floatX), pe)

def softmax_c(v, c, b, m):
    b_m = b / (1 - m * c)
    return ((b_m * v).exp() / ((b_m * v).exp() + (b_m * (1 - v)).exp()), [b_m])

model = dm.Model(learn, softmax_c, {"v": 0.4, "c": 0.1}, {"alpha": 0.3, "b": 2, "m": 0.5})
"""
CELL = """
import numpy as np

def learn(o, t, choice, x, q, alpha):
    for i in range(len(q)):
        if q[i] > x:
            q[i] += alpha * np.tanh(o - q[i])
    out = o - q[choice]
    return (q if o else q * 0.9), out
"""


def test_a_file_written_for_dmpy(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "old.py").write_text(OLD_FILE)
    (tmp_path / "beside.py").write_text("import math\ndef shrink(x): return math.sqrt(x) / 9")
    data = bandit(2, subjects=1)
    table = dm.evaluate(load_object("old.py:model", tmp_path), data, {})
    v, c = 0.4, 0.1
    for row in table.itertuples():
        b_m = 2 / (1 - 0.5 * c)
        assert (row.b_m, row.prediction) == pytest.approx((b_m, special.expit(b_m * (2 * v - 1))))
        pe = row.outcome - v
        v += pe * (0.3 if round(v) == row.outcome else 0.3**0.5 / 9)
        c = abs(pe) if row.x > 0 else special.expit(np.tanh(c))
    with pytest.raises(dm.ModelError, match=r"dm\.Model\("):
        load_object("old.py:DMModel", tmp_path)()


@pytest.mark.parametrize(
    ("theirs", "plain"),
    [
        (
            lambda q, i, x: T.set_subtensor(q[i], x) + q,
            lambda q, i, x: np.where(np.arange(4) == i, x, q) + q,
        ),
        (
            lambda q, i, x: T.inc_subtensor(q[1:3], x) - q,
            lambda q, i, x: np.array([0, x, x, 0]),
        ),
        (
            lambda q, i, x: T.inc_subtensor(q[T.cast(i, "int32")], x),
            lambda q, i, x: q + x * np.eye(4)[i],
        ),
        (lambda q, i, x: T.nnet.softmax(q * x)[0], lambda q, i, x: special.softmax(q * x)),
        (
            lambda q, i, x: T.clip(T.pow(q, 2) * T.sgn(x), -0.1, T.max(q)) + T.nnet.softplus(x),
            lambda q, i, x: np.clip(q**2 * np.sign(x), -0.1, q.max()) + np.log1p(np.exp(x)),
        ),
        (
            lambda q, i, x: T.stack([T.sum(q), T.argmax(q), T.and_(T.neq(i, 1), T.le(x, 0)), x]),
            lambda q, i, x: np.array([q.sum(), q.argmax(), i != 1 and x <= 0, x]),
        ),
    ],
)
def test_tensor_functions_traced_and_on_plain_numbers(theirs, plain, capsys):
    def learn(o, t, choice, x, q):
        out = theirs(q, choice, x)
        return q * 0.9 + o * np.arange(4) / 9, out

    table = dm.evaluate(dm.Model(learn, lambda q: [0.25] * 4, {"q": [0.3] * 4}), bandit(4, 8), {})
    states, outputs = (table.filter(regex=rf"^{name}_\d").to_numpy() for name in ("q", "out"))
    for q, out, choice, x in zip(states, outputs, table.choice, table.x, strict=True):
        np.testing.assert_allclose(out, plain(q, choice, x), atol=1e-12)
        checked = dm.model_check(learn, {"o": 0, "choice": choice, "x": x, "q": q})
        np.testing.assert_allclose(checked["out"], out, atol=1e-12)


def test_tensor_functions_on_python_floats():
    assert T.switch(T.eq(0.5, 0.5), T.maximum(1, 2.5), 0) == 2.5
    assert T.nnet.sigmoid(0.0) == 0.5
    assert list(T.exp(np.zeros(2))) == [1, 1]


def as_a_notebook_does(source, monkeypatch, remembered=None):
    name, names = "<cell-3>", {"__name__": "__main__"}
    lines = (remembered or source).splitlines(keepends=True)
    monkeypatch.setitem(linecache.cache, name, (len(source), None, lines, name))
    for statement in ast.parse(source).body:
        exec(compile(ast.Module([statement], []), name, "exec"), names)
    return names["learn"]


def test_a_notebook_cell(monkeypatch):
    monkeypatch.setattr(calls, "MAX_PATHS", 100)
    assert_as_python(as_a_notebook_does(CELL, monkeypatch), np.linspace(0, 1, 12), bandit(12))


def test_source_edited_after_it_ran_is_not_believed(monkeypatch):
    learn = as_a_notebook_does(CELL, monkeypatch, CELL.replace("q[i] > x", "q[i] < x"))
    assert_as_python(learn, np.linspace(0, 1, 6), bandit(6))


def test_no_source_at_all():
    names = {}
    exec(CELL, names)
    assert_as_python(names["learn"], np.linspace(0, 1, 6), bandit(6))
