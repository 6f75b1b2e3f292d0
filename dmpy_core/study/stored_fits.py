"""A model at each level of fitting, and stored fits put back on the study as it is now."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit, load
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.study.job import NoFitError

type ByLevel = Mapping[str, Mapping[str, Sequence[str]]]  # files, by model and level


def load_model(path: str) -> TracedModel:
    return TracedModel.from_json(Path(path).read_text(encoding="utf-8"))


def filled(paths: Iterable[str]) -> list[str]:
    """Without the empty files that stand for a step which failed."""
    return [path for path in paths if Path(path).stat().st_size]


def load_all(paths: Iterable[str]) -> list[Fit]:
    return list(map(load, filled(paths)))


def at_level(traced: TracedModel, level: str) -> TracedModel:
    """A subject who is fitted alone has nobody to share a parameter with."""
    if level == "hierarchical":
        return traced
    own = {name: replace(each, shared=False) for name, each in traced.parameters.items()}
    return replace(traced, parameters=own)


def used_fit(fits: Mapping[str, Sequence[str]], model: str, data: str) -> Fit:
    """The fit behind a model's trial table: that of the highest level which has not failed."""
    for parts in reversed(list(fits.values())):
        if (fit := current_fit(parts, model, data)) and fit.status != "failed":
            return fit
    raise NoFitError("There is no usable fit of this model.")


def current_fit(paths: Sequence[str], model: str, data: str) -> Fit | None:
    """One fit in the study's order, with today's data and model around the stored draws.

    A stored fit stays valid when onsets, other columns or the model's outputs change, so its own
    copies of those must never reach a result.
    """
    if not (parts := load_all(paths)):
        return None
    first, traced, trials = parts[0], load_model(model), Trials.of(pd.read_parquet(data))
    whole = ParameterSpace.of(
        at_level(traced, first.level), trials, first.settings.effects, first.space.uses_priors
    )
    places = trials.subjects.get_indexer([name for part in parts for name in part.space.subjects])
    space = whole if len(places) == len(trials.subjects) else whole.select(np.sort(places))
    if first.settings.hierarchical:
        return replace(first, space=space)
    return Fit.join(parts, space)
