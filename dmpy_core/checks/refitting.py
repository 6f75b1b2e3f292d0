"""Fits to simulated data, where a failure is a result and not an error."""

import warnings
from dataclasses import asdict, replace

import pandas as pd

from dmpy_core.errors import DataError, FitError
from dmpy_core.inference.fitting import FitWarning, fit
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.settings import Settings


def refit(
    space: ParameterSpace, data: pd.DataFrame, settings: Settings, cores: int | None
) -> Fit | str:
    """The fit of the space's model to these data, or the message of the error that stopped it."""
    if not settings.hierarchical:
        # Effects between subjects shape the true values, but an individual fit has none.
        within = {n: f for n, f in settings.effects.items() if space.effects[n].within}
        settings = replace(settings, effects=within)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        try:
            return fit(space.traced, data, **asdict(settings), cores=cores, progress=False)
        except (DataError, FitError) as error:
            return str(error)
