"""Hashes of the code and the libraries that each stage of the workflow runs."""

import hashlib
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

import dmpy_core
from dmpy_core.study.outline import digest

_PACKAGE = Path(dmpy_core.__file__).parent
_NUMERICAL = ("numpy", "scipy", "pandas", "llvmlite", "formulaic", "pymc", "pytensor", "nutpie")
_LIBRARIES = (*_NUMERICAL, "matplotlib", "seaborn", "jinja2")
_SCORING = ("chance", "holdout", "integrands", "marginal", "pointwise", "stored_score")
# The code that each stage runs, as starts of paths. The code that reads the data and declares the
# models is left out, since the keys hold hashes of the numbers and traced models that it gives.
_FITS = (
    *("graph/", "language/", "engine/", "inference/", "support/parallel.py"),
    *("support/progress.py", "data/columns.py", "study/steps/fitting.py"),
    *(f"comparison/{name}.py" for name in (*_SCORING, "scoring", "settings")),
    *("data/values.py", "support/status.py", "study/stored_fits.py"),
)
_TABLES = (*_FITS, "comparison/", "data/", "support/writing.py", "study/steps/tables.py")
_SIMULATING = ("checks/", "simulation/", "tasks.py", "study/steps/simulations.py")
SOURCES = {
    "fits": _FITS,
    "tables": (*_TABLES, "study/steps/comparison.py"),
    "regressors": (*_TABLES, "study/steps/comparison.py", "regressors/"),
    "checks": (*_TABLES, *_SIMULATING, "support/user_code.py"),
    "report": ("",),
}
_TEXT_OR_COMMENT = re.compile(rb'(""".*?""")|\s+# [^\n]*', re.DOTALL)
# Where jobs run in an environment of their own, the Snakefile puts its versions here.
PINNED: dict[str, str] = {}
_installed = cache(version)


def versions() -> dict[str, str]:
    """By package, the version that jobs use."""
    used = {name: PINNED.get(name) or _installed(name) for name in ("snakemake", *_LIBRARIES)}
    return {"dmpy-core": dmpy_core.__version__} | used


def code_hash(stage: str) -> str:
    """A hash of the source and the libraries that can change the results of one of `SOURCES`."""
    libraries, used = _LIBRARIES if stage == "report" else _NUMERICAL, versions()
    return digest(_source_hash(stage), [used[name] for name in libraries])


@cache
def without_comments(source: bytes) -> bytes:
    """Python source as the keys see it, so that an edited comment redoes only the report."""
    return _TEXT_OR_COMMENT.sub(rb"\1", source)


@cache
def _source_hash(stage: str) -> str:
    found = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("[!.]*.*")):
        name = path.relative_to(_PACKAGE).as_posix()
        if name.startswith(SOURCES[stage]) and not re.search("^bundled/|^cli/|__pycache__", name):
            source = path.read_bytes()
            found.update(source if stage == "report" else without_comments(source))
    return found.hexdigest()
