"""Prior and posterior predictive checks."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.checks import true_values
from dmpy_core.checks.definitions import check_definitions
from dmpy_core.checks.replicates import Replicates, closed_loop, one_step, scored_rows
from dmpy_core.checks.settings import CheckSettings
from dmpy_core.checks.statistics import Key, Statistic, Statistics, StatisticValues
from dmpy_core.errors import ConfigError, DataError
from dmpy_core.inference.hierarchy import Hierarchy
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.preparation.space import prepare
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.settings import Settings
from dmpy_core.language.model import Model
from dmpy_core.language.parameters import by_element
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.simulation.scenario import AnyTask
from dmpy_core.support.parallel import generator
from dmpy_core.support.status import Status
from dmpy_core.support.user_code import load_object

_ONE_STEP, _CLOSED_LOOP = "one step ahead", "closed loop"
_COLUMNS = (
    *("model", "level", "source", "mode", "statistic", "response", "measure", "group", "condition"),
    *("trial", "subjects", "observed", "mean", "lower", "upper", "tail_probability"),
    *("status", "message"),
)
_TEXTS = dict.fromkeys((*_COLUMNS[:9], "message"), "")
_ROWS_AT_ONCE = 2**22
_NOT_TRIALWISE = (
    "It reads other trials or the outcome, which one step ahead do not follow from the replicated "
    "response. Use the columns previous_<response> and previous_win, or the closed loop."
)

# Given some replicates' numbers and a generator, gives (coordinates, subjects, replicates).
type _Source = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def predictive_checks(
    fits: Fit | Mapping[str, Fit],
    task: AnyTask = None,
    settings: CheckSettings | None = None,
    *,
    seed: int = 0,
    folder: Path | str = ".",
    **options: Any,
) -> pd.DataFrame:
    """Observed statistics beside those of data replicated from the posterior and the prior.

    Parameters
    ----------
    fits
        A fit, or several by name, which then share their definitions (`check_definitions`).
    task
        For the closed loop. Where one is needed and not given, a "skipped" row says so.
    settings, options
        The config's `checks:` section, whole or as keywords. `statistics` may hold functions.
    folder
        Where the files that `statistics` names are.

    Returns
    -------
    DataFrame
        A row per model, source, mode, statistic, group, condition and point of a curve. `observed`
        stands beside the replicates' `mean`, their 95% interval (`lower`, `upper`) and the
        two-sided `tail_probability`.
    """
    named = {fits.traced.name: fits} if isinstance(fits, Fit) else fits
    given = list(named.values()) if isinstance(named, Mapping) else []
    if not given or not all(isinstance(each, Fit) for each in given):
        raise ConfigError(
            "predictive_checks takes a fit, or a dict of fits. For a model that is not yet "
            "fitted, use prior_checks(model, data)."
        )
    settings, own = _with_functions(settings, options, folder)
    formulas = [formula for fit in given for formula in fit.settings.effects.values()]
    settings = check_definitions([fit.traced for fit in given], given[0].data, settings, formulas)
    tables = []
    for name, fit in named.items():
        labels = {"model": name, "level": fit.level, "status": fit.status, "message": fit.message}
        if fit.status == Status.FAILED and not isinstance(fits, Fit):
            tables.append(pd.DataFrame([labels]))
            continue
        fit.require_usable()
        is_whole = len(fit.usable) == len(fit.subjects)
        space = fit.space if is_whole else fit.space.select(fit.usable)
        sources = {"estimate" if fit.is_point else "posterior": _posterior(fit, settings.draws)}
        if settings.prior and fit.method != "mle":
            sources["prior"] = _prior(space, fit.settings)
        tables += _Checker(space, task, settings, own, seed, labels).tables(sources)
    return _joined(tables)


def prior_checks(
    model: Model | TracedModel,
    data: pd.DataFrame,
    task: AnyTask = None,
    settings: CheckSettings | None = None,
    *,
    hierarchical: bool = False,
    effects: Mapping[str, str] | None = None,
    correlated: bool = False,
    seed: int = 0,
    folder: Path | str = ".",
    **options: Any,
) -> pd.DataFrame:
    """The prior's rows of `predictive_checks`, for a model and data, without fitting.

    `hierarchical`, `effects` and `correlated` choose the prior, as in `dm.fit`. The other arguments
    and the result are those of `predictive_checks`.
    """
    formulas = by_element(effects or {}, model.vectors)
    fitting = Settings("mcmc", hierarchical, correlated=correlated, effects=formulas)
    space = prepare(model, data, fitting)
    settings, own = _with_functions(settings, options, folder)
    settings = check_definitions([space.traced], data, settings, fitting.effects.values())
    labels = {"model": space.traced.name, "level": fitting.level, "status": Status.OK}
    checker = _Checker(space, task, settings, own, seed, labels)
    return _joined(list(checker.tables({"prior": _prior(space, fitting)})))


def _with_functions(
    settings: CheckSettings | None, options: dict[str, Any], folder: Path | str
) -> tuple[CheckSettings, dict[str, Statistic]]:
    given = options.get("statistics", settings.statistics if settings else {})
    if not isinstance(given, Mapping):
        raise ConfigError("Give `statistics` by name, as in {'switches': count_switches}.")
    settings = CheckSettings.of(options | {"statistics": dict.fromkeys(given, "")}, settings)
    own = {n: load_object(f, folder) if isinstance(f, str) else f for n, f in given.items()}
    return settings, own


def _joined(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(tables, ignore_index=True).reindex(columns=_COLUMNS)
    return table.astype(dict.fromkeys(_TEXTS, object)).fillna(_TEXTS).infer_objects()


def _posterior(fit: Fit, count: int) -> _Source:
    chosen = np.resize(fit.spaced_draws(count), count)
    return lambda part, _: fit.draws[:, :, chosen[part]][:, fit.usable]


def _prior(space: ParameterSpace, fitting: Settings) -> _Source:
    def positions(part: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not fitting.hierarchical:
            return true_values.prior_subjects(space, len(part), rng)
        hierarchy = Hierarchy.of(space, fitting.correlated)
        hypers = true_values.prior_hypers(hierarchy, len(part), rng)
        return true_values.group_members(space, hierarchy, hypers, rng)

    return positions


class _Checker:
    """Makes one model's rows of the table. `labels` are the columns that all of them share."""

    def __init__(
        self,
        space: ParameterSpace,
        task: AnyTask,
        settings: CheckSettings,
        own: Mapping[str, Statistic],
        seed: int,
        labels: Mapping[str, str],
    ) -> None:
        self.space, self.task, self.settings = space, task, settings
        self.seed, self.labels = seed, labels
        self.statistics = Statistics(space.traced, space.trials, scored_rows(space), settings, own)
        self.observed = self.statistics.of({}, False, list(own))
        self.subjects = self.statistics.of({}, False, list(own), count=True)
        self.own = {
            _ONE_STEP: [name for name in own if self.statistics.is_trialwise(name)],
            _CLOSED_LOOP: list(own),
        }

    def tables(self, sources: Mapping[str, _Source]) -> Iterator[pd.DataFrame]:
        for source, positions in sources.items():
            for mode in (_ONE_STEP, _CLOSED_LOOP) if self.settings.closed_loop else (_ONE_STEP,):
                labels = {**self.labels, "source": source, "mode": mode}
                skipped = labels | {"status": "skipped"}
                replicates, problem = self._replicates(source, mode, positions)
                if problem and replicates:
                    message = f"{problem} {labels.get('message', '')}".strip()
                    labels |= {"status": Status.FLAGGED, "message": message}
                elif problem and mode == _CLOSED_LOOP:
                    yield pd.DataFrame([skipped | {"message": problem}])
                    continue
                for key in self.observed:
                    if not replicates and key.statistic != "outcome_curve":
                        yield self._rows(key, []).assign(**skipped | {"message": problem})
                    elif any(np.isfinite(each.get(key, np.nan)).any() for each in replicates):
                        yield self._rows(key, replicates).assign(**labels)
                    elif key.statistic in self.statistics.own and mode == _ONE_STEP:
                        yield self._rows(key, []).assign(**skipped | {"message": _NOT_TRIALWISE})

    def _replicates(
        self, source: str, mode: str, positions: _Source
    ) -> tuple[list[StatisticValues], str]:
        """Each replicate's statistics, if there can be any, and what went wrong."""
        space, draws = self.space, self.settings.draws
        for response in space.traced.responses:
            if not response.family.is_drawable:
                return [], f"{response.name!r} has a log-density function, which cannot be drawn."
        found, broken, reason, is_closed = [], 0, "", mode == _CLOSED_LOOP
        pieces = min(draws, math.ceil(draws * len(space.trials.rows) / _ROWS_AT_ONCE))
        for number, part in enumerate(np.array_split(np.arange(draws), pieces)):
            rng = generator(self.seed, "checks", source, number)
            points = positions(part, rng)
            try:
                made = self._closed(points, rng) if is_closed else one_step(space, points, rng)
            except DataError as error:
                if self.task is not None:
                    raise
                return [], str(error)
            broken, reason = broken + made.is_broken.sum(), reason or made.reason
            for i in np.flatnonzero(~made.is_broken.all(axis=0)):
                is_out = np.repeat(made.is_broken[:, i], space.trials.counts)
                replaced = {
                    name: np.where(is_out, np.nan, x[i]) for name, x in made.columns.items()
                }
                found.append(self.statistics.of(replaced, is_closed, self.own[mode]))
        share = f"{broken:,} of {draws * len(space.subjects):,} replicated subjects"
        problem = f"{share} are left out, since the model broke down. {reason}"
        return found, problem if broken else ""

    def _closed(self, points: np.ndarray, rng: np.random.Generator) -> Replicates:
        first, trials, keep = self.statistics.behaviours[0], self.space.trials, self.settings.keep
        made = closed_loop(self.space, trials.frame, points, self.task, rng, keep)
        is_reward = first.options and not first.is_answer and self.task is None
        if is_reward and first.outcome and first.outcome not in keep:
            # A model that ignores rewards plays without a task, but earns none of those recorded.
            blank = np.full((points.shape[2], len(trials.rows)), np.nan)
            made.columns.setdefault(str(trials.column(first.outcome).name), blank)
        return made

    def _rows(self, key: Key, replicates: Sequence[StatisticValues]) -> pd.DataFrame:
        observed, statistics = self.observed[key], self.statistics
        blank = np.full(observed.shape, np.nan)
        is_seen = ~np.isnan(observed)
        drawn = np.array([each.get(key, blank)[is_seen] for each in replicates or [{}]])
        group, condition, point = np.nonzero(is_seen)
        is_curve = key.response and key.statistic.endswith("_curve")
        return pd.DataFrame(
            {
                **key._asdict(),
                "group": np.array(statistics.groups)[group],
                "condition": np.array(statistics.conditions)[condition],
                "trial": statistics.axes[key.response].middles[point] if is_curve else np.nan,
                "subjects": self.subjects[key][is_seen],
                "observed": observed[is_seen],
                **_against(observed[is_seen], drawn),
            }
        )


def _against(observed: np.ndarray, drawn: np.ndarray) -> dict[str, np.ndarray]:
    """The mean, 95% interval and two-sided tail probability of (replicates, cells)."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # cells that no replicate reaches
        mean = np.nanmean(drawn, axis=0)
        lower, upper = np.nanquantile(drawn, [0.025, 0.975], axis=0).reshape(2, len(observed))
    is_tie = np.isclose(drawn, observed, rtol=1e-12, atol=0)
    beyond = np.minimum(((drawn > observed) | is_tie).sum(0), ((drawn < observed) | is_tie).sum(0))
    tail = np.minimum(1, 2 * (beyond + 1) / ((~np.isnan(drawn)).sum(axis=0) + 1))
    tail[~np.isfinite(mean)] = np.nan
    return {"mean": mean, "lower": lower, "upper": upper, "tail_probability": tail}
