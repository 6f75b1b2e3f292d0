"""Trial tables: what a model computes on every trial, at given parameter values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column
from dmpy_core.engine.compiler import check_engine
from dmpy_core.engine.kernel import Kernel
from dmpy_core.errors import ConfigError, DataError, FitError, did_you_mean, listing
from dmpy_core.graph.functions import any_of, is_finite, is_present
from dmpy_core.graph.nodes import NAN, ZERO, Node, where
from dmpy_core.language.checked_graph import trace_likelihood
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model, start_elements
from dmpy_core.language.parameters import by_element
from dmpy_core.language.traced_model import TracedModel

# Per-trial values are computed about this many numbers at a time.
CHUNK = 2**22
_FEWEST_DRAWS = 8  # fewer would leave vector lanes idle


def evaluate(
    model: Model | TracedModel,
    data: pd.DataFrame,
    parameters: Mapping[str, float] | pd.DataFrame,
    *,
    engine: str = "auto",
) -> pd.DataFrame:
    """The trial table: the data's columns, the states, the outputs, `prediction` and `log_lik`.

    `parameters` is a dict, or a DataFrame indexed by subject with a column per parameter. Without
    the response column, nothing is scored. `engine` has no effect.
    """
    check_engine(engine)
    trials = Trials.of(data)
    names = getattr(model, "response_columns", ())
    if absent := [name for name in names if not trials.has(name) and not _reads(model, name)]:
        trials = Trials.of(data.assign(**dict.fromkeys(absent, np.nan)))
    traced = trace_likelihood(model, trials)
    kernel = Kernel(traced, trials)
    points = parameter_matrix(traced, trials.subjects, parameters)
    return trial_table(kernel, points[:, :, None], data)


def _reads(model: Model | TracedModel, name: str) -> bool:
    if isinstance(model, TracedModel):
        return True
    functions = (model.learning, model.observation)
    read = [each for function in functions for each in model.arguments(function).values()]
    read += [lag.source for lag in model.lags.values()]
    read += [each for start in model.states.values() for each in start_elements(start).flat]
    return name in read


def parameter_matrix(
    traced: TracedModel, subjects: pd.Index, parameters: Mapping[str, Any] | pd.DataFrame
) -> np.ndarray:
    """Given values as (parameters, subjects), checked against the model."""
    if not isinstance(parameters, Mapping | pd.Series | pd.DataFrame):
        raise ConfigError(
            f"`parameters` is a {type(parameters).__name__}. Give a dict, or a DataFrame indexed "
            "by subject. For a fit's own trial table, use fit.trials()."
        )
    if isinstance(parameters, pd.DataFrame):
        if {"parameter", "estimate"} <= set(parameters):
            raise ConfigError(
                "`parameters` has a row per parameter, and needs a column per parameter. From a "
                "fit, give fit.parameter_values()."
            )
        table = parameters.set_index("subject") if "subject" in parameters else parameters
        if not table.index.is_unique or not subjects.isin(table.index).all():
            absent = listing(map(repr, subjects[~subjects.isin(table.index)])) or "none"
            raise ConfigError(
                f"`parameters` needs one row per subject, indexed by subject. Its index holds "
                f"{listing(map(repr, table.index), 5)}; subjects without a row: {absent}."
            )
        given = {name: table[name].reindex(subjects) for name in table}
    else:
        given = by_element(dict(parameters), traced.vectors)
        for name in given.keys() - traced.parameters.keys() - traced.fixed.keys():
            raise ConfigError(
                f"{name!r} is no parameter of {traced.name}, which has "
                f"{listing(traced.parameters)}.{did_you_mean(name, traced.parameters)}"
            )
    for name in given.keys() & traced.fixed.keys():
        if np.any(np.asarray(given[name]) != traced.fixed[name]):
            raise ConfigError(
                f"{name!r} is fixed at {traced.fixed[name]:g}. For another value, use "
                f"model.replace(parameters={{{name!r}: ...}})."
            )
    matrix = np.empty((len(traced.parameters), len(subjects)))
    for row, (name, parameter) in zip(matrix, traced.parameters.items(), strict=True):
        if name not in given:
            raise ConfigError(f"No value is given for {name!r}. Give {listing(traced.parameters)}.")
        if np.ndim(given[name]) and not isinstance(parameters, pd.DataFrame):
            raise ConfigError(
                f"{name!r} has several values. For a value per subject, give a DataFrame indexed "
                "by subject."
            )
        try:
            row[:] = given[name]
        except (TypeError, ValueError):
            raise ConfigError(f"The values of {name!r} must be numbers.") from None
        bounds = parameter.bounds
        is_wrong = ~((row >= bounds.lower) & (row <= bounds.upper) & np.isfinite(row))
        if is_wrong.any():
            raise ConfigError(
                f"{name!r} is {row[is_wrong][0]:g} for subject {subjects[is_wrong][0]}, outside "
                f"its bounds of {bounds.lower:g} to {bounds.upper:g}."
            )
    return matrix


def by_subject(
    kernel: Kernel, roots: Sequence[Node], draws: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Each subject's position and `roots` as (roots, trials, draws), never all held at once.

    `draws` has shape (coordinates, subjects, draws).
    """
    counts, per_subject = kernel.trials.counts, draws.shape[2]
    together = max(1, CHUNK // (len(roots) * per_subject * counts.max()))
    for first in range(0, len(counts), together):
        subjects = np.arange(first, min(first + together, len(counts)))
        points = draws[:, subjects].reshape(len(draws), len(subjects) * per_subject)
        values = kernel.over_trials(roots, np.repeat(subjects, per_subject), points)
        for i, subject in enumerate(subjects.tolist()):
            yield subject, values[:, : counts[subject], i * per_subject : (i + 1) * per_subject]


def in_pieces(
    kernel: Kernel, roots: Sequence[Node], draws: np.ndarray
) -> Iterator[tuple[int, int, np.ndarray]]:
    """As `by_subject`, but a long subject comes a few draws at a time, with the first one's number.

    A subject's pieces depend on its own length alone, so its sums are the same in any study.
    """
    counts, total = kernel.trials.counts, draws.shape[2]
    if len(roots) * total * counts.max() <= CHUNK:
        yield from ((subject, 0, values) for subject, values in by_subject(kernel, roots, draws))
        return
    for subject, count in enumerate(counts.tolist()):
        step = max(_FEWEST_DRAWS, CHUNK // (len(roots) * count))
        for first in range(0, total, step):
            points = draws[:, subject, first : first + step]
            lanes = np.full(points.shape[1], subject)
            yield subject, first, kernel.over_trials(roots, lanes, points)[:, :count]


def _summed_over_draws(
    kernel: Kernel, roots: Sequence[Node], draws: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Each subject's position and `roots` as (roots, trials)."""
    if draws.shape[2] < _FEWEST_DRAWS:
        return ((subject, x.sum(axis=2)) for subject, x in by_subject(kernel, roots, draws))
    subjects = range(draws.shape[1])
    return ((each, kernel.summed_over_points(roots, each, draws[:, each])) for each in subjects)


def trial_table(kernel: Kernel, draws: np.ndarray, data: pd.DataFrame) -> pd.DataFrame:
    """`data` beside the model's values, averaged over draws (coordinates, subjects, draws)."""
    traced, trials = kernel.traced, kernel.trials
    faults = any_of([*traced.faults.values(), *traced.checks.values()])
    is_wrong = faults | ~is_present(traced.log_lik)
    roots = [*traced.table.values(), where(traced.is_scored, traced.log_lik, NAN), is_wrong]
    means = np.zeros((len(roots), len(trials.rows)))
    for subject, sums in _summed_over_draws(kernel, roots, draws):
        if sums[-1].any():
            _raise_where(kernel, is_wrong, draws, finite=True)
        start = trials.starts[subject]
        means[:, trials.rows[start : start + sums.shape[1]]] += sums
    means /= draws.shape[2]
    added = pd.DataFrame(dict(zip(traced.outputs, means, strict=False)), index=data.index)
    renamed = names_beside(data.columns, added.columns)
    return pd.concat([data.rename(columns=renamed), added], axis=1)


def names_beside(columns: Collection[str], outputs: Collection[str]) -> dict[str, str]:
    """New names, with `data_` in front, for the data's columns that are named like an output."""
    taken, renamed = {*columns, *outputs}, {}
    for name in columns:
        if name in outputs:
            new = name
            while new in taken:
                new = f"data_{new}"
            taken.add(new)
            renamed[name] = new
    return renamed


def check_faults(kernel: Kernel, points: np.ndarray) -> None:
    """Raise for the first trial on which a function fails or a prediction is no probability.

    `points` is (coordinates, subjects), or has a further axis of draws.
    """
    faults = any_of([*kernel.traced.faults.values(), *kernel.traced.checks.values()])
    if faults is not ZERO:
        _raise_where(kernel, faults, np.atleast_3d(points), finite=False)


def _raise_where(kernel: Kernel, is_wrong: Node, draws: np.ndarray, finite: bool) -> None:
    for subject, first, (values,) in in_pieces(kernel, [is_wrong], draws):
        if values.any():
            point = draws[:, subject, first + values.any(axis=0).argmax()]
            raise explain(kernel, subject, point, finite)


def explain(kernel: Kernel, subject: int, point: np.ndarray, finite: bool = True) -> Exception:
    """An error that names the first trial and variable at which a subject's run goes wrong."""
    traced, trials = kernel.traced, kernel.trials
    problems = {**traced.faults, **traced.checks}
    if finite:
        problems["log_lik"] = ~is_finite(traced.log_lik)
    named = {**dict(zip(traced.parameters, kernel.parameters, strict=True))}
    groups = [problems, traced.table, named, {"log_lik": traced.log_lik}]
    roots = [root for group in groups for root in group.values()]
    values = kernel.over_trials(roots, np.array([subject]), point[:, None])[..., 0]
    parts = np.split(values[:, : trials.counts[subject]], np.cumsum([len(g) for g in groups]))
    flags, table, settings, (log_lik,) = parts[:4]
    if not flags.any():
        at = listing(f"{name} = {x:.6g}" for name, x in zip(named, settings[:, 0], strict=True))
        return FitError(
            f"The log-likelihood of {traced.name} is finite for subject {trials.subjects[subject]} "
            f"at {at}, but its gradient is not. Look for an infinite value that a parameter "
            "multiplies, and use a large finite one."
        )
    trial = int(flags.any(axis=0).argmax())
    message = list(problems)[flags[:, trial].argmax()]
    position = trials.starts[subject] + trial
    chosen = listing(f"{n} = {x:.6g}" for n, x in zip(named, settings[:, trial], strict=True))
    row = trials.frame.iloc[trials.rows[position]]
    read = listing(f"{n} = {row[find_column(trials.names, n)]}" for n in traced.data_columns)
    where_and_how = f"at {trials.place(position)} ({read}), with {chosen or 'no free parameter'}"
    if message != "log_lik":
        return DataError(f"The model {traced.name} fails {where_and_how}.\n{message}")
    return FitError(
        f"The log-likelihood of {traced.name} is {log_lik[trial]} {where_and_how}. "
        + _first_impossible(list(traced.table), table, trial)
        + " Bound the parameters, guard the expression or add a lapse rate; dm.model_check shows "
        "each step."
    )


def _first_impossible(names: list[str], table: np.ndarray, trial: int) -> str:
    # Outputs are NaN on missed trials, so look back only while a variable stays impossible.
    is_bad = ~np.isfinite(table[:, : trial + 1])
    lasted = np.cumprod(is_bad[:, ::-1], axis=1).sum(axis=1)
    if not lasted.any():
        shown = [f"{n} = {x:.6g}" for n, x in zip(names, table[:, trial], strict=True)]
        predictions = [text for text in shown if text.startswith("prediction")]
        return f"The response is impossible under {listing(predictions)}."
    first = lasted.argmax()
    since = trial + 1 - lasted[first]
    return f"{names[first]!r} first becomes {table[first, since]} on trial {since + 1}."
