"""What the project's files say about its dependencies and its Pythons is so."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions

import grimp
import pytest
import yaml
from manual_blocks import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def imported_packages():
    for path in (ROOT / "dmpy_core").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_the_dependencies_are_what_the_package_imports():
    outside = set(imported_packages()) - sys.stdlib_module_names - {"dmpy_core"}
    owners = packages_distributions()
    imported = {canonicalize_name(owners[name][0]) for name in outside}
    imported.add("h5netcdf")  # xarray writes fits with it, and is given its name
    profiles = [path.read_text() for path in ROOT.glob("workflow/profiles/*/profile.yaml")]
    executors = {yaml.safe_load(text).get("executor") for text in profiles} - {None}
    plugins = {f"snakemake-executor-plugin-{name}" for name in executors}
    assert {Requirement(line).name for line in PROJECT["dependencies"]} == imported | plugins


def test_no_modules_import_each_other_in_a_cycle():
    """Imports within functions count too. A cycle raises an error that lists its modules."""
    graph = grimp.build_graph("dmpy_core", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules) > 100


def test_the_makefile_and_the_environment_have_the_allowed_pythons():
    versions = re.findall(r"^(?:OLD|NEW)EST_PYTHON := 3\.(\d+)$", read("Makefile"), re.MULTILINE)
    oldest, newest = map(int, versions)
    assert PROJECT["requires-python"] == f">=3.{oldest},<3.{newest + 1}"
    assert f"python=3.{oldest}" in yaml.safe_load(read("environment.yml"))["dependencies"]
    assert f"Python 3.{oldest} to 3.{newest}" in read("README.md")


def read(name):
    return (ROOT / name).read_text()


@pytest.mark.parametrize(
    "code",
    [
        "def test_it(reference): pass",
        "@pytest.mark.skipif(True, reason='no')\ndef test_it(): pass",
        "pytest.importorskip('no_such_module')",
    ],
)
def test_ci_fails_on_a_skip(code, tmp_path, monkeypatch):
    assert "export DMPY_FAIL_ON_SKIP=1" in read(".ci/run")
    (tmp_path / "conftest.py").write_text(read("tests/conftest.py"))
    (tmp_path / "test_it.py").write_text(f"import pytest\n{code}")
    monkeypatch.delenv("DMPY_REFERENCE_DATA", raising=False)
    monkeypatch.setenv("DMPY_FAIL_ON_SKIP", "1")
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert done.returncode and b"DMPY_FAIL_ON_SKIP is set" in done.stdout
