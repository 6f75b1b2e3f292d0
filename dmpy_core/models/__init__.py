"""Published models, declared as any user would declare them."""

from typing import NamedTuple

from dmpy_core.language.model import Model
from dmpy_core.models.bandits import (
    biased_random,
    delta_rule,
    delta_rule_choice_kernel,
    delta_rule_counterfactual,
    delta_rule_forgetting,
    delta_rule_free_start,
    delta_rule_full_feedback,
    delta_rule_lapse,
    delta_rule_two_rates,
    experience_weighted_attraction,
    pearce_hall,
    win_stay_lose_shift,
)
from dmpy_core.models.beliefs import (
    dual_rate,
    hgf_three_level,
    hgf_two_level,
    metalearning,
    rescorla_wagner,
    squared_error_rate,
    sutton_k1,
)
from dmpy_core.models.estimates import delta_rule_continuous, volatile_kalman_filter_continuous
from dmpy_core.models.filters import hgf_bandit, kalman_filter, volatile_kalman_filter
from dmpy_core.models.gambling import iowa_orl, iowa_pvl_decay, iowa_pvl_delta
from dmpy_core.models.pairs import probabilistic_selection, probabilistic_selection_by_side
from dmpy_core.models.pavlovian import (
    go_nogo,
    go_nogo_bias,
    go_nogo_pavlovian,
    go_nogo_two_sensitivities,
)
from dmpy_core.models.planning import two_step_hybrid
from dmpy_core.models.preferences import (
    exponential_discounting,
    hyperbolic_discounting,
    prospect_theory,
)

__all__ = [  # noqa: RUF022 (in the order of the catalogue)
    "biased_random",
    "win_stay_lose_shift",
    "delta_rule",
    "delta_rule_free_start",
    "delta_rule_two_rates",
    "delta_rule_forgetting",
    "delta_rule_choice_kernel",
    "delta_rule_lapse",
    "delta_rule_counterfactual",
    "delta_rule_full_feedback",
    "pearce_hall",
    "experience_weighted_attraction",
    "kalman_filter",
    "volatile_kalman_filter",
    "hgf_bandit",
    "rescorla_wagner",
    "dual_rate",
    "metalearning",
    "sutton_k1",
    "squared_error_rate",
    "hgf_two_level",
    "hgf_three_level",
    "delta_rule_continuous",
    "volatile_kalman_filter_continuous",
    "go_nogo",
    "go_nogo_bias",
    "go_nogo_pavlovian",
    "go_nogo_two_sensitivities",
    "probabilistic_selection",
    "probabilistic_selection_by_side",
    "iowa_pvl_delta",
    "iowa_pvl_decay",
    "iowa_orl",
    "two_step_hybrid",
    "hyperbolic_discounting",
    "exponential_discounting",
    "prospect_theory",
]


class Entry(NamedTuple):
    """What a listing or a methods paragraph says of a model. `source` is empty if it names none."""

    summary: str
    columns: tuple[str, ...]
    source: str


def catalogue() -> dict[str, Model]:
    """Every built-in model by name, with those for the same task together."""
    return {name: globals()[name] for name in __all__}


def describe(model: Model) -> Entry:
    """Any model's summary and source, from its `description`, and the columns that it names."""
    lines = [line.strip() for line in model.description.strip().splitlines()]
    sources = [line.removeprefix("Source: ") for line in lines if line.startswith("Source: ")]
    learning = list(model.arguments(model.learning).items())
    outcome = [model.outcome] if learning else []
    named = [name for _, name in learning[2:]] + list(model.arguments(model.observation).values())
    declared = {"t", *model.states, *model.parameters, *model.lags}
    columns = [*model.response_columns, *outcome, *(name for name in named if name not in declared)]
    return Entry(lines[0] if lines else "", tuple(dict.fromkeys(columns)), " ".join(sources))
