"""The config's keys. Their docstrings are the descriptions in its JSON schema."""

import re
from dataclasses import fields
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator

from dmpy_core.checks.settings import CheckSettings, RecoverySettings
from dmpy_core.comparison.settings import CompareSettings
from dmpy_core.data.settings import DataSettings
from dmpy_core.errors import did_you_mean
from dmpy_core.inference.settings import FitOptions, HierarchicalMethod, IndividualMethod, Settings
from dmpy_core.regressors.settings import RegressorSettings
from dmpy_core.support.config import Columns, Section, as_list

_MAX_MODELS = 200


def _switch(section: Any) -> BeforeValidator:
    """true stands for the section's defaults, and false for leaving it out."""
    return BeforeValidator(
        lambda given: {} if given is True else None if given is False else given,
        json_schema_input_type=section | bool | None,
    )


class Span(Section):
    """The values that a column may hold."""

    lower: float = Field(description="The lowest value.")
    upper: float = Field(description="The highest value.")


Coding = dict[str, Annotated[list[float], Field(min_length=1)] | Span]


class ParameterChange(TypedDict, total=False):
    """What a variant changes in a parameter. Keys that are left out stay as they are."""

    lower: Annotated[float | None, Field(description="The lower bound; null for none.")]
    upper: Annotated[float | None, Field(description="The upper bound; null for none.")]
    prior: Annotated[str | None, Field(description="The prior of individual fits.")]
    group_mean: Annotated[str | None, Field(description="The prior of the group's mean.")]
    group_sd: Annotated[str | None, Field(description="The prior of the group's spread.")]
    effect: Annotated[str | None, Field(description="The prior of each effect on it.")]
    shared: Annotated[bool, Field(description="One value for all subjects of a hierarchy.")]


class ModelEntry(Section, use_attribute_docstrings=True):
    """A model, with any changes that make it a variant."""

    base: str = ""
    """A built-in model, file.py:name, or another entry. By default, the built-in of this name."""
    parameters: dict[str, float | Literal["free", "shared"] | ParameterChange] = Field(default={})
    """By parameter: a number fixes it; `shared` gives all subjects one value; `free` undoes
    either; a mapping sets bounds and priors."""
    options: int | None = None
    """The number of options, where the data do not settle it."""
    coding: Coding = Field(default={})
    """By column, the values that are meant: a list, or lower and upper."""
    reset_on: Columns | dict[str, Columns] | None = None
    """The columns whose change resets this model's states."""
    bind: dict[str, str] = Field(default={})
    """For an argument, the column, state or parameter it stands for."""
    as_written: bool | None = None
    """Fit the model even if the data fit far better with the options, or the outcome's meaning,
    the other way round."""
    effects: dict[str, str | None] = Field(default={})
    """Formulas for this model alone; null drops the study's formula."""


class FitSection(Section, FitOptions, use_attribute_docstrings=True):  # type: ignore[misc]
    """How every model is fitted."""

    individual: IndividualMethod | None = "mcmc"
    """The method for each subject alone; null for no such fits."""
    hierarchical: HierarchicalMethod | None = "mcmc"
    """The method for all subjects together; null for no such fit."""
    subjects_per_job: int = Field(default=64, ge=1)
    """The most subjects in one job of individual fits."""
    chains_as_jobs: bool = False
    """Run each chain of a hierarchical `mcmc` fit as its own job."""

    @field_validator("individual", "hierarchical", mode="before")
    @classmethod
    def _none_however_spelt(cls, given: Any) -> Any:
        """Snakemake's --config gives nested values as text."""
        return None if str(given).lower() in ("none", "null", "false") else given

    @property
    def levels(self) -> list[str]:
        """Those of "individual" and "hierarchical" that have a method."""
        return [level for level in ("individual", "hierarchical") if getattr(self, level)]

    def options(self, is_group: bool) -> dict[str, Any]:
        """The `FitOptions` of a hierarchy, or of individual fits, as keywords of `dm.fit`."""
        given = {each.name: getattr(self, each.name) for each in fields(FitOptions)}
        return given | {"correlated": self.correlated and is_group}

    def settings(self, level: str, seed: int, effects: dict[str, str]) -> Settings:
        """How a model with these formulas is fitted at a level."""
        is_group = level == "hierarchical"
        return Settings(getattr(self, level), is_group, seed, effects, **self.options(is_group))

    @model_validator(mode="after")
    def _can_be_done(self) -> Self:
        if self.correlated and not self.hierarchical:
            raise ValueError("`correlated` needs a `hierarchical` method")
        if self.chains_as_jobs and (self.hierarchical != "mcmc" or self.sampler == "nuts"):
            raise ValueError("`chains_as_jobs` needs `hierarchical: mcmc`, without `sampler: nuts`")
        if not self.levels:
            raise ValueError("`individual` and `hierarchical` are both null: give one a method")
        for level in self.levels:
            self.settings(level, 0, {})
        return self


class ReadyTask(BaseModel, extra="allow"):
    """One of `dm.tasks`. Keys beside `name` are its arguments."""

    name: str = Field(description="The task's name, such as reversal_bandit.")


_ModelsAsWritten = dict[str, str | ModelEntry | None] | list[str] | str


class Config(Section, use_attribute_docstrings=True):
    """A study: its data, its models, and what to compute."""

    data: DataSettings | None = None
    """Where the behaviour is, and how to understand it. Leave it out to size a study by
    `recovery` alone."""
    reset_on: Columns | None = None
    """Columns whose change resets the states of models that do not say."""
    options: int | None = None
    """The number of options, for models that do not say."""
    coding: Coding = Field(default={})
    """As a model's `coding`, for each model whose own admits it."""
    models: dict[str, str | ModelEntry]
    """By name: a built-in model, file.py:name, or a variant."""
    fit: FitSection = FitSection()
    """How every model is fitted."""
    effects: dict[str, str] = Field(default={})
    """A formula by parameter, for each model in which it is free."""
    compare: CompareSettings = CompareSettings()
    """How models are scored and ranked."""
    task: str | ReadyTask | None = None
    """What answers simulated choices: file.py:function, or one of `dm.tasks`."""
    checks: Annotated[CheckSettings | None, _switch(CheckSettings)] = None
    """Predictive checks: true, or their settings."""
    recovery: Annotated[RecoverySettings | None, _switch(RecoverySettings)] = None
    """Parameter and model recovery: true, or their settings."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Decides every random number."""
    regressors: RegressorSettings = RegressorSettings()
    """The fMRI regressors to write."""
    results: str = Field(default="results", pattern=r"^[^{}<>]+$")
    """The folder for results."""

    def recovery_arguments(self) -> tuple[RecoverySettings, dict[str, Any]]:
        """The settings and keywords of `recover`. With no data, `fit` says how to fit."""
        recovery, fit = self.recovery or RecoverySettings(), self.fit
        compare = self.compare.model_dump(exclude={"prior_count"})  # which picks no model
        options = {"seed": self.seed, "compare_options": compare}
        if self.data:
            return recovery, options
        is_group = recovery.is_hierarchical(default=bool(fit.hierarchical))
        method = recovery.method or (fit.hierarchical if is_group else fit.individual) or "mcmc"
        options |= {"fit_options": fit.options(is_group), "effects": self.effects}
        return recovery.model_copy(update={"hierarchical": is_group, "method": method}), options

    @field_validator("models", mode="before", json_schema_input_type=_ModelsAsWritten)
    @classmethod
    def _name_every_model(cls, given: Any) -> Any:
        if isinstance(given, str | list):
            references = as_list(given)
            if not all(isinstance(each, str) for each in references):
                raise ValueError("write each model as `name: ...`, with no dash in front")
            given = {each.rpartition(":")[2].strip(): each for each in references}
            if len(given) < len(references):
                raise ValueError("two models have the same name: write each as `name: ...`")
        if not isinstance(given, dict):
            return given
        return {
            str(name): {"base": str(name)} | entry if isinstance(entry, dict) else entry or name
            for name, entry in given.items()
        }

    @field_validator("models")
    @classmethod
    def _names_suit_files(cls, models: dict[str, Any]) -> dict[str, Any]:
        if not 1 <= len(models) <= _MAX_MODELS:
            raise ValueError(f"there are {len(models)} models: give from 1 to {_MAX_MODELS}")
        taken = {"best", "all"}
        for name in models:
            if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name):
                raise ValueError(
                    f"{name!r} names files, so keep it to 60 plain letters, digits, _ and -"
                )
            if name.lower() in taken:
                raise ValueError(f"the name {name!r} is taken (letter case aside): choose another")
            taken.add(name.lower())
        return models

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        recovery, known = self.recovery, ["best", "all", *self.models]
        if (wanted := self.regressors.model) not in known:
            raise ValueError(
                f"`regressors.model` is {wanted!r}.{did_you_mean(wanted, known)} "
                f"Give one of: {', '.join(known)}"
            )
        if recovery and not (recovery.parameters or (recovery.models and len(self.models) > 1)):
            raise ValueError("`recovery` needs `parameters`, or `models` with two or more models")
        if self.data is not None:
            return self
        if not (recovery and recovery.subjects and recovery.trials):
            raise ValueError(
                "`data` is missing. Add `data: {path: ...}`; or, to size a study that has no data "
                "yet, give `recovery` the numbers of `subjects` and `trials` to try"
            )
        own_effects = any(getattr(entry, "effects", None) for entry in self.models.values())
        if self.checks or self.regressors.events or own_effects or recovery.truth == "fit":
            raise ValueError(
                "`checks`, `regressors`, a model's own `effects` and `truth: fit` need `data`"
            )
        return self
