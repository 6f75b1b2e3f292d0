"""What every script does around its step: the log, its problems, and files that appear whole."""

import gc
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from dmpy_core.errors import DmpyError, FitError
from dmpy_core.study.outline import Outline, digest
from dmpy_core.support.manifests import Manifests
from dmpy_core.support.writing import remove

_THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "NUMBA", "NUMEXPR", "RAYON")


class NoFitError(FitError):
    """A result cannot be made, since a fit has failed. That failure is recorded already."""


@dataclass
class Problems:
    """One job's rows of `problems.tsv`."""

    model: str = ""
    step: str = ""
    log: str = ""
    rows: list[dict[str, str]] = field(default_factory=list)

    def note(self, status: str, message: str, subject: str = "", **where: str) -> None:
        """Record that something has "failed" or is "flagged"."""
        row = {"model": self.model, "step": self.step, "subject": subject, **where}
        self.rows.append(row | {"status": status, "message": message})

    def explain(self, error: Exception) -> str:
        """Trouble with the machine is raised again, since another try may succeed."""
        if isinstance(error, OSError | MemoryError):
            raise error
        if isinstance(error, DmpyError):
            return str(error)
        traceback.print_exception(error)
        return f"Unexpected {type(error).__name__}: {error}. The traceback is in {self.log}."


@contextmanager
def running(
    snakemake: Any,
    rule: str,
    step: str = "",
    may_fail: bool = False,
    outline: Outline | None = None,
) -> Iterator[Any]:
    """Gives a job's `outline`, `problems` and `output`, whose paths are in a staging folder.

    What is written there is published with a manifest, which also holds the job's `facts`. If the
    study can go on without the step (`may_fail`), an error leaves its outputs empty.
    """
    outline = outline or Outline.load(snakemake.input.outline)
    name, log = ".".join([rule, *snakemake.wildcards]), snakemake.log[0]
    staging = outline.store / "staging" / name
    remove(staging)

    def staged(path: str) -> Path:
        root = "store" if Path(path).is_relative_to(outline.store) else "results"
        place = staging / root / Path(path).relative_to(outline.folders[root])
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    paths, failure = list(map(staged, snakemake.output)), None
    named = {key: staged(path) for key, path in snakemake.output.items() if isinstance(path, str)}
    problems = Problems(snakemake.wildcards.get("model", ""), step or rule, log)
    facts = {"key": snakemake.params.key, "problems": problems.rows, "opened": {}}
    job = SimpleNamespace(outline=outline, problems=problems, facts=facts, staging=staging)
    job.output, job.draft = SimpleNamespace(**named), outline.store / f"drafts/{name}.nc"
    with ExitStack() as stack:
        stack.callback(remove, staging)
        stack.enter_context(redirect_stderr(stack.enter_context(Path(log).open("w", buffering=1))))
        _isolate(stack.enter_context(tempfile.TemporaryDirectory(prefix="dmpy-")))
        _refuse_outdated(outline, snakemake.input)
        try:
            try:
                yield job
            except Exception as error:
                failure = problems.explain(error)
                if may_fail or not isinstance(error, NoFitError):
                    problems.note("failed", failure)
                remove(staging)
            for path in paths if may_fail or not failure else []:
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text("model\n" if path.suffix == ".tsv" else "")
            _publish(outline, name, staging, facts | {"failed": bool(failure) and not may_fail})
            remove(job.draft)
        except (DmpyError, OSError, MemoryError) as error:
            failure, may_fail = f"{type(error).__name__}: {error}", False
        for row in problems.rows:
            print(*filter(None, row.values()), sep=": ", file=sys.stderr)
        print(failure or "Done.", file=sys.stderr)
    gc.freeze()  # spares a last collection
    if failure and not may_fail:
        sys.exit(failure)


def _refuse_outdated(outline: Outline, inputs: list[str]) -> None:
    """If a scheduler loses a job, Snakemake may take the fit from before for its result."""
    store = Manifests(outline.store)
    for job in store.writers() if any(path.endswith(".nc") for path in inputs) else ():
        record = store.read(job)
        is_read = any(str(outline.store / name) in inputs for name in record["files"])
        if is_read and record["key"] != outline.jobs[job]["key"]:
            raise FitError(f"The job {job} has not run, so its fit is out of date. Run again.")


def _isolate(scratch: str) -> None:
    """Set up this process, before any array library is imported."""
    # Imports make many objects and little garbage, and a job is often as short as its imports.
    gc.set_threshold(100_000)
    # Our own threads use the job's cores. A library's would exceed them, and reorder its sums.
    os.environ.update({f"{pool}_NUM_THREADS": "1" for pool in _THREAD_POOLS}, ARROW_IO_THREADS="1")
    # PyTensor's cache is not made to be shared by unlike nodes. The kernel's own cache is.
    flags = [f"base_compiledir={scratch}", os.environ.get("PYTENSOR_FLAGS", "")]
    os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, flags))


def _publish(outline: Outline, name: str, staging: Path, facts: dict[str, Any]) -> None:
    results = Manifests(outline.results)
    if (staging / "results").exists():
        results.publish(name, staging / "results")
    else:
        results.withdraw(name)
    published = digest(results.read(name)["files"])
    Manifests(outline.store, is_private=True).publish(
        name, staging / "store", published=published, **facts
    )
