"""Fits to simulated data, whose failures are results."""

import warnings
from dataclasses import asdict, replace

import pandas as pd

from dmpy_core.errors import DataError, FitError
from dmpy_core.inference.fitting import FitWarning, fit
from dmpy_core.inference.layout import Layout
from dmpy_core.inference.results import Fit
from dmpy_core.inference.settings import Settings


def refit(layout: Layout, data: pd.DataFrame, settings: Settings, cores: int | None) -> Fit | str:
    """The fit of the layout's model, or why there is none."""
    if not settings.hierarchical:
        # Effects between subjects shape the true values, but an individual fit has none.
        within = {n: f for n, f in settings.effects.items() if layout.effects[n].within}
        settings = replace(settings, effects=within)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        try:
            return fit(layout.traced, data, **asdict(settings), cores=cores, progress=False)
        except (DataError, FitError) as error:
            return str(error)
