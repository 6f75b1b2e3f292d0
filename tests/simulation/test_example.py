import runpy
from pathlib import Path

DATA = Path(__file__).parents[2] / "data"


def test_the_script_reproduces_the_example_study(tmp_path):
    runpy.run_path(str(DATA / "make_example.py"))["write_example"](tmp_path)
    committed = {path.name: path.read_text() for path in (DATA / "example").glob("*.tsv")}
    assert len(committed) == 3
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == committed
