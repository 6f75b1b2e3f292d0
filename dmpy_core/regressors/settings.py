"""The `regressors:` section of the config."""

import re
import unicodedata
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from dmpy_core.data.settings import ExclusionEntry, Value
from dmpy_core.regressors.formats import SELECTABLE
from dmpy_core.support.config import Section

Level = bool | Literal["run", "subject"]
Unit = Literal["s", "ms"]
# Safe as a file name, an AFNI label and a term of a nilearn contrast.
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=40)]

LONGEST_EVENT = 999  # seconds; AFNI takes no longer block
MISSED, NO_VALUE = "_missed", "_no_value"
# These mean something else to BIDS, to nilearn or in our own tables.
_RESERVED = {"constant", "time", "trial_type", "trial_in_run", "response_time", "stim_file"}
# Each transform of a modulator: in words, and as a function of an array.
_TRANSFORMS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "signed": ("{}", lambda x: x),
    "absolute": ("the absolute value of {}", lambda x: abs(x)),
    "positive": ("max({}, 0)", lambda x: x.clip(min=0)),
    "negative": ("min({}, 0)", lambda x: x.clip(max=0)),
}


def _one_as_list(given: object) -> object:
    return [given] if isinstance(given, str | dict) else given


def ascii_words(text: str) -> list[str]:
    """The runs of plain letters and digits in `text`, accents removed."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.findall(r"[A-Za-z0-9]+", plain)


class Modulator(Section, use_attribute_docstrings=True):
    """A column whose values scale an event's response, trial by trial."""

    column: str
    """An output of the model, such as `pe`, or a data column."""
    transform: Literal["signed", "absolute", "positive", "negative", "split"] = "signed"
    """`positive` is max(x, 0), `negative` is min(x, 0), and `split` gives both."""
    index: str | None = None
    """For a vector: the column that picks its element on each trial. `{column: q, index: choice}`
    is the chosen option's value."""
    name: Name | None = None
    """Its name in the files; by default from `column`."""


class Term(NamedTuple):
    """One modulated regressor: a `split` modulator makes two."""

    regressor: str
    modulator: Modulator
    transform: str

    def apply(self, values: Any) -> Any:
        """The transform of an array of the modulator's values."""
        return _TRANSFORMS[self.transform][1](values)

    def describe(self) -> str:
        """Its values before centring, in words, such as "the absolute value of q[choice]"."""
        column, index = self.modulator.column, self.modulator.index
        return _TRANSFORMS[self.transform][0].format(f"{column}[{index}]" if index else column)


class Comparison(Section, use_attribute_docstrings=True):
    """Limits on a column's value; all that are given must hold."""

    above: float | None = None
    """Greater than this."""
    below: float | None = None
    """Less than this."""
    at_least: float | None = None
    """This or greater."""
    at_most: float | None = None
    """This or less."""
    other_than: list[Value] | None = None
    """None of these values."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError("give above, below, at_least, at_most or other_than")
        return self


class Event(Section, use_attribute_docstrings=True):
    """A moment of each trial, such as the choice or the feedback."""

    onset: str
    """The column of onsets, counted from the start of the run."""
    duration: Annotated[float, Field(ge=0, le=LONGEST_EVENT)] | str = 0.0
    """A column, or a number of seconds; 0 is an impulse."""
    modulators: Annotated[list[str | Modulator], BeforeValidator(_one_as_list)] = Field(default=[])
    """Columns by name, or with `transform`, `index` and `name`."""
    where: dict[str, Value | list[Value] | Comparison] = Field(default={})
    """Keeps the trials whose columns have this value, one of these, or limits."""
    responses: list[str] | None = None
    """A trial is missed when one of these columns is empty. By default the model's responses; with
    `[]` no trial is missed."""
    onset_unit: Unit = "s"
    """Unit of the `onset` and `scan_start` columns."""
    duration_unit: Unit = "s"
    """Unit of the `duration` column."""

    def terms(self, event_name: str) -> list[Term]:
        """The modulated regressors of this event, in the order given."""
        terms = []
        for given in self.modulators:
            modulator = Modulator(column=given) if isinstance(given, str) else given
            split = modulator.transform == "split"
            words = ascii_words(f"{modulator.column} {modulator.index or ''}")
            stem = modulator.name or "_".join(words)[:40] or "modulator"
            for transform in ("positive", "negative") if split else (modulator.transform,):
                needs_suffix = split or (transform != "signed" and not modulator.name)
                suffix = f"_{transform}" if needs_suffix else ""
                terms.append(Term(f"{event_name}_{stem}{suffix}", modulator, transform))
        return terms


class RegressorSettings(Section, use_attribute_docstrings=True):
    """Which model's outputs become fMRI regressors, at which events, and in which files."""

    model: str = "best"
    """`best`, a model's name, or `all`."""
    parameters: Literal["subject", "group"] = "subject"
    """Run the model with each subject's parameters, or the group's."""
    events: dict[Name, Event] = Field(default={})
    """The events of a trial, by name. With none, no regressors are written."""
    exclude: list[ExclusionEntry] = Field(default=[])
    """Subjects, sessions or runs that get no files, as for motion. The model still learns from
    their trials, and is fitted to them."""
    center: Level = True
    """Subtract each modulator's mean: per `run` (true), `subject`, or not."""
    scale: Level = False
    """Divide each modulator by its SD: per `run` (true), `subject`, or not."""
    onset_shift: float = 0.0
    """Seconds added to every onset."""
    dropped_volumes: int = Field(default=0, ge=0)
    """Volumes removed from each run's start; onsets move back by this x tr."""
    scan_start: str | None = None
    """A column holding the time of each run's first volume, to subtract."""
    run_column: str | None = None
    """The column that tells scanner runs apart, if it is not `run`."""
    task: str = Field(default="learning", pattern=r"^[A-Za-z0-9]+$", max_length=40)
    """The task label in file names, for data that are not BIDS."""
    formats: list[Literal[*SELECTABLE]] = SELECTABLE  # type: ignore[valid-type]
    """The folders to write."""
    tr: float | None = Field(default=None, ge=0.05, le=60)
    """Repetition time, in seconds."""
    volumes: Annotated[int, Field(ge=2)] | str | None = None
    """Volumes kept per run: a number or a column. With `tr`, convolved time series are written."""
    hrf: Literal["spm", "glover"] = "spm"
    """The response function for convolved series and collinearity."""
    slice_time_ref: float = Field(default=0.0, ge=0, le=1)
    """When in each TR the convolved series are sampled, 0 to 1."""

    @model_validator(mode="after")
    def _volumes_need_a_tr(self) -> Self:
        for key in ("volumes", "dropped_volumes"):
            if getattr(self, key) and self.tr is None:
                raise ValueError(f"`{key}` needs `tr`, the repetition time in seconds")
        return self

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        taken = set(_RESERVED)
        for name, event in self.events.items():
            modulated = [term.regressor + end for term in event.terms(name) for end in ("", "_raw")]
            for regressor in (name, name + MISSED, name + NO_VALUE, *modulated):
                if regressor.lower() in taken:
                    raise ValueError(
                        f"event {name!r} would make a regressor called {regressor!r}, and that "
                        "name is taken (letter case aside). Rename the event, or give the "
                        "modulator a `name`"
                    )
                taken.add(regressor.lower())
        return self

    def describe_treatment(self) -> str:
        """What is done to modulators, as words that can follow "They were"."""
        steps = []
        for step, level in (("centred", self.center), ("divided by the SD", self.scale)):
            unit = "subject" if level == "subject" else "run"
            steps.append(f"{step} within each {unit}" if level else f"not {step}")
        return f"{', '.join(steps)} and not orthogonalised"

    @property
    def total_shift(self) -> float:
        """Seconds added to every onset, dropped volumes included."""
        return self.onset_shift - self.dropped_volumes * (self.tr or 0.0)
