"""Runs the manual's code. A block that starts with `# some/file.py` or `.yaml` is saved there."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import dmpy_core as dm
from dmpy_core.study.config import Config

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "config/README.md", *sorted((ROOT / "docs").glob("*.md"))]
BIN = Path(sys.executable).parent


def blocks(page, *kinds):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(kind, code) for kind, code in found if kind in kinds]


def pages_with(kind):
    pages = [page for page in PAGES if blocks(page, kind)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout


@pages_with("python")
def test_python_blocks_run(page, tmp_path):
    run([BIN / "dmpy", "init", "."], tmp_path)
    (tmp_path / "page.py").write_text("\n\n".join(code for _, code in blocks(page, "python")))
    run([sys.executable, "page.py"], tmp_path)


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
    for kind, code in blocks(ROOT / "docs/your-own-study.md", "bash", "python", "yaml"):
        if saved := re.match(r"# (\S+\.(?:py|yaml))\n", code):
            (tmp_path / saved[1]).write_text(code)
        else:
            shown = run(
                ["bash", "-ec", code] if kind == "bash" else ["python", "-c", code], tmp_path
            )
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
