"""Runs the manual's code. A block that starts with `# some/file.py` or `.yaml` is saved there."""

import re

import pytest
import yaml
from manual_blocks import BIN, ROOT, blocks, follow_tutorial, program, run_beside_the_example

import dmpy_core as dm
from dmpy_core.study.config import Config

PAGES = [ROOT / "README.md", ROOT / "config/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def pages_with(kind):
    pages = [page for page in PAGES if blocks(page, kind)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pages_with("python")
def test_python_blocks_run(page, tmp_path):
    run_beside_the_example(program(page), tmp_path)


@pages_with("yaml")
def test_yaml_blocks_are_valid_config(page):
    for _, code in blocks(page, "yaml"):
        fragment = yaml.safe_load(code)
        study = {"data": {"path": "trials.csv"}, "models": ["delta_rule", "pearce_hall"]} | fragment
        if "data" in fragment:
            study["data"] = {"path": "trials.csv"} | (fragment["data"] or {})
        if (wanted := fragment.get("regressors", {}).get("model")) not in (None, "best", "all"):
            study["models"] = fragment.get("models", {wanted: "delta_rule"})
        assert Config.model_validate(study).models


def test_the_tutorial_reaches_fsl_files_from_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(BIN), prepend=":")
    shown = follow_tutorial(ROOT / "docs/your-own-study.md", tmp_path)
    modulated = [name for name in shown.split() if name.endswith("_pe.txt")]
    assert len(modulated) == 2
    rows = (tmp_path / "results/regressors/asymmetric/fsl/sub-01" / modulated[0]).read_text()
    assert abs(sum(float(row.split()[2]) for row in rows.splitlines())) < 1e-3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_names_everything_public():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in dm.__all__ if not re.search(rf"`(dm\.)?{name}\b", page)] == []
    assert all(getattr(dm, name) is not None for name in dm.__all__)
