"""Stored fits, put back on the study's data and models as they are now."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit, load
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.study.job import NoFitError
from dmpy_core.support.status import Status


def filled(paths: Iterable[str]) -> list[str]:
    """The paths, without the empty files that stand for a step which failed."""
    return [path for path in paths if Path(path).stat().st_size]


def at_level(traced: TracedModel, level: str) -> TracedModel:
    """The model as it is fitted at a level: a subject who is fitted alone shares no parameter."""
    if level == "hierarchical":
        return traced
    own = {name: replace(each, shared=False) for name, each in traced.parameters.items()}
    return replace(traced, parameters=own)


@dataclass(frozen=True)
class StoredModel:
    """The paths of a traced model, of the study's data, and by level of the model's stored fits."""

    path: str
    data: str
    fits: Mapping[str, Sequence[str]]

    def traced(self, level: str = "hierarchical") -> TracedModel:
        """Read the model, as it is fitted at this level."""
        return at_level(TracedModel.from_json(Path(self.path).read_text(encoding="utf-8")), level)

    def fit(self, level: str) -> Fit | None:
        """A level's stored fits as one, in the study's order. None if all ended with an error.

        A stored fit stays valid when onsets, other columns or the model's outputs change, so its
        own copies of those are replaced by today's.
        """
        if not (parts := list(map(load, filled(self.fits[level])))):
            return None
        first, trials = parts[0], Trials.of(pd.read_parquet(self.data))
        effects, uses_priors = first.settings.effects, first.space.uses_priors
        space = ParameterSpace.of(self.traced(level), trials, effects, uses_priors)
        if level == "hierarchical":
            return replace(first, space=space)
        is_fitted = trials.subjects.isin([name for each in parts for name in each.space.subjects])
        fit = Fit.join(parts, space if is_fitted.all() else space.select(np.flatnonzero(is_fitted)))
        keys = " ".join(each.summary.key or "" for each in parts)
        return replace(fit, summary=replace(fit.summary, key=keys))

    def used_fit(self) -> Fit:
        """The fit behind the trial table: that of the highest level which has not failed."""
        for level in reversed(list(self.fits)):
            if (fit := self.fit(level)) and fit.status != Status.FAILED:
                return fit
        raise NoFitError("There is no usable fit of this model.")
