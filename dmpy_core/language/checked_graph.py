"""From a model and its data to a checked graph."""

import pandas as pd

from dmpy_core.errors import ModelError
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.outcomes import with_outcome_values
from dmpy_core.language.resets import check_resets, reset_columns
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.language.trial_graph import TrialTracer
from dmpy_core.language.validation.agreement import check_against_python
from dmpy_core.language.validation.coding import check_coding, check_meaning
from dmpy_core.language.validation.history import check_history


def trace_likelihood(model: Model | TracedModel, data: pd.DataFrame | Trials) -> TracedModel:
    """Trace a model, and check it and the data against each other.

    Priors that were not declared stay empty; `dm.trace` fills them in. A model that is already
    traced has only its responses checked.
    """
    trials = Trials.of(data)
    if isinstance(model, TracedModel):
        model.check_responses(trials)
        return model
    if not isinstance(model, Model):
        raise ModelError(f"Expected a dm.Model, found {model!r}. Wrap functions in dm.Model(...).")
    for name in model.response_columns:
        trials.column(name)
    for name in model.coding:
        trials.numbers(name)
    traced = TrialTracer(with_outcome_values(model, trials), trials).traced()
    traced.check_responses(trials)
    _check_study(model, traced, trials)
    check_against_python(traced, trials)
    return traced


def _check_study(model: Model, traced: TracedModel, trials: Trials) -> None:
    """The checks that need all subjects, which one batch of a study could fail by chance."""
    check_coding(model, trials, traced)
    check_meaning(model, traced, trials)
    remembered = list(model.states) or ([""] if model.lags else [])
    resets = [reset_columns(model.resets(name), trials) for name in remembered]
    check_resets(model, trials, resets)
    check_history(traced, trials, resets)
