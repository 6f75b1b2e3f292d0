"""Published models, declared as any user would declare them, in a file per task or family.

Each model's `description` gives its equations and its paper. Where a file and a model share a name,
as `go_nogo` does, `dm.models.go_nogo` is the model.
"""

# The imports are the catalogue, in its order.
# ruff: noqa: F401, I001
from typing import NamedTuple

from dmpy_core.language.model import Model
from dmpy_core.models.bandits import (
    biased_random,
    win_stay_lose_shift,
    delta_rule,
    delta_rule_free_start,
    delta_rule_two_rates,
    delta_rule_forgetting,
    delta_rule_choice_kernel,
    delta_rule_lapse,
    delta_rule_counterfactual,
    delta_rule_full_feedback,
    pearce_hall,
    experience_weighted_attraction,
)
from dmpy_core.models.kalman import kalman_filter, volatile_kalman_filter
from dmpy_core.models.hgf import hgf_bandit
from dmpy_core.models.rescorla_wagner import (
    rescorla_wagner,
    dual_rate,
    metalearning,
    sutton_k1,
    squared_error_rate,
)
from dmpy_core.models.hgf import hgf_two_level, hgf_three_level
from dmpy_core.models.rescorla_wagner import delta_rule_continuous
from dmpy_core.models.kalman import volatile_kalman_filter_continuous
from dmpy_core.models.go_nogo import (
    go_nogo,
    go_nogo_bias,
    go_nogo_pavlovian,
    go_nogo_two_sensitivities,
)
from dmpy_core.models.probabilistic_selection import (
    probabilistic_selection,
    probabilistic_selection_by_side,
)
from dmpy_core.models.prospect_theory import prospect_theory
from dmpy_core.models.iowa_gambling import iowa_pvl_delta, iowa_pvl_decay, iowa_orl
from dmpy_core.models.two_step import two_step_hybrid
from dmpy_core.models.discounting import hyperbolic_discounting, exponential_discounting


class ModelSummary(NamedTuple):
    """What a listing or a methods paragraph says of a model. `source` is empty if it names none."""

    summary: str
    columns: tuple[str, ...]
    source: str


def catalogue() -> dict[str, Model]:
    """Every built-in model by name, with those for the same task together."""
    return {name: each for name, each in globals().items() if isinstance(each, Model)}


def describe(model: Model) -> ModelSummary:
    """Any model's summary and source, from its `description`, and the columns that it names."""
    lines = [line.strip() for line in model.description.strip().splitlines()]
    sources = [line.removeprefix("Source: ") for line in lines if line.startswith("Source: ")]
    # A learning function's first two arguments are the outcome and the trial number.
    named = [model.outcome, *model.names_taken[2:]] if model.learning else model.names_taken
    declared = {"t", *model.states, *model.parameters, *model.lags}
    columns = [*model.response_columns, *(name for name in named if name not in declared)]
    return ModelSummary(lines[0] if lines else "", tuple(dict.fromkeys(columns)), " ".join(sources))
