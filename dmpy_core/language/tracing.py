"""From a model and its data to a checked graph."""

import pandas as pd

from dmpy_core.errors import ModelError
from dmpy_core.language.coding import check_coding
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.outcomes import with_outcome_facts
from dmpy_core.language.replay import check_against_python
from dmpy_core.language.traced import TracedModel
from dmpy_core.language.trial import TrialTracer


def trace_likelihood(model: Model | TracedModel, data: pd.DataFrame | Trials) -> TracedModel:
    """Check a model against data, and give its graphs. `dm.trace` adds the default priors."""
    trials = data if isinstance(data, Trials) else Trials.of(data)
    if isinstance(model, TracedModel):
        model.check_responses(trials)
        return model
    if not isinstance(model, Model):
        raise ModelError(f"Expected a dm.Model, found {model!r}. Wrap functions in dm.Model(...).")
    for name in model.responses:
        trials.column(name)
    check_coding(model, trials)
    traced = TrialTracer(with_outcome_facts(model, trials), trials).traced()
    traced.check_responses(trials)
    check_against_python(traced, trials)
    return traced
