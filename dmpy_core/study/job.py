"""What every job does around its step: it keeps a log, and publishes whole files and a record."""

import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import asdict
from pathlib import Path

from dmpy_core.errors import DmpyError, FitError
from dmpy_core.study.outline import JobRecord, Outline, Problem, digest
from dmpy_core.support.manifests import Manifests
from dmpy_core.support.status import Status
from dmpy_core.support.writing import remove


class NoFitError(FitError):
    """A result cannot be made, since a fit has failed. That failure is recorded already."""


class Job:
    """A job of the outline. Its `step` labels its problems, and is by default its rule's name."""

    def __init__(self, outline: Outline, name: str, model: str = "", step: str = "") -> None:
        self.outline, self.name, self.model = outline, name, model
        self.step, self.record = step or name.partition(".")[0], JobRecord(outline.keys[name])
        self.staging = outline.store / "staging" / name
        self.draft = outline.store / f"drafts/{name}.nc"  # outlasts a kill, unlike `staging`
        self.output: dict[str, Path] = {}  # where to write each named output

    def note(self, status: Status, message: str, subject: str = "", **where: str) -> None:
        """Record a problem. `where` may give another `model` or `step`."""
        problem = Problem(self.model, self.step, subject, status, message)
        self.record.problems.append(problem._replace(**where))  # type: ignore[arg-type]

    def explain(self, error: Exception) -> str:
        """An error's message. Trouble with the machine is raised again: another try may succeed."""
        if isinstance(error, OSError | MemoryError):
            raise error
        if isinstance(error, DmpyError):
            return str(error)
        traceback.print_exception(error)
        log = self.outline.log(self.name)
        return f"Unexpected {type(error).__name__}: {error}. The traceback is in {log}."

    @contextmanager
    def running(
        self, outputs: Sequence[str], named: Mapping[str, str], fatal: tuple[type, ...]
    ) -> Iterator[None]:
        """Run a step that writes under `staging`, and then publish its files.

        An error of a `fatal` kind ends the process with a failure. Any other is recorded, and
        leaves the `outputs` empty, so that the rest of the study goes on.
        """
        remove(self.staging)
        self.output = {key: self._staged(path) for key, path in named.items()}
        failure = ""
        with self.outline.log(self.name).open("w", buffering=1) as log, redirect_stderr(log):
            try:
                try:
                    yield
                except Exception as error:
                    failure = self.explain(error) if isinstance(error, fatal) else ""
                    if not (failure and isinstance(error, NoFitError)):
                        self.note(Status.FAILED, failure or self.explain(error))
                    remove(self.staging)
                self._publish([] if failure else outputs)
            except (DmpyError, OSError, MemoryError) as error:
                failure = f"{type(error).__name__}: {error}"
            remove(self.staging)
            for row in self.record.problems:
                print(*filter(None, row), sep=": ", file=log)
            print(failure or "Done.", file=log)
        if failure:
            sys.exit(failure)

    def _staged(self, path: str) -> Path:
        root = "store" if Path(path).is_relative_to(self.outline.store) else "results"
        place = self.staging / root / Path(path).relative_to(self.outline.folders[root])
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def _publish(self, outputs: Sequence[str]) -> None:
        for path in map(self._staged, outputs):
            if not path.exists():
                path.write_text("model\n" if path.suffix == ".tsv" else "")
        results = Manifests(self.outline.results)
        if (self.staging / "results").exists():
            results.publish(self.name, self.staging / "results")
        else:
            results.withdraw(self.name)
        self.record.published = digest(results.read(self.name)["files"])
        store = Manifests(self.outline.store, is_private=True)
        store.publish(self.name, self.staging / "store", record=asdict(self.record))
        remove(self.draft)
