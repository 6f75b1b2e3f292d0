"""The `checks:` and `recovery:` sections of the config."""

from collections.abc import Iterable
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, field_validator

from dmpy_core.support.config import Columns, Section, as_list

_BUILT_IN = ("learning_curve", "response_curve", "outcome_curve", "win_stay", "lose_shift")


def _as_counts(value: Any) -> Any:
    return [value] if isinstance(value, int) else as_list(value)


Counts = Annotated[
    list[Annotated[int, Field(ge=2, le=100_000)]],
    Field(max_length=50),
    BeforeValidator(_as_counts, json_schema_input_type=list[int] | int),
]


class CheckSettings(Section, use_attribute_docstrings=True):
    """Predictive checks. What is left out is worked out from the models and the data."""

    prior: bool = True
    """Check the prior as well as the posterior."""
    closed_loop: bool = True
    """Let the model play the task, as well as predict one step ahead."""
    draws: int = Field(default=200, ge=20, le=10_000)
    """Replicated studies per check."""
    group: Columns | None = None
    """Columns that divide the subjects. By default, such factors in `effects`."""
    condition: Columns | None = None
    """Columns that divide a subject's trials. By default, such factors in `effects`."""
    runs: Columns | None = None
    """Columns whose change restarts a curve. By default, those that reset states."""
    stimulus: Columns | dict[str, Columns] | None = None
    """Columns that tell interleaved problems apart, for all responses or by response. By default,
    the cues that predictions read; `[]` for none."""
    trial: str | None = None
    """A column of numbers for the curves' x axis, such as trials since a reversal. By default, how
    often the stimulus has been shown in the run."""
    bins: int = Field(default=25, ge=1, le=1000)
    """The most points on a curve."""
    best_option: Columns | None = None
    """The column that holds the number of the best option (not whether the subject was right), or a
    column per option that holds its worth. By default `probability_<k>` or `mean_<k>`; without
    those, the option that has lately won most."""
    outcome_is: Literal["reward", "answer"] | None = None
    """`reward`: what the response earned. `answer`: what the response should have been. By default
    `answer` if the models learn from it without reading the response."""
    win_above: float | None = None
    """A reward above this is a win. By default the higher of a stimulus's two values; else above 0
    if some are not; else above the median."""
    statistics: dict[str, str] = Field(default={})
    """Your own, as `name: file.py:function`. Each takes a table of trials and returns a number, or
    several by name."""
    keep: Columns = Field(default=[])
    """Columns read after a response that did not depend on it."""

    @field_validator("statistics")
    @classmethod
    def _has_new_names(cls, statistics: dict[str, str]) -> dict[str, str]:
        for name in statistics.keys() & set(_BUILT_IN):
            raise ValueError(f"{name!r} is a built-in statistic. Give yours another name")
        return statistics


class RecoveryJob(NamedTuple):
    """One simulated study. A size of 0 is the design's own; replicates count from 1."""

    model: str
    subjects: int
    trials: int
    replicate: int


class RecoverySettings(Section, use_attribute_docstrings=True):
    """Parameter and model recovery."""

    parameters: bool = True
    """Refit the model that made the data."""
    models: bool = True
    """Fit every model, and see which is picked."""
    replicates: int = Field(default=10, ge=1, le=10_000)
    """Simulated studies per model and study size."""
    truth: Literal["fit", "prior"] | None = None
    """Where true values come from. By default the fit, if any."""
    values: dict[str, float | str] = Field(default={})
    """For a parameter, its true value or a distribution such as `Beta(2, 5)`, on the natural scale,
    instead of `truth`."""
    group_values: dict[str, dict[str, float]] = Field(default={})
    """For a parameter, true values by term of `group.tsv` (`mean`, `sd`, an effect), on the logit
    or log scale, instead of `truth`."""
    subjects: Counts = Field(default=[])
    """Numbers of subjects to try."""
    trials: Counts = Field(default=[])
    """Numbers of trials per run to try."""
    runs: int = Field(default=1, ge=1, le=1000)
    """Runs, where the task makes the design."""
    method: Literal["mcmc", "mle", "map", "vi", "em"] | None = None
    """How simulated data are fitted. By default as the fit, or `mcmc`."""
    hierarchical: bool | None = None
    """Whether in a hierarchy. By default as the fit, or not."""
    keep: Columns = Field(default=[])
    """Columns read after a response that did not depend on it."""

    def is_hierarchical(self, default: bool) -> bool:
        """As `hierarchical` says, or else as `method` implies, or else the `default`."""
        implied = {"mle": False, "map": False, "em": True}.get(self.method or "", default)
        return implied if self.hierarchical is None else self.hierarchical

    def jobs(self, models: Iterable[str]) -> list[RecoveryJob]:
        """Every unit of work, for the models of these names."""
        subjects, trials = (sorted(set(counts)) or [0] for counts in (self.subjects, self.trials))
        replicates = range(1, self.replicates + 1)
        return [RecoveryJob(*each) for each in product(models, subjects, trials, replicates)]
