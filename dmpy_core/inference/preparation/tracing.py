"""Makes a model ready to be fitted to a study."""

import pandas as pd

from dmpy_core.inference.preparation.default_priors import with_default_priors
from dmpy_core.inference.preparation.rival_codings import refuse_if_a_rival_fits_better
from dmpy_core.language.checked_graph import trace_likelihood
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.traced_model import TracedModel


def trace(model: Model | TracedModel, data: pd.DataFrame | Trials) -> TracedModel:
    """Check a model against data, and give it, with all its priors, in the form that is stored."""
    trials = data if isinstance(data, Trials) else Trials.of(data)
    traced = with_default_priors(trace_likelihood(model, trials), trials)
    if isinstance(model, Model) and not model.as_written:
        refuse_if_a_rival_fits_better(traced, trials)
    return traced
