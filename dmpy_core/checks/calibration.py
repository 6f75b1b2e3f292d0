"""Simulation-based calibration (Talts et al. 2018; Modrák et al. 2023).

If true values are drawn from the prior and data from those, then each true value's rank among
draws from the right posterior is uniform.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.checks import simulated_studies
from dmpy_core.checks.simulated_studies import REDRAWS, Population, refit
from dmpy_core.errors import ConfigError, DataError, whole_number
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.settings import Settings
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.parameters import by_element
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.simulation.scenario import AnyTask
from dmpy_core.simulation.simulate import with_subjects
from dmpy_core.support.parallel import Work, generator
from dmpy_core.support.status import Status, Verdict

_RANK_DRAWS = 99
LEVEL = 0.01  # the chance that a right sampler fails, over all quantities together
_MOST_UNRANKED = 0.05
_NULL_SAMPLES = 20_000
_COLUMNS = ["replicate", "subject", "quantity", "rank", "status", "message"]


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """`ranks` has each true value's rank among 99 draws, from 0 to 99, with its fit's status."""

    ranks: pd.DataFrame

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per quantity. `p_adjusted` allows for their number (Bonferroni)."""
        rows = []
        for quantity, part in self.ranks.groupby("quantity", sort=False):
            ranks = part["rank"].dropna().to_numpy(int)
            counts = (len(ranks), len(part) - len(ranks), (part.status == Status.FAILED).sum())
            rows.append((quantity, *counts, uniformity(ranks, _RANK_DRAWS + 1)))
        table = pd.DataFrame(rows, columns=["quantity", "n", "unranked", "failed", "p"])
        table["p_adjusted"] = (table.p * len(table)).clip(upper=1)
        is_complete = table.unranked <= _MOST_UNRANKED * (table.n + table.unranked)
        return table.assign(passed=(table.p_adjusted >= LEVEL) & is_complete)

    @property
    def passed(self) -> bool:
        """Whether every quantity's ranks are uniform, with at most 5% of them missing."""
        return bool(self.summary.passed.all())

    def __repr__(self) -> str:
        table = self.summary.to_string(index=False, float_format="{:.3g}".format)
        return f"Calibration {'passed' if self.passed else 'failed'}\n{table}"


def uniformity(ranks: np.ndarray, values: int) -> float:
    """The p-value of ranks 0 to `values` - 1, by the ECDF test of Säilynoja et al. (2022).

    Its statistic is the smallest binomial tail probability of the ECDF at any rank, so it sees
    a surplus at the very ends, where Kolmogorov-Smirnov is weak.
    """
    from scipy.stats import binom

    count = len(ranks)
    if not count:
        return np.nan
    shares = np.arange(1, values) / values

    def extremity(histograms: np.ndarray) -> np.ndarray:
        below = histograms.cumsum(axis=-1)[..., :-1]
        reached = np.arange(below.min(), below.max() + 1)[:, None]
        tails = np.minimum(binom.cdf(reached, count, shares), binom.sf(reached - 1, count, shares))
        return 2 * tails[below - below.min(), np.arange(values - 1)].min(axis=-1)

    null = generator(0, "uniformity").multinomial(count, [1 / values] * values, _NULL_SAMPLES)
    found = extremity(np.bincount(ranks, minlength=values))
    simulated = (1 + (extremity(null) <= found * (1 + 1e-9)).sum()) / (1 + _NULL_SAMPLES)
    # Past the reach of the simulation, the union bound over ranks is the smaller.
    return float(min(simulated, found * (values - 1)))


def calibrate(
    model: Model | TracedModel,
    design: pd.DataFrame,
    task: AnyTask = None,
    *,
    replicates: int = 100,
    hierarchical: bool = False,
    effects: Mapping[str, str] | None = None,
    method: str = "mcmc",
    seed: int = 0,
    keep: Collection[str] = (),
    cores: int | None = None,
    progress: bool = True,
    **fit_options: Any,
) -> Calibration:
    """Test that fits of this model to this design give the right posterior.

    In individual fits every subject of every replicate is a test of its own. A hierarchy gives
    one per replicate, of the group's unknowns, of one subject's parameters and of the summed
    log-likelihood. Fits that did not converge are counted and still ranked, as leaving them out
    would hide the cases that matter.

    Parameters
    ----------
    model, design, task, keep
        As in `dm.simulate`. True values are drawn from the model's priors.
    replicates
        The number of simulated studies.
    hierarchical, effects, method, fit_options
        As in `dm.fit`. The method must give draws: "mcmc" or "vi".

    Returns
    -------
    Calibration
        With `passed`, a `summary` by quantity, and every one of the `ranks`.
    """
    Settings.check_names(fit_options)
    options = {"effects": by_element(effects or {}, model.vectors), **fit_options}
    fitting = Settings(method, hierarchical, **options)
    if method not in ("mcmc", "vi") or fitting.chains * fitting.draws < _RANK_DRAWS:
        raise ConfigError(
            f"Calibration ranks true values among {_RANK_DRAWS} draws. Use the method 'mcmc' or "
            "'vi', with at least that many."
        )
    design = with_subjects(design, {})
    traced, played = simulated_studies.rehearse(model, design, task, keep)
    space = ParameterSpace.of(traced, Trials.of(played), fitting.effects, not hierarchical)
    rows = []
    with Work(f"Calibrating {traced.name}", 1, progress) as work:
        work.expect(whole_number("replicates", replicates, highest=100_000))
        for replicate in range(1, replicates + 1):
            rng = generator(seed, "calibration", replicate)
            true, positions, data = _simulated(space, fitting, design, task, rng, keep)
            settings = replace(fitting, seed=int(rng.integers(2**62)))
            fit = data if isinstance(data, str) else refit(space, data, settings, cores)
            rows += _ranks(true, positions, fit, replicate, rng)
            work.advance(1)
    return Calibration(pd.DataFrame(rows, columns=_COLUMNS))


def _simulated(
    space: ParameterSpace,
    fitting: Settings,
    design: pd.DataFrame,
    task: AnyTask,
    rng: np.random.Generator,
    keep: Collection[str],
) -> tuple[Population, np.ndarray, pd.DataFrame | str]:
    """True values from the prior, with their data or why there are none."""
    # If a subject breaks down in a hierarchy, the whole group is drawn again. Drawing only that
    # subject again would change the joint prior.
    whole, each = (REDRAWS, 1) if fitting.hierarchical else (1, REDRAWS)
    for _ in range(whole):
        true = simulated_studies.from_prior(space, fitting, rng)
        try:
            return true, *true.play(design, task, rng, keep, each)
        except DataError as error:
            problem = f"No data could be simulated. {error}"
    return true, true.members(), problem


def _ranks(
    true: Population,
    positions: np.ndarray,
    fit: Fit | str,
    replicate: int,
    rng: np.random.Generator,
) -> list[tuple]:
    space, count = true.space, len(true.space.subjects)
    group = [each for each in true.group if each.scale != "natural"]
    # Along the last axis: the true value, then the draws.
    points = np.full((space.size, count, 1 + _RANK_DRAWS), np.nan)
    hypers = np.full((len(group), 1 + _RANK_DRAWS), np.nan)
    log_lik = np.full(points.shape[1:], np.nan)
    verdicts = [Verdict(Status.FAILED, fit)] * count if isinstance(fit, str) else []
    if isinstance(fit, Fit):
        kept = fit.spaced_draws(_RANK_DRAWS)
        points = np.dstack([positions, fit.draws[:, :, kept]])
        log_lik = fit.space.log_lik(np.arange(count), points)
        drawn = [each.draws[kept] for each in fit.group_quantities if each.scale != "natural"]
        for row, each, draws in zip(hypers, group, drawn, strict=True):
            row[:] = *each.draws, *draws
        verdicts = list(map(Verdict, fit.subjects.status, fit.subjects.message))
    natural, is_group = space.natural(points), true.hierarchy is not None
    found = []
    # A hierarchy's subjects share their group, so only one of them is an independent test.
    for i in [replicate % count] if is_group else range(count):
        for quantity, values in zip(space.quantities, natural[:, i], strict=True):
            if not space.traced.parameters[quantity.parameter].shared:
                label = " ".join(filter(None, (quantity.parameter, quantity.condition)))
                found.append((space.subjects[i], label, values, verdicts[i]))
        found.append((space.subjects[i], "log_lik", log_lik[i], verdicts[i]))
    if is_group:
        for each, values in zip(group, hypers, strict=True):
            found.append(("", f"group {each.parameter} {each.term}", values, verdicts[0]))
        found.append(("", "group log_lik", log_lik.sum(axis=0), verdicts[0]))
    return [(replicate, who, name, _rank(x, rng), *problem) for who, name, x, problem in found]


def _rank(values: np.ndarray, rng: np.random.Generator) -> float:
    """The rank of the first value among the rest, with ties broken at random."""
    if np.isnan(values).any():
        return np.nan
    return (values[1:] < values[0]).sum() + rng.integers((values == values[0]).sum())
