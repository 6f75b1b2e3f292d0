"""The `compare:` section of the config. Its keys are the options of `score` and `compare`."""

from typing import Literal

from pydantic import ConfigDict, Field

from dmpy_core.support.config import Section


class CompareSettings(Section, use_attribute_docstrings=True):
    """How models are scored and ranked."""

    model_config = ConfigDict(frozen=True)
    unknown_key = "{!r} is no option of a comparison."

    holdout: Literal["future", "subjects"] | None = None
    """Rank by prediction of each subject's later trials (`future`) or of a new subject
    (`subjects`), instead of by LOO or BIC."""
    future_share: float = Field(default=0.25, gt=0, lt=1)
    """The share of each subject's scored trials that `holdout: future` holds out."""
    folds: int = Field(default=10, ge=2, le=1000)
    """The most refits of a hierarchy that `holdout: subjects` may make."""
    remedy: bool = True
    """Compute LOO afresh for trials with a high Pareto k."""
    evidence: bool = True
    """Compute each subject's log evidence from individual fits, for random-effects model
    selection."""
    prior_count: float | None = Field(default=None, gt=0)
    """Each model's count in the Dirichlet prior of random-effects selection. By default 1 / models,
    as in the VBA toolbox; SPM uses 1."""
