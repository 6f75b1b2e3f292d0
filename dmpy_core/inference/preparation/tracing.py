"""Makes a model ready to be fitted to a study."""

import pandas as pd

from dmpy_core.inference.preparation.default_priors import with_default_priors
from dmpy_core.inference.preparation.rival_codings import refuse_if_a_rival_fits_better
from dmpy_core.language.checked_graph import trace_likelihood
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.traced_model import TracedModel


def trace(model: Model | TracedModel, data: pd.DataFrame | Trials) -> TracedModel:
    """Check a model against data, and compile it with all its priors filled in.

    Parameters
    ----------
    model
        A `Model`, or one that is already traced.
    data
        A row per trial, with `subject` and the columns that the model reads.

    Returns
    -------
    TracedModel
        It can be given wherever a model is taken. Its `priors` is a table of the priors in use.
    """
    trials = Trials.of(data)
    traced = with_default_priors(trace_likelihood(model, trials), trials)
    if isinstance(model, Model) and not model.as_written:
        refuse_if_a_rival_fits_better(traced, trials)
    return traced
