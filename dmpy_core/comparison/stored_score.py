"""`Score`: the few numbers per trial and subject that a comparison needs, and their file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from dmpy_core.errors import FitError
from dmpy_core.inference.statistics.convergence import describe_troubled
from dmpy_core.support.status import Status, Verdict, worst
from dmpy_core.support.writing import appearing_whole

FORMAT_VERSION = 2
RESPONSE = "response_"  # starts the columns of `Score.trials` that hold responses


@dataclass
class Findings:
    """One subject's scores while they are being computed."""

    verdict: Verdict
    scored: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # positions of trials
    trials: dict[str, np.ndarray] = field(default_factory=dict)  # a value per scored trial
    totals: dict[str, float] = field(default_factory=dict)

    def doubt(self, status: str, message: str) -> None:
        """Take this status and message, if the status is graver than the subject's so far."""
        self.verdict = worst(self.verdict, Verdict(Status(status), message))


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """A fit's scores, small enough to store and to compare without the fit.

    `subjects` has a row per subject: `subject`, `status`, `message`, `n_trials` and its totals.
    `trials` has a row per scored trial of the subjects that did not fail, in the same order:
    `subject`, `trial` (from 1), `response_<name>` and the trial's scores.
    """

    model: str
    level: str
    method: str
    criterion: str  # the column of `subjects` that ranks models
    responses: dict[str, str]  # each one's likelihood
    n_parameters: int  # of one subject
    n_group_parameters: int
    good_k: float  # the highest Pareto k that can be trusted with this many draws
    reads_past_responses: bool
    fingerprint: str  # of the model and the settings
    subjects: pd.DataFrame
    trials: pd.DataFrame

    @property
    def status(self) -> Status:
        """The subjects' status if they all have the same, and otherwise "flagged"."""
        found = set(self.subjects.status)
        return Status(found.pop()) if len(found) == 1 else Status.FLAGGED

    @property
    def message(self) -> str:
        """What is wrong, or nothing."""
        is_troubled = self.subjects.status != Status.OK
        if not is_troubled.any():
            return ""
        if is_troubled.all() and self.subjects.message.nunique() == 1:
            return self.subjects.message.iloc[0]
        return describe_troubled(self.subjects)

    def select(self, names: Sequence[str]) -> "Score":
        """Only these subjects (IDs as text), in this order."""
        counts = self.subjects.n_trials.to_numpy()
        places = pd.Index(self.subjects.subject.astype(str)).get_indexer(list(names))
        rows = np.split(np.arange(counts.sum()), np.cumsum(counts)[:-1])
        kept = np.concatenate([np.empty(0, int), *(rows[place] for place in places)])
        return replace(
            self,
            subjects=self.subjects.iloc[places].reset_index(drop=True),
            trials=self.trials.iloc[kept].reset_index(drop=True),
        )

    @classmethod
    def join(cls, scores: Sequence["Score"]) -> "Score":
        """The scores of individual fits of one model to different subjects, as one."""
        if len(scores) == 1:
            return scores[0]
        kinds = {(each.level, each.criterion, each.fingerprint) for each in scores}
        names = pd.Index([str(name) for each in scores for name in each.subjects.subject])
        if len(kinds) != 1 or scores[0].level != "individual" or names.has_duplicates:
            raise FitError(
                "Only scores of individual fits of one model, with the same settings and "
                "different subjects, can be joined. Give other fits names of their own."
            )
        # A batch whose subjects all failed has no numbers, so it must not set the columns.
        fullest = max(scores, key=lambda each: len(each.subjects.columns))
        subjects = pd.concat([each.subjects for each in scores], ignore_index=True)
        trials = pd.concat([s.trials for s in scores if len(s.trials)] or [fullest.trials])
        return replace(
            fullest,
            subjects=subjects[fullest.subjects.columns],
            trials=trials.reset_index(drop=True),
        )

    def save(self, path: str | Path) -> None:
        """Write a NumPy archive that holds numbers and JSON only."""
        record = {name: value for name, value in vars(self).items() if name != "trials"}
        numbers = self.trials.drop(columns="subject")
        record |= {
            "version": FORMAT_VERSION,
            "subjects": self.subjects.to_dict("list"),
            "columns": list(numbers),
        }
        text = np.frombuffer(json.dumps(record, default=str).encode(), np.uint8)
        with appearing_whole(Path(path)) as partial, partial.open("wb") as file:
            np.savez(file, *(numbers[name].to_numpy() for name in numbers), record=text)

    @classmethod
    def load(cls, path: str | Path) -> "Score":
        """Read what `save` wrote, in this format or an earlier one."""
        try:
            with Path(path).open("rb") as file:
                stored = dict(np.lib.npyio.NpzFile(file))
            record = json.loads(stored["record"].tobytes())
            version = record.pop("version")
        except FileNotFoundError:
            raise FitError(f"There is no file {path}.") from None
        except (BadZipFile, KeyError, ValueError) as error:
            raise FitError(
                f"{path} is not a whole score saved by dmpy-core ({error}). Score the fit again."
            ) from None
        if version > FORMAT_VERSION:
            raise FitError(
                f"{path} is in format {version}, and this dmpy-core reads up to "
                f"{FORMAT_VERSION}. Upgrade dmpy-core."
            )
        if version == 1:
            record["reads_past_responses"] = False  # format 1 did not record it
        subjects = pd.DataFrame(record.pop("subjects"))
        columns = {name: stored[f"arr_{i}"] for i, name in enumerate(record.pop("columns"))}
        return cls(**record, subjects=subjects, trials=trial_frame(subjects, columns))

    def __repr__(self) -> str:
        total = self.subjects[self.criterion].sum(min_count=1)
        return (
            f"Score of {self.model}: {self.level} {self.method}, {len(self.subjects)} subjects, "
            f"{self.criterion} {total:.1f}\nStatus: {self.status}. {self.message}"
        )


def trial_frame(subjects: pd.DataFrame, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """`Score.trials`, from `Score.subjects` and columns that have a value per scored trial."""
    owners = subjects.subject.repeat(subjects.n_trials).reset_index(drop=True)
    return pd.DataFrame({"subject": owners, **columns})
