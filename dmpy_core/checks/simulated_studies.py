"""Simulated studies: a design of the size asked for, true values, their data, and its fit."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from dmpy_core.checks import true_values
from dmpy_core.checks.replicates import closed_loop
from dmpy_core.errors import ConfigError, DataError, FitError, require_known
from dmpy_core.inference.fitting import FitWarning, fit, fit_space
from dmpy_core.inference.hierarchy import Hierarchy, covariate_matrix
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.preparation.tracing import trace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.summaries import GroupQuantity, group_quantities
from dmpy_core.inference.settings import Settings
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.parameters import truncated
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.simulation.scenario import AnyTask, make_scenario
from dmpy_core.simulation.simulate import simulate, with_subjects
from dmpy_core.simulation.task_graphs import Task, check_size, run_columns, subject_labels
from dmpy_core.support.parallel import Work

REDRAWS = 50
_FEWEST_FOR_A_SPREAD = 3
_POOLED: WeakKeyDictionary[Fit, np.ndarray] = WeakKeyDictionary()


def trial_in_run(trials: Trials) -> np.ndarray:
    """Each row's number within its run, from 0, in the design's order."""
    return trials.ungrouped(trials.values(("trial", *run_columns(trials)), {}))


def from_task(task: AnyTask, subjects: int, trials: int, runs: int, seed: int) -> pd.DataFrame:
    """A design that the task makes, with `trials` in each of `runs`."""
    if not (subjects and trials):
        raise ConfigError(
            "There is no design to simulate. Give a fit or a `design`, or a task with the numbers "
            "of `subjects` and `trials` to try."
        )
    maker = task if isinstance(task, Task) else Task()
    return maker.design(subjects, trials, runs, seed)


def shortened(design: pd.DataFrame, trials: int) -> pd.DataFrame:
    """The first `trials` of each run, or with 0 the whole design. Refuses more than there are."""
    number = trial_in_run(Trials.of(design))
    if trials > number.max() + 1:
        raise ConfigError(
            f"`trials` asks for {trials} in a run, but the design's longest has "
            f"{number.max() + 1:.0f}. For a longer study, give a longer design, or the model with "
            "a ready task and no design."
        )
    return design[number < trials] if trials else design


def resampled(
    space: ParameterSpace, count: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.Index]:
    """A design of `count` subjects drawn from the real ones, and the IDs of those drawn.

    Groups keep their proportions.
    """
    trials = space.trials
    order = np.lexsort([rng.random(len(trials.counts)), *covariate_matrix(space)[::-1]])
    chosen = order[((np.arange(count) + rng.random()) * len(order) / count).astype(int)]
    check_size(int(trials.counts[chosen].sum()))
    rows = [trials.rows[trials.starts[i] : trials.starts[i] + trials.counts[i]] for i in chosen]
    design = trials.frame.iloc[np.concatenate(rows)].reset_index(drop=True)
    design[trials.column("subject").name] = np.repeat(subject_labels(count), trials.counts[chosen])
    return design, trials.subjects[chosen]


def rehearse(
    model: Model | TracedModel, design: pd.DataFrame, task: AnyTask, keep: Collection[str]
) -> tuple[TracedModel, pd.DataFrame]:
    """The model traced for this task, and complete data to lay it out on.

    Default priors follow the size of the outcomes, so a design without any is played once first.
    A model, design and task that do not go together are refused here.
    """
    scenario = make_scenario(model, Trials.of(with_subjects(design, {})), task, 0, keep)
    played = simulate(model, design, scenario.traced.typical_values, task, keep=keep)
    if scenario.recorded:
        return trace(model, design), design
    if isinstance(model, Model) and model.counts_options:
        model = model.replace(options=scenario.traced.responses[0].options)
    return trace(model, played), played


@dataclass(frozen=True)
class Population:
    """Where a simulated study's true values come from.

    `members` draws every subject's position, as (coordinates, subjects). `hypers` are the group's
    true hyperparameters on their natural scales, if there is a `hierarchy`.
    """

    space: ParameterSpace
    members: Callable[[], np.ndarray]
    hierarchy: Hierarchy | None = None
    hypers: np.ndarray | None = None

    @cached_property
    def group(self) -> list[GroupQuantity]:
        """The true values of the group table's rows, each with one draw."""
        if self.hierarchy is None or self.hypers is None or not len(self.hypers):
            return []
        free = true_values.free_hypers(self.hierarchy, self.hypers[:, None])
        return list(group_quantities(self.space, self.hierarchy, free))

    def play(
        self,
        design: pd.DataFrame,
        task: AnyTask,
        rng: np.random.Generator,
        keep: Collection[str],
        tries: int = REDRAWS,
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """True positions and their data. A subject whose model breaks down is drawn afresh."""
        trials, positions = self.space.trials, self.members()
        is_own = np.array([not each.shared for each in self.space.coordinates], dtype=bool)
        # Any schedule that the task draws must be the same at every try, and be in the data.
        if isinstance(task, Task):
            schedule = task.schedule(Trials.of(design), int(rng.integers(2**62)))
            design = design.assign(**{n: trials.ungrouped(x) for n, x in schedule.items()})
        is_pending = np.ones(len(trials.counts), dtype=bool)
        columns: dict[str, np.ndarray] = {}
        for _ in range(tries):
            made = closed_loop(self.space, design, positions[..., None], task, rng, keep)
            is_new = np.repeat(is_pending, trials.counts)
            for name, values in made.columns.items():
                columns[name] = np.where(is_new, values[0], columns.get(name, np.nan))
            is_pending &= made.is_broken[:, 0]
            if not is_pending.any():
                simulated = {name: trials.ungrouped(x) for name, x in columns.items()}
                return positions, design.assign(**simulated)
            positions = np.where(np.outer(is_own, is_pending), self.members(), positions)
        raise DataError(made.reason)


def from_prior(space: ParameterSpace, fitting: Settings, rng: np.random.Generator) -> Population:
    """A population drawn from the priors that a fit with these settings uses."""
    if not fitting.hierarchical:
        return Population(space, lambda: true_values.prior_subjects(space, 1, rng)[..., 0])
    hierarchy = Hierarchy.of(space, fitting.correlated)
    return _from_group(space, hierarchy, true_values.prior_hypers(hierarchy, 1, rng)[:, 0], rng)


def _from_group(
    space: ParameterSpace, hierarchy: Hierarchy, hypers: np.ndarray, rng: np.random.Generator
) -> Population:
    def members() -> np.ndarray:
        return true_values.group_members(space, hierarchy, hypers[:, None], rng)[..., 0]

    return Population(space, members, hierarchy, hypers)


def from_fit(
    space: ParameterSpace, fit: Fit, sources: pd.Index, rng: np.random.Generator
) -> Population:
    """New members of a hierarchy's group, or else a draw for each of the subjects `sources`."""
    fit.require_usable()
    hierarchy = Hierarchy.of(space, fit.settings.correlated)
    if space.coordinates != fit.space.coordinates or hierarchy != fit.hierarchy:
        raise ConfigError(
            f"The effects of {fit.traced.name} have other terms in the simulated design than in "
            "the fit. Give a design in which every group and condition occurs."
        )
    if fit.hypers is not None:
        free = fit.hypers.reshape(len(fit.hypers), fit.draws.shape[2])
        pairs = zip(hierarchy.hypers, free[:, rng.integers(free.shape[1])], strict=True)
        hypers = np.array([hyper.prior.bounds.to_natural(x) for hyper, x in pairs])
        return _from_group(space, hierarchy, hypers, rng)
    who = fit.space.subjects.get_indexer(sources)
    who = np.where(np.isin(who, fit.usable), who, rng.choice(fit.usable, len(who)))
    if len(fit.usable) < _FEWEST_FOR_A_SPREAD or not space.size:
        count = fit.draws.shape[2]
        return Population(space, lambda: fit.draws[:, who, rng.integers(count, size=len(who))])
    draws, places = _partly_pooled(fit), np.searchsorted(fit.usable, who)
    return Population(space, lambda: draws[:, places, rng.integers(draws.shape[2])].copy())


def _partly_pooled(fit: Fit) -> np.ndarray:
    """Draws for the usable subjects of an individual fit, from a hierarchy over them.

    The fit's own estimates and draws spread wider than the subjects do, by their error. Taken as
    the truth, they would make subjects look easier to tell apart than they are.
    """
    if fit not in _POOLED:
        own = fit.space.select(fit.usable)
        settings = replace(fit.settings, method="mcmc", hierarchical=True, sampler="sweeps")
        settings = replace(settings, chains=2, draws=200, max_sweeps=3200)  # rough will do
        with Work("Estimating the spread of subjects", 1, progress=False) as work:
            pooled = fit_space(replace(own, uses_priors=False), settings, work)
        draws = pooled.draws.copy()
        for name in own.traced.parameters:
            row = own.rows(name)[0]
            natural = pooled.space.bounds(name).to_natural(draws[row])
            draws[row] = true_values.unbounded(own.bounds(name), natural)
        _POOLED[fit] = draws
    return _POOLED[fit]


def with_group_values(
    given: Population, values: Mapping[str, Mapping[str, float]], rng: np.random.Generator
) -> Population:
    """New subjects from the same group, with these terms of the group table set, by parameter."""
    space, hierarchy = given.space, given.hierarchy
    values = {name: terms for name, terms in values.items() if name in space.traced.parameters}
    if not values:
        return given
    if hierarchy is None or given.hypers is None:
        raise ConfigError(
            "`group_values` needs true values from a hierarchy: a hierarchical fit, or the prior "
            "with `hierarchical: true`. For individuals, use `values`."
        )
    # The group table rescales effects to a covariate's own unit. Its rows at known values of the
    # hyperparameters give those factors.
    probe = np.array([hyper.prior.bounds.to_natural(0.5) for hyper in hierarchy.hypers])
    rows = [q for q in replace(given, hypers=probe).group if q.scale != "natural"]
    hypers = given.hypers.copy()
    for name, terms in values.items():
        own = {
            row.term: i
            for i, row in enumerate(rows)
            if row.parameter == name and hierarchy.hypers[i].role != "partial"
        }
        require_known(terms, own, f"`group_values` gives {name!r} the term", "its terms")
        for term, value in terms.items():
            i, bounds = own[term], hierarchy.hypers[own[term]].prior.bounds
            hypers[i] = value * probe[i] / rows[i].draws[0]
            if not bounds.lower <= hypers[i] <= bounds.upper:
                raise ConfigError(
                    f"`group_values` sets {term!r} of {name!r} to {value:g}, which its prior "
                    "rules out. Change the value or the prior."
                )
    return _from_group(space, hierarchy, hypers, rng)


def with_values(
    given: Population, values: Mapping[str, float | str], rng: np.random.Generator
) -> Population:
    """The population with these parameters set to a number, or drawn from a distribution.

    They then have no effects and no correlations.
    """
    space, traced = given.space, given.space.traced
    # An exponent is set before the parameters whose unit it decides.
    names = values.keys() & traced.parameters.keys()

    def members() -> np.ndarray:
        positions = given.members()

        def value_of(name: str) -> np.ndarray:
            return space.bounds(name).to_natural(positions[space.rows(name)[0]])

        for name in sorted(names, key=lambda name: (name in traced.powers, name)):
            value, bounds = values[name], space.bounds(name)
            if isinstance(value, str):
                count = 1 if space.traced.parameters[name].shared else positions.shape[1]
                natural = true_values.draw(truncated(value, bounds.lower, bounds.upper), count, rng)
            elif bounds.lower <= value <= bounds.upper:
                natural = np.array(value)
            else:
                raise ConfigError(
                    f"`values` sets {name!r} to {value:g}, outside its bounds of {bounds.lower:g} "
                    f"to {bounds.upper:g}."
                )
            positions[space.rows(name)] = 0
            factor, shift = traced.conversion_at(name, value_of)
            unconverted = (natural - shift) / factor
            positions[space.rows(name)[0]] = true_values.unbounded(bounds, unconverted)
        return positions

    return replace(given, members=members)


def refit(
    space: ParameterSpace, data: pd.DataFrame, settings: Settings, cores: int | None
) -> Fit | str:
    """The fit of the space's model to these data, or the message of the error that stopped it."""
    if not settings.hierarchical:
        # Effects between subjects shape the true values, but an individual fit has none.
        within = {n: f for n, f in settings.effects.items() if space.effects[n].within}
        settings = replace(settings, effects=within)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        try:
            return fit(space.traced, data, **asdict(settings), cores=cores, progress=False)
        except (DataError, FitError) as error:
            return str(error)
