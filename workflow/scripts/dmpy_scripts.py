"""What the scripts share. Each imports this first, since it sets up the job's process."""

import gc
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

# Imports make many objects and little garbage, and a job is often as short as its imports.
gc.set_threshold(100_000)
# Our own threads use the job's cores. A library's would exceed them, and reorder its sums.
for _pool in ("OMP", "OPENBLAS", "MKL", "NUMBA", "NUMEXPR", "RAYON"):
    os.environ[f"{_pool}_NUM_THREADS"] = "1"
os.environ["ARROW_IO_THREADS"] = "1"
# A job's conda environment holds only libraries. Our code lies above this folder.
for _folder in Path(__file__).resolve().parents:
    if (_folder / "dmpy_core/__init__.py").exists():
        sys.path.append(str(_folder))
        break

from dmpy_core.study.job import Job  # noqa: E402
from dmpy_core.study.outline import Outline  # noqa: E402


@contextmanager
def running(snakemake, rule, step="", fatal=(Exception,), outline=None):
    """Gives the script's `Job`, and publishes its files. See `Job.running` for `fatal`."""
    outline = outline or Outline.load(snakemake.input.outline)
    name = ".".join([rule, *snakemake.wildcards])
    job = Job(outline, name, snakemake.wildcards.get("model", ""), step)
    for path in snakemake.input:
        # If a scheduler loses a job, Snakemake may take the fit from before for its result.
        if path.endswith((".nc", ".npz")) and not outline.record(maker := _maker_of(path)):
            sys.exit(f"The job {maker} has not run, so its fit is out of date. Run again.")
    named = {key: path for key, path in snakemake.output.items() if isinstance(path, str)}
    # PyTensor's cache is not made to be shared by unlike nodes. The kernel's own cache is.
    with tempfile.TemporaryDirectory(prefix="dmpy-") as scratch:
        flags = [f"base_compiledir={scratch}", os.environ.get("PYTENSOR_FLAGS", "")]
        os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, flags))
        with job.running(snakemake.output, named, fatal):
            yield job
    gc.freeze()  # spares a last collection


def _maker_of(stored):
    """The job that writes a stored fit or score."""
    kind, model, part, _ = Path(stored).parts[-4:]
    if kind == "scores":
        return f"score.{model}.{part}"
    if part == "hierarchical":
        return f"fit_hierarchy.{model}"
    return f"{'fit_chain' if part.startswith('chain') else 'fit_subjects'}.{model}.{part}"


def holds_todays_study(job, stored):
    """Whether a stored fit was made from the very data and model that the study has now."""
    made_for = job.outline.record(_maker_of(stored)).study_key
    return made_for == job.outline.keys["prepare"] and Path(stored).stat().st_size > 0


def level_of(stored):
    """The level of a stored fit or score, which lies at {model}/{part}/."""
    return "hierarchical" if Path(stored).parent.name == "hierarchical" else "individual"


def grouped(stored):
    """Stored fits or scores by model and level."""
    groups = {}
    for path in stored:
        groups.setdefault(Path(path).parts[-3], {}).setdefault(level_of(path), []).append(path)
    return groups


def stored_models(given):
    """By name, a `StoredModel` for each of a rule's inputs `models`, or for its `model`."""
    from dmpy_core.study.stored_fits import StoredModel

    fits = grouped(given.get("fits", []))
    paths = {Path(path).stem: path for path in given.get("models") or [given.model]}
    data = given.get("data") or ""
    return {name: StoredModel(path, data, fits.get(name, {})) for name, path in paths.items()}
