"""`compare` and `best_model`: models ranked within each level, and which leads are not noise."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dmpy_core.comparison.chance import ABOVE_CHANCE, over_chance
from dmpy_core.comparison.matching import BIC_LIKE, Candidates, Lineup, line_up
from dmpy_core.comparison.stored_score import Score
from dmpy_core.errors import FitError, listing
from dmpy_core.support.status import Status

# A lead in elpd under this goes to the simpler model. benchmarks/selection.py shows why.
TIE = 1
_TOTALS = (
    *("elpd_loo", "p_loo", "elpd_waic", "p_waic", "elpd_future", "elpd_subjects"),
    *("log_lik", "aic", "bic", "log_marginal", "ibic", "pareto_k_high", "pareto_k_remedied"),
)
_COLUMNS = (
    *("model", "level", "elpd_loo", "elpd_future", "elpd_subjects", "log_lik", "aic", "bic"),
    *("log_marginal", "ibic", "se", "elpd_diff", "bic_diff", "dse", "p_loo", "elpd_waic", "p_waic"),
    *("weight", "rank", "distinguishable", "criterion", "method", "n_parameters"),
    *("over_chance", "above_chance"),
    *("n_group_parameters", "n_subjects", "n_trials", "pareto_k_high", "pareto_k_remedied"),
    *("pareto_k_max", "status", "message"),
)
_COUNTS = ("rank", "n_subjects", "n_trials", "pareto_k_high", "pareto_k_remedied")
# Under this, a standard error of a difference in elpd is not to be trusted, as ArviZ also warns.
SMALLEST_DIFFERENCE = 4
# The chance that a normal variable is under its mean plus two SDs.
_LEVEL = 0.977
# LOO leaves a choice out of the likelihood, but later predictions still see it. On coin flips,
# that gave a choice kernel 0.085 per effective parameter over a rival that predicts no worse.
_HISTORY_ALLOWANCE = 0.1
# With so few subjects a t test has hardly any power, so their trials also get a say.
FEW_SUBJECTS, _TRIAL_ERRORS = 5, 3


def compare(fits: Candidates, *, cores: int | None = None, **options: Any) -> pd.DataFrame:
    """A row per model and level, best first, as results/comparison.tsv.

    Parameters
    ----------
    fits
        By name: a fit, its `Score`, or a list of those (one per level, or batches of subjects).
    options
        Those of `score`, such as `holdout="future"` or `holdout="subjects"`.

    `se`, `dse` and `weight` (stacking) take subjects as the independent units; with one subject,
    trials. `distinguishable` says whether a model can be told from the first of its level.
    """
    table = pd.DataFrame([row for each in line_up(fits, cores, options) for row in _rows(each)])
    table = table[[name for name in _COLUMNS if name in table]]
    kinds = {name: "Int64" for name in _COUNTS if name in table}
    return table.astype(kinds | dict.fromkeys(("distinguishable", "above_chance"), "boolean"))


def _rows(lineup: Lineup) -> list[dict[str, Any]]:
    rows = {name: _described(name, each) for name, each in lineup.given.items()}
    for name, why in lineup.failures.items():
        rows[name] |= {"status": Status.FAILED.value, "message": why}
    if not lineup.ranked:
        return list(rows.values())
    scores = list(lineup.ranked.values())
    criterion = scores[0].criterion
    subjects = lineup.by_subject(criterion)
    trials = lineup.by_trial(criterion) if len(subjects) <= FEW_SUBJECTS else None
    units = subjects if len(subjects) > 1 or trials is None else trials
    totals, weights = units.sum(axis=0), stacking_weights(units)
    # Totals equal but for rounding are ties, which go to the simpler model.
    sizes = [(each.n_parameters, each.n_group_parameters) for each in scores]
    order = sorted(range(len(scores)), key=lambda i: (-totals[i].round(8), sizes[i]))
    scale = -2 if criterion in BIC_LIKE else 1  # from a log probability
    for i, (name, each) in enumerate(lineup.ranked.items()):
        gap = totals[i] - totals[order[0]]
        pair = [order[0], i]
        error = 0.0 if i == order[0] else standard_error(units[:, i] - units[:, order[0]])
        gains = over_chance(each.subjects, lineup.chance)
        is_behind = is_distinguishable(
            scores[order[0]], each, subjects[:, pair], None if trials is None else trials[:, pair]
        )
        rows[name] |= _totals(each, lineup.left_out, is_behind) | {
            "se": abs(scale) * standard_error(units[:, i]),
            difference_column(criterion): scale * gap + 0.0,  # adding 0.0 turns -0 into 0
            "dse": abs(scale) * error,
            "weight": weights[i],
            "rank": order.index(i) + 1,
            "distinguishable": is_behind,
            "over_chance": gains.sum(skipna=False),
            "above_chance": _is_above_chance(gains),
        }
    return sorted(rows.values(), key=lambda row: row["rank"] or math.inf)


def _described(name: str, each: Score) -> dict[str, Any]:
    """A model's row before it is ranked, which is all that a failed model gets."""
    numbers = (each.criterion, "se", difference_column(each.criterion), "dse", "weight")
    return {
        **dict.fromkeys((*numbers, "over_chance"), np.nan),
        **dict.fromkeys(("rank", "distinguishable", "above_chance")),
        "model": name,
        "level": each.level,
        "criterion": each.criterion,
        "method": each.method,
        "n_parameters": each.n_parameters,
        "n_group_parameters": each.n_group_parameters,
    }


def _totals(each: Score, left_out: list[str], is_behind: bool) -> dict[str, Any]:
    subjects, messages = each.subjects, [each.message]
    row: dict[str, Any] = {n: subjects[n].sum(skipna=False) for n in _TOTALS if n in subjects}
    if "pareto_k_max" in subjects:
        row["pareto_k_max"] = subjects.pareto_k_max.max()
    # A high k flatters a model, which cannot change the verdict on one that is clearly behind.
    if each.criterion == "elpd_loo" and row["pareto_k_high"] and not is_behind:
        messages.append(
            f"Pareto k is above {each.good_k:.2g} on {row['pareto_k_high']:.0f} of the trials, so "
            "elpd_loo may be too high. Check the ranking with `holdout: future`."
        )
    if left_out:
        messages.append(f"Left out of every model, since a fit failed: {listing(left_out, 6)}.")
    return row | {
        "n_subjects": len(subjects),
        "n_trials": subjects.n_trials.sum(),
        "status": str(Status.FLAGGED if any(messages) else Status.OK),
        "message": " ".join(filter(None, messages)),
    }


def _is_above_chance(gains: pd.Series) -> bool | None:
    """For the subjects together, or for any one of them, allowing for how many there are."""
    if gains.isna().any():
        return None
    return bool(gains.sum() > ABOVE_CHANCE or gains.max() > ABOVE_CHANCE + math.log(len(gains)))


def stacking_weights(units: np.ndarray) -> np.ndarray:
    """The mixture of models that best predicts the units (Yao et al. 2018), a weight per model.

    `units` is log scores as (subjects or trials, models). Equal models get equal weights.
    """
    densities = np.exp(units - units.max(axis=1, keepdims=True))
    weights = np.full(units.shape[1], 1 / units.shape[1])
    for _ in range(20_000):
        slopes = (1 / (densities @ weights)) @ densities / len(units)
        weights *= slopes
        if slopes.max() < 1 + 1e-9:  # bounds how far the mean log score is from its best
            break
    weights[weights < 1e-6] = 0  # the iteration only approaches 0
    return weights / weights.sum()


def deciding_level(ranked: pd.DataFrame) -> pd.DataFrame:
    """Of a comparison's ranked rows, those of the level that `best_model` goes by."""
    if (by_elpd := ~ranked.criterion.isin(BIC_LIKE)).any():
        ranked = ranked[by_elpd]
    is_hierarchical = ranked.level == "hierarchical"
    return ranked[is_hierarchical] if is_hierarchical.any() else ranked


def best_model(comparison: pd.DataFrame) -> str:
    """The first in rank, unless a model with fewer parameters is within 1 of its elpd.

    It goes by hierarchical elpd, else individual elpd, else BIC. `comparison` is the result of
    `compare`, or comparison.tsv as pandas reads it. Raises a `FitError` if every fit failed, or
    if there are several models and none predicts better than chance.
    """
    ranked = comparison[comparison["rank"].notna()]
    if ranked.empty:
        reasons = " ".join(f"{r.model} ({r.level}): {r.message}" for r in comparison.itertuples())
        raise FitError(f"There is no best model, since every fit failed. {reasons}")
    level = deciding_level(ranked).sort_values("rank")
    if len(level) > 1 and "above_chance" in level and _is_false(level.above_chance).all():
        raise FitError(
            "There is no best model, since none predicts these data clearly better than chance. "
            "Check how the responses and outcomes are coded; `dmpy check` shows that."
        )
    if level.criterion.iloc[0] in BIC_LIKE:
        return str(level.model.iloc[0])  # BIC has charged for the parameters already
    tied = level[level.elpd_diff > -TIE]
    return str(tied.sort_values(["n_parameters", "n_group_parameters", "rank"]).model.iloc[0])


def _is_false(column: pd.Series) -> pd.Series:
    """Which cells are false, whether pandas read the column as text, numbers or booleans."""
    return column.astype(str).str.lower().isin(["false", "0", "0.0"])


def difference_column(criterion: str) -> str:
    """The column of a comparison that holds each model's `criterion` less the first model's."""
    return "bic_diff" if criterion in BIC_LIKE else "elpd_diff"


def standard_error(units: np.ndarray) -> float:
    """The standard error of the sum of independent `units`; NaN if there is only one."""
    return math.sqrt(len(units) * units.var(ddof=1)) if len(units) > 1 else math.nan


def _exposure(score: Score) -> float:
    """The effective number of parameters that can gain from having seen a left-out response."""
    is_exposed = score.criterion == "elpd_loo" and score.reads_past_responses
    return float(score.subjects.p_loo.sum()) if is_exposed else 0.0


def is_distinguishable(
    first: Score, rival: Score, subjects: np.ndarray, trials: np.ndarray | None
) -> bool:
    """Whether the lead of `first` over `rival` is more than noise; see docs/comparing-models.md.

    `subjects` (subjects, 2) and `trials` (trials, 2) hold the log scores of `first` and of `rival`.
    `trials` is None if there are many subjects, or if the criterion has no value by trial.
    """
    leads = subjects[:, 0] - subjects[:, 1]
    lead, count = leads.sum(), len(leads)
    if lead < SMALLEST_DIFFERENCE:
        return False
    lead -= _HISTORY_ALLOWANCE * max(_exposure(first) - _exposure(rival), 0)
    if count > 1 and lead >= stdtrit(count - 1, _LEVEL) * standard_error(leads):
        return True
    if trials is None:
        return count == 1
    errors = 2 if count == 1 else _TRIAL_ERRORS
    is_clear = lead >= errors * standard_error(trials[:, 0] - trials[:, 1])
    return bool(count <= FEW_SUBJECTS and is_clear and (leads > 0).all())
