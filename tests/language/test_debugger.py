import math

import numpy as np
import pandas as pd
import pytest

import dmpy_core as dm
from dmpy_core.language.debugger import check_on_data


def rescorla_wagner(o, t, v, alpha):
    pe = o - v
    value = v + alpha * pe
    return (value, pe)


def two_rates(o, t, choice, q, gain, loss):
    pe = o - q[choice]
    if pe > 0:
        q[choice] += gain * pe
    else:
        q[choice] += loss * pe
    return q, pe


def softmax_c(v, c, b, m):
    b_m = b / (1 - m * c)
    return ((b_m * v).exp() / ((b_m * v).exp() + (b_m * (1 - v)).exp()), [b_m])


def line_with(text, part):
    (line,) = [line for line in text.splitlines() if part in line]
    return line


def test_statements_and_returns(capsys):
    returned = dm.model_check(rescorla_wagner, {"o": 1, "v": 0.5, "alpha": 0.3})
    assert returned == {"value": 0.65, "pe": 0.5}
    text = capsys.readouterr().out
    assert line_with(text, "inputs").endswith("o = 1, t = 0, v = 0.5, alpha = 0.3")
    assert line_with(text, "pe = o - v").endswith("pe = 0.5")
    assert line_with(text, "v + alpha * pe").endswith("value = 0.65")
    assert "NaN" not in text


def test_the_branch_taken_and_the_callers_array_is_kept(capsys):
    q = np.array([0.5, 0.5])
    returned = dm.model_check(two_rates, {"o": 0, "choice": 1, "q": q, "gain": 1, "loss": 0.2})
    assert (returned["q"].tolist(), q.tolist()) == ([0.5, 0.4], [0.5, 0.5])
    text = capsys.readouterr().out
    assert line_with(text, "if pe > 0").endswith("False: not taken")
    assert line_with(text, "+= loss").endswith("q = [0.5, 0.4]")
    assert "+= gain" not in text


def test_the_first_infinity_alone_is_pointed_at(capsys):
    returned = dm.model_check(softmax_c, {"v": 0.5, "c": 1, "b": 2, "m": 1})
    assert returned["b_m"] == math.inf
    assert "b_m = b / (1 - m * c)" in line_with(capsys.readouterr().out, "first NaN or infinity")


def test_a_failure_keeps_the_steps_before_it(capsys):
    def fails(v):
        w = v - 1
        return math.log(w)

    with pytest.raises(dm.ModelError, match=r"(?s)ValueError.*math\.log\(w\)"):
        dm.model_check(fails, {"v": 0.5})
    assert "w = -0.5" in capsys.readouterr().out


def test_whole_numbers_index_repeat_and_keep_their_methods():
    def uses(o, t, choice):
        others = np.arange(3.0)[np.array([choice != 0, choice != 1, choice != 2])]
        decay, listed = (-0.5 * o).exp(), [1.5] * choice
        return others, decay, np.array(listed)[np.array([choice - 1])].sum()

    returned = dm.model_check(uses, {"o": 2, "choice": 1})
    assert returned["others"].tolist() == [0, 2]
    assert (returned["decay"], returned["result_3"]) == (math.exp(-1), 1.5)


def test_wrong_values():
    with pytest.raises(dm.ConfigError, match="Give a value for 'c'"):
        dm.model_check(softmax_c, {"v": 0.5, "b": 1, "m": 0})
    with pytest.raises(dm.ConfigError, match="Did you mean 'alpha'"):
        dm.model_check(rescorla_wagner, {"o": 1, "v": 0.5, "alhpa": 0.3})


def test_without_source(capsys):
    names = {}
    exec("def f(o, t, v):\n    pe = o - v\n    big = pe / t\n    return v + pe, pe", names)
    assert dm.model_check(names["f"], {"o": 1, "v": 0.25}) == {"result_1": 1, "pe": 0.75}
    assert "big = inf" in line_with(capsys.readouterr().out, "first NaN")


def test_first_trials_of_the_data():
    def choose(q, cue):
        return q[1] if cue == "go" else 0.5

    model = dm.Model(
        two_rates, choose, {"q": [0.5, 0.5]}, {"gain": 0.5, "loss": dm.Parameter(0, 1)}
    )
    data = pd.DataFrame({"subject": "s1", "choice": 1, "outcome": [1, None, 1, 1], "cue": "go"})
    head, first, second, third = check_on_data(dm.trace(model, data), data).split("\n\n")
    assert "loss = 0.5" in head
    assert line_with(first, "+= gain").endswith("q = [0.5, 0.75]")
    assert "learning: skipped" in second
    assert third.startswith("subject s1, trial 3")
    assert line_with(third, "cue == 'go'").endswith("True: taken")
    assert line_with(third, "+= gain").endswith("q = [0.5, 0.875]")
