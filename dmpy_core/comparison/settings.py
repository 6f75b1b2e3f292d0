"""The `compare:` section of the config. Its keys are the options of `score` and `compare`."""

from typing import Literal

from pydantic import ConfigDict, Field

from dmpy_core.support.config import Section


class CompareSettings(Section):
    """How models are scored and ranked."""

    model_config = ConfigDict(frozen=True)
    unknown_key = "{!r} is no option of a comparison."

    holdout: Literal["future", "subjects"] | None = Field(
        default=None,
        description="Rank by prediction of each subject's later trials (`future`) or of a new "
        "subject (`subjects`), instead of by LOO or BIC.",
    )
    future_share: float = Field(
        default=0.25,
        gt=0,
        lt=1,
        description="The share of each subject's scored trials that `holdout: future` holds out.",
    )
    folds: int = Field(
        default=10,
        ge=2,
        le=1000,
        description="The most refits of a hierarchy that `holdout: subjects` may make.",
    )
    remedy: bool = Field(
        default=True,
        description="Compute LOO afresh for trials with a high Pareto k.",
    )
    evidence: bool = Field(
        default=True,
        description="Compute each subject's log evidence from individual fits, for "
        "random-effects model selection.",
    )
    prior_count: float | None = Field(
        default=None,
        gt=0,
        description="Each model's count in the Dirichlet prior of random-effects selection. By "
        "default 1 / models, as in the VBA toolbox; SPM uses 1.",
    )
