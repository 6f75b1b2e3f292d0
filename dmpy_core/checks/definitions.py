"""What runs, stimuli, groups and outcomes are in a study, where the settings do not say."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from dmpy_core.checks.settings import CheckSettings
from dmpy_core.errors import ConfigError, require_known
from dmpy_core.graph.nodes import leaves
from dmpy_core.inference.formulas import variables_in
from dmpy_core.inference.preparation.tracing import trace
from dmpy_core.language.inputs import Trials, names_read
from dmpy_core.language.model import Model
from dmpy_core.language.traced_model import TracedModel

_MOST_FACTOR_LEVELS = 6
_FEWEST_SHOWINGS = 4  # of a stimulus in a run, on average


def check_definitions(
    models: Iterable[Model | TracedModel],
    data: pd.DataFrame,
    settings: CheckSettings | None = None,
    effects: Iterable[str] = (),
) -> CheckSettings:
    """Fill the gaps in the settings of predictive checks, alike for several models.

    The models' checks then share their observed values.

    Parameters
    ----------
    models, data
        The models to be checked, and the trials that they are fitted to.
    settings
        What is already decided. By default, nothing.
    effects
        Formulas, whose factors become the groups and conditions.
    """
    settings, trials = settings or CheckSettings(), Trials.of(data)
    traced = [trace(model, trials) for model in models]
    factors = _factors(effects, trials)
    runs = _reset_columns(traced) if settings.runs is None else settings.runs
    responses = list(dict.fromkeys(name for model in traced for name in model.response_columns))
    given = settings.stimulus
    if not isinstance(given, Mapping):
        given = {} if given is None else dict.fromkeys(responses, given)
    require_known(given, responses, "`stimulus` names the response", "the responses")
    stimulus = {r: given[r] if r in given else _cues(traced, r, trials, runs) for r in responses}
    found = {
        "group": [name for name in factors if not varies(trials, name)],
        "condition": [name for name in factors if varies(trials, name)],
        "outcome_is": _outcome_role(traced, trials),
    }
    gaps = {key: value for key, value in found.items() if getattr(settings, key) is None}
    settled = settings.model_copy(update={**gaps, "runs": runs, "stimulus": stimulus})
    for name in settled.group or ():
        if varies(trials, name):
            raise ConfigError(
                f"`group` names {name!r}, which changes within a subject. Give it as `condition`."
            )
    named = [settled.condition, settled.best_option, runs, *stimulus.values()]
    for name in [name for names in named for name in names or ()]:
        trials.column(name)
    return settled


def varies(trials: Trials, name: str, runs: Sequence[str] = ()) -> bool:
    """Whether a column changes within a subject's run."""
    return bool(np.diff(trials.codes(name))[~trials.changes(runs)[1:]].any())


def _factors(formulas: Iterable[str], trials: Trials) -> list[str]:
    names = {name for formula in formulas for name in variables_in(formula)}
    present = filter(trials.has, sorted(names))
    return [name for name in present if trials.column(name).nunique() <= _MOST_FACTOR_LEVELS]


def _reset_columns(models: Sequence[TracedModel]) -> list[str]:
    roots = [carry.next for model in models for carry in model.carries]
    roots += [model.log_lik for model in models]
    keys = [each.key for each in leaves(roots, "column") if each.key[0] in ("reset", "trial")]
    return sorted({name for key in keys for name in key[1:]})


def _cues(
    models: Sequence[TracedModel], response: str, trials: Trials, runs: Sequence[str]
) -> list[str]:
    """The labels that a learning model's prediction reads, if they recur often enough."""
    read: set[str] = set()
    learned: set[str] = set()
    for model in models:
        learned |= names_read([carry.next for carry in model.carries])
        for each in model.responses:
            if each.name == response and model.carries:
                read |= names_read(each.family.inputs) - {model.outcome}
    columns = {name: trials.numbers(name, trials.labels(name)) for name in sorted(read)}
    run = np.cumsum(trials.changes(runs))

    def is_label(name: str) -> bool:
        # Stakes are whole numbers too, but they have gaps, and learning does not read them.
        steps = np.diff(np.unique(columns[name][~np.isnan(columns[name])]))
        return bool((steps % 1 == 0).all() if name in learned else (steps == 1).all())

    cues = [name for name in columns if is_label(name) and varies(trials, name, runs)]
    problems = pd.DataFrame(np.column_stack([run, *(columns[name] for name in cues)]))
    return cues if len(run) >= _FEWEST_SHOWINGS * len(problems.drop_duplicates()) else []


def _outcome_role(models: Sequence[TracedModel], trials: Trials) -> str:
    """Gives "answer" if every model learns the outcome without the response, else "reward"."""
    is_answer = []
    for model in models:
        if model.outcome in model.learns_from:
            values = trials.numbers(model.outcome, model.labels.get(model.outcome))
            response, seen = model.responses[0], values[~np.isnan(values)]
            could_be = not response.options or np.isin(seen, range(response.options)).all()
            if response.is_whole and not response.options and len(seen):
                # Counts that mostly lie beyond every outcome are no guesses of it.
                could_be = np.mean(trials.numbers(response.name) > seen.max()) < 0.25
            is_answer.append(could_be and not model.reads_past_responses)
    return "answer" if is_answer and all(is_answer) else "reward"
