import inspect
import sys

import pytest

from dmpy_core.errors import ConfigError, ModelError
from dmpy_core.support.user_code import load_object


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_siblings_are_per_study_and_edits_are_seen(tmp_path, write):
    code = "from rates import RATE\n\ndef rate():\n    return RATE\n"
    write({"a/m.py": code, "a/rates.py": "RATE = 1", "b/m.py": code, "b/rates.py": "RATE = 2"})
    assert [load_object(f"{study}/m.py:rate", tmp_path)() for study in "ab"] == [1, 2]
    write({"b/rates.py": "RATE = 3"})
    assert load_object("b/m.py:rate", tmp_path)() == 3


def test_source_is_visible_and_no_real_module_is_replaced(tmp_path, write):
    source = "def draw():\n    import late_sibling\n    return late_sibling.X\n"
    write({"random.py": source, "late_sibling.py": "X = 4"})
    draw = load_object("random.py:draw", tmp_path)
    assert inspect.getsource(draw) == source
    assert draw() == 4
    assert hasattr(sys.modules["random"], "shuffle")


@pytest.mark.parametrize(
    ("reference", "code", "message"),
    [
        ("models:rw", "", "joined by a colon"),
        ("model.py:rw", "", "no file .*Did you mean 'models.py'"),
        ("models.py:two_rate", "two_rates = 1", "Did you mean 'two_rates'"),
        ("models.py:rw", "x = 1\ndef rw(:\n", "models.py, line 2: SyntaxError"),
        ("models.py:rw", "x = 1\nrw = 1 / 0\n", "models.py, line 2: ZeroDivisionError"),
    ],
)
def test_errors_name_the_place(tmp_path, write, reference, code, message):
    write({"models.py": code})
    with pytest.raises(ConfigError, match=message):
        load_object(reference, tmp_path)


def test_our_own_errors_keep_their_kind(tmp_path, write):
    write({"m.py": "from dmpy_core.errors import ModelError\nraise ModelError('no alpha')"})
    with pytest.raises(ModelError, match=r"m\.py, line 2: no alpha"):
        load_object("m.py:rw", tmp_path)
