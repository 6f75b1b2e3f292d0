"""From a model, data and settings to a checked `ParameterSpace`, ready for any method."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.engine.evaluation import check_faults
from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.preparation.tracing import trace
from dmpy_core.inference.settings import Settings
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.traced_model import TracedModel

MAX_DRAWS_HELD = 10**9


def prepare(
    model: Model | TracedModel,
    data: pd.DataFrame,
    settings: Settings,
    subjects: Sequence[Any] | None = None,
) -> ParameterSpace:
    """Every check of a model against data and settings that needs no fitting."""
    trials = Trials.of(data.copy(deep=False) if isinstance(data, pd.DataFrame) else data)
    traced = trace(model, trials)
    uses_priors = not settings.hierarchical and settings.method != "mle"
    space = ParameterSpace.of(traced, trials, settings.effects, uses_priors)
    if subjects is not None:
        subjects = [subjects] if isinstance(subjects, str) else list(subjects)
        positions = trials.subjects.get_indexer(subjects)
        if not len(positions) or positions.min() < 0:
            unknown = [name for name in subjects if name not in trials.subjects]
            raise DataError(f"`subjects` names {listing(unknown) or 'nobody'}, not in the data.")
        space = space.select(np.unique(positions))
    _check_level(space, settings)
    if subjects is None and not space.scored_counts.any():
        raise DataError(
            f"No trial can be scored: on every row {listing(r.name for r in traced.responses)} "
            "or a column that its prediction reads is missing, or `scored` is 0."
        )
    typical = np.zeros((space.size, len(space.subjects)))
    for name, value in traced.typical_values.items():
        typical[space.rows(name)[0]] = space.bounds(name).to_free(value)
    check_faults(space.kernel, typical)
    return space


def _check_level(space: ParameterSpace, settings: Settings) -> None:
    held = space.size * len(space.subjects) * settings.chains * settings.draws
    if held > MAX_DRAWS_HELD and settings.method not in ("mle", "map"):
        raise ConfigError(
            f"The draws would be {held:,} numbers, over the limit of {MAX_DRAWS_HELD:,}. Keep "
            "fewer `draws`: sampling thins by itself until it has converged."
        )
    if settings.hierarchical:
        return
    for name, effects in space.effects.items():
        between = [predictor.name for predictor in effects.covariates]
        if space.traced.parameters[name].shared:
            raise ConfigError(f"{name!r} is shared by all subjects, which needs hierarchical=True.")
        # A formula can serve both levels if it also has a term that varies within subjects.
        if between and not effects.within:
            raise ConfigError(
                f"The effect of {listing(between)} on {name!r} is between subjects, so it needs "
                "hierarchical=True. (A test on individual estimates ignores their uncertainty.)"
            )
