"""What the samplers did: priors against posteriors, chains, and convergence."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns

from dmpy_core.errors import DataError
from dmpy_core.graph.nodes import compute, leaf
from dmpy_core.inference.hierarchy import covariate_predictors
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.statistics.convergence import FAILED_R_HAT, GOOD_ESS, GOOD_R_HAT
from dmpy_core.language.parameters import Distribution
from dmpy_core.plots import canvas
from dmpy_core.plots.canvas import GREY, Colours, Plot
from dmpy_core.plots.estimates import term_label

_LEVELS = np.linspace(0.0005, 0.9995, 2000)
_DRAWS_SHOWN, _MOST_PANELS, _WORST_R_HAT = 200, 24, 1.2

type Unknown = tuple[str, Distribution, np.ndarray]  # a title, a prior, and draws on its scale


def _group_unknowns(fit: Fit) -> Iterator[Unknown]:
    covariates = covariate_predictors(fit.space)
    for hyper, draws in zip(fit.hierarchy.hypers, fit.hyper_draws, strict=True):
        if hyper.role == "partial":
            continue
        name, slope, _ = fit.space.coordinates[hyper.coordinate]
        role = covariates[hyper.other].name if hyper.role == "effect" else hyper.role
        title = ", ".join(map(term_label, filter(None, [fit.traced.label(name), slope, role])))
        link = fit.space.bounds(name).link
        yield f"{title} ({link})", hyper.prior, hyper.prior.bounds.to_natural(draws)


def _subject_unknowns(fit: Fit) -> Iterator[Unknown]:
    space, kept = fit.space, fit.spaced_draws(max(20, 8000 // len(fit.usable)))
    for row, (name, slope, _) in enumerate(space.coordinates):
        if not slope:
            draws = fit.draws[row][:, kept][fit.usable].ravel()
            yield fit.traced.label(name), space.priors[row], space.bounds(name).to_natural(draws)


def _span(values: np.ndarray, tail: float = 0.001) -> tuple[float, float]:
    """Nearly all the values, but not a tail so long that it would hide the rest."""
    least, low, high, most = np.quantile(values, [tail, 0.1, 0.9, 1 - tail])
    return max(least, 2 * low - high), min(most, 2 * high - low)


def _densities(prior: Distribution, draws: np.ndarray) -> Iterator[pd.DataFrame]:
    """Two tables of binned densities: the prior's, and then that of the draws."""
    bins, span = (12, None) if len(draws) < 1000 else (30, _span(draws))
    edges = np.histogram_bin_edges(draws, bins, span)
    start, end = _span(prior.bounds.to_natural(prior.quantile(_LEVELS)), 0.01)
    wide = np.linspace(min(edges[0], start), max(edges[-1], end), 121)
    wide, x = wide.clip(prior.bounds.lower, prior.bounds.upper), leaf("parameter", "x")
    middles = (wide[1:] + wide[:-1]) / 2
    heights = np.exp(compute([prior.prior.log_density(x)], {x: middles})[0] - prior.log_mass)
    shares = np.histogram(draws, edges)[0] / len(draws) / np.diff(edges)
    for kind, at, density in [("prior", wide, heights), ("posterior", edges, shares)]:
        yield pd.DataFrame(
            {"distribution": kind, "from": at[:-1], "to": at[1:], "density": density}
        )


def _require_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise DataError(f"This plot takes the result of dm.fit, not a {type(fit).__name__}.")
    if not fit.space.size:
        raise DataError(f"{fit.traced.name} has no free parameters to plot.")


@canvas.styled
def plot_prior_posterior(fit: Fit, *, colours: Colours = None) -> Plot:
    """A hierarchy's group level, or else all subjects' draws pooled, against the priors."""
    _require_fit(fit)
    fit.require_usable()
    if fit.method == "mle":
        raise DataError("A fit by `mle` has no priors. Use plot_estimates.")
    unknowns = list(_subject_unknowns(fit) if fit.hypers is None else _group_unknowns(fit))
    parts = [
        bins.assign(quantity=title)
        for title, prior, draws in unknowns[:_MOST_PANELS]
        for bins in _densities(prior, draws)
    ]
    name = fit.traced.name
    colour = canvas.colours_for([name], colours)[name]
    figure, axes = canvas.panels(pd.concat(parts), len(parts) // 2, 4, 1.45)
    for panel, prior_bins, bins in zip(axes, parts[::2], parts[1::2], strict=True):
        edges = np.append(bins["from"], bins["to"].iloc[-1])
        panel.stairs(bins.density, edges, fill=True, color=colour, alpha=0.85, linewidth=0)
        panel.plot((prior_bins["from"] + prior_bins["to"]) / 2, prior_bins.density, color=GREY)
        panel.set(xlabel=canvas.wrapped(bins.quantity[0], 28), yticks=[])
        panel.spines["left"].set_visible(False)
        panel.locator_params(axis="x", nbins=4)
    shown = "Subjects' estimates" if fit.method == "map" else "Posterior density"
    canvas.legend(figure, {"Prior density": {"color": GREY}, shown: canvas.dot(colour, "s")})
    return figure


@canvas.styled
def plot_chains(fit: Fit, count: int = 3) -> Plot:
    """The chains of the `count` quantities with the highest R-hat, the subjects' included."""
    _require_fit(fit)
    if fit.method != "mcmc" or fit.subject_details.convergence is None:
        raise DataError(f"A fit by `{fit.method}` has no chains.")
    space, (chains, length) = fit.space, fit.positions.shape[2:]
    found = [
        (r_hat, f"{each.parameter}, {term_label(each.term)} ({each.scale})", each.draws)
        for each, r_hat in zip(fit.group_quantities, fit.group_checks[0], strict=True)
        if each.scale != "natural"
    ]
    r_hats = np.nan_to_num(fit.subject_details.convergence[..., 0], nan=-1, posinf=np.inf)
    for place in np.argsort(-r_hats, axis=None)[:count]:
        subject, row = divmod(int(place), r_hats.shape[1])
        name = ", ".join(filter(None, [*space.quantities[row][:2], str(space.subjects[subject])]))
        found.append((r_hats[subject, row], name, space.natural(fit.positions[:, subject])[row]))
    worst = sorted(found, key=lambda each: -each[0])[:count]
    kept = np.arange(0, length, math.ceil(length / _DRAWS_SHOWN))
    numbers = {"chain": np.arange(chains).repeat(len(kept)) + 1, "draw": np.tile(kept, chains) + 1}
    values = {name: draws.reshape(chains, length)[:, kept] for _, name, draws in worst}
    table = pd.DataFrame(numbers | {name: each.ravel() for name, each in values.items()})
    figure, axes = canvas.panels(table, len(worst), 3, 2.0)
    for panel, (r_hat, name, _) in zip(axes, worst, strict=True):
        panel.set_prop_cycle(color=sns.color_palette("cividis", chains))
        panel.plot(kept + 1, values[name].T, linewidth=0.6, alpha=0.85)
        panel.set(title=f"{canvas.wrapped(name, 34, 1)}\nR-hat {r_hat:.3f}", xlabel="Draw")
        panel.locator_params(nbins=4)
    return figure


@canvas.styled
def plot_convergence(estimates: Any, *, colours: Colours = None) -> Plot:
    """R-hat against effective sample size, from a fit or `parameters` and `group` tables."""
    if isinstance(estimates, Fit):
        estimates = pd.concat([estimates.parameters, estimates.group])
    canvas.table_of(estimates, ["model", "r_hat", "ess_bulk"], "a fit, or its `parameters` table")
    table = canvas.nonempty(estimates[estimates.r_hat.notna()], "sampled estimates")
    table = table.assign(level=table.reindex(columns=["level"]).level.fillna("hierarchical"))
    colours, levels = canvas.colours_for(estimates.model, colours), table.groupby("level")
    columns = ["model", "level", "subject", "condition", "parameter", "term", "r_hat", "ess_bulk"]
    figure, axes = canvas.panels(table.filter(columns), len(levels), 2, 2.5)
    for panel, (level, rows) in zip(axes, levels, strict=True):
        for name, own in rows.groupby("model", sort=False):
            panel.plot(
                own.ess_bulk.clip(lower=1), own.r_hat.clip(upper=_WORST_R_HAT), "o", markersize=3.5,
                color=colours[str(name)], alpha=0.6, mew=0,
                rasterized=len(rows) > canvas.MANY_MARKS,
            )  # fmt: skip
        panel.axhline(GOOD_R_HAT, color=GREY, linewidth=0.8, linestyle="--")
        panel.axvline(GOOD_ESS, color=GREY, linewidth=0.8, linestyle="--")
        if rows.r_hat.max() > GOOD_R_HAT:
            panel.axhline(FAILED_R_HAT, color=canvas.INK, linewidth=0.8)
        canvas.logarithmic(panel, "x")
        panel.locator_params(axis="y", nbins=5)
        panel.set(title=f"{str(level).capitalize()} fits", ylabel="R-hat")
        panel.set_xlabel("Bulk effective sample size")
    canvas.legend(figure, {name: canvas.dot(colours[name]) for name in table.model.unique()})
    return figure
