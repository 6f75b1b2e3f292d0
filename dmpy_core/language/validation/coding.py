"""Whether the data are coded as a model assumes. Only values that the model reads can be wrong."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from dmpy_core.data.cleaning.stray_codes import (
    looks_like_code,
    split_levels,
    split_units,
    stray_codes,
)
from dmpy_core.errors import DataError, listing
from dmpy_core.graph.nodes import COMPARISONS, Node, leaves, ordered
from dmpy_core.graph.reach import Rows, is_test_of_presence, reached
from dmpy_core.language.inputs import Trials, data_leaf
from dmpy_core.language.model import Model
from dmpy_core.language.traced_model import TracedModel

# Among fewer trials, a kind of outcome can be absent by chance.
_ENOUGH_TRIALS = 20
_ROWS_AT_ONCE = 20_000


def check_coding(model: Model, trials: Trials, traced: TracedModel | None = None) -> None:
    """Refuse data outside the model's `coding`; with `traced`, only on the rows that it reads."""
    for name, coding in model.coding.items():
        values = trials.numbers(name)
        if isinstance(coding, tuple):
            is_wrong = (values < coding[0]) | (values > coding[1])
            wanted = f"from {coding[0]:g} to {coding[1]:g}"
        else:
            is_wrong = ~np.isin(values, list(coding)) & ~np.isnan(values)
            wanted = "as " + " or ".join(f"{value:g}" for value in sorted(coding))
        if traced is not None and is_wrong.any():
            is_wrong = _ColumnUsage(model, traced, trials).rows(name, is_wrong)
        if is_wrong.any():
            found = listing(f"{value:g}" for value in np.unique(values[~np.isnan(values)])[:20])
            advice = f"It holds {found}: `recode` it, or rescale it."
            trials.refuse(
                name, is_wrong, f"The model {model.name} needs it coded {wanted}. {advice}"
            )


def check_meaning(model: Model, traced: TracedModel, trials: Trials) -> None:
    """Refuse values that the model would take for what they are not."""
    usage = _ColumnUsage(model, traced, trials)
    for name in usage.measures:
        # Mixed codings come first: a value that one subject alone uses is rare, as a stray code is.
        _refuse_mixed_codings(usage, name)
        _refuse_stray_codes(usage, name)
    if len(trials.rows) >= _ENOUGH_TRIALS:
        _refuse_unreached(usage)


class _ColumnUsage:
    """What a traced model does with the columns of one study."""

    def __init__(self, model: Model, traced: TracedModel, trials: Trials) -> None:
        self.model, self.traced, self.trials = model, traced, trials
        # What is computed on every trial, answered or not.
        self.fitted = [traced.log_lik, *traced.updates([traced.log_lik, *traced.table.values()])]
        self.nodes = ordered([*self.fitted, *traced.table.values()])
        self.columns = [each for each in self.nodes if each.op == "column"]

    @cached_property
    def measures(self) -> list[str]:
        """The columns of numbers that are read, other than choices."""
        others = {*self.traced.labels, *(r.name for r in self.traced.responses if r.options)}
        names = (each.key[1] for each in self.columns if each.key[0] in ("data", "first"))
        return [name for name in dict.fromkeys(names) if name not in others]

    @cached_property
    def is_answered(self) -> np.ndarray:
        responses = [self.trials.numbers(each.name) for each in self.traced.responses]
        return ~np.isnan(responses).all(axis=0)

    def uses(self, name: str) -> Iterator[Node]:
        column = data_leaf(name)
        return (n for n in self.nodes if column in n.args and not is_test_of_presence(n))

    def is_computed_with(self, name: str) -> bool:
        return any(each.op not in (*COMPARISONS, "position") for each in self.uses(name))

    def is_only_matched(self, name: str) -> bool:
        return all(each.op in ("equal", "not_equal") for each in self.uses(name))

    def tested_values(self, name: str) -> set[float]:
        """The numbers with which the model compares a column for equality."""
        tests = (each for each in self.uses(name) if each.op in ("equal", "not_equal"))
        return {arg.key for each in tests for arg in each.args if arg.is_constant}

    def rows(self, name: str, among: np.ndarray) -> np.ndarray:
        """Those of the marked rows on which a column's value can reach a result."""
        if name not in self.measures:
            return among
        is_read = np.zeros(len(among), dtype=bool)
        values = {each: self.trials.values(each.key, self.traced.labels) for each in self.columns}
        marked = np.flatnonzero(among)
        for start in range(0, len(marked), _ROWS_AT_ONCE):
            at = marked[start : start + _ROWS_AT_ONCE]
            roots: dict[Node, Rows] = dict.fromkeys(
                self.traced.table.values(), self.is_answered[at]
            )
            roots |= dict.fromkeys(self.fitted, np.True_)
            needed = reached(roots, {each: x[at] for each, x in values.items()}.get)
            is_read[at] = needed.get(data_leaf(name), False)
        for each in self.columns:
            if each.key[:2] == ("first", name):
                is_first = self.trials.values(("seen", *each.key[1:]), {}) == 0
                is_read |= among & is_first
        return is_read

    def only_names_options(self, name: str, usual: np.ndarray) -> bool:
        """Whether a column is only tested against each option's number, as in `arange(2) == last`.

        Any other value then matches no option, and cannot be taken for one.
        """
        options = set(range(self.traced.responses[0].options or 0))
        is_checked = data_leaf(name) in leaves(self.traced.faults.values())  # as an index is
        if name == self.traced.outcome or is_checked or not self.is_only_matched(name):
            return False
        return set(usual) <= options <= self.tested_values(name)

    def answered_values(self, name: str, without: Sequence[float]) -> np.ndarray:
        """A column, with NaN on missed trials and in place of the values `without`."""
        values = self.trials.numbers(name)
        is_kept = self.is_answered if self.is_answered.any() else True
        return np.where(is_kept & ~np.isin(values, without), values, np.nan)


def _refuse_stray_codes(usage: _ColumnUsage, name: str) -> None:
    values = usage.trials.numbers(name)
    codes = stray_codes(values)
    usual = values[~np.isin(values, codes) & ~np.isnan(values)]
    if not codes or usage.only_names_options(name, usual):
        return
    for code in set(codes) - usage.tested_values(name):
        if not _is_declared(usage.model, name, np.array([code])):
            usage.trials.refuse(
                name,
                usage.rows(name, values == code),
                f"Its other values are from {usual.min():g} to {usual.max():g}, and the model "
                f"would take {code:g} for one of them. If it means that there is no value, put "
                f"`missing: [{code:g}]` under `data` in the config, or write "
                f"data.replace({{{name!r}: {{{code:g}: np.nan}}}}). If it is a real value, "
                + _declare(usage.model, name, values),
            )


def _is_declared(model: Model, name: str, values: np.ndarray) -> bool:
    """Whether the model's `coding` says that these values are meant. An open range does not."""
    coding = model.coding.get(name)
    if coding is None or not np.isfinite(list(coding)).all():
        return False
    values = values[~np.isnan(values)]
    if isinstance(coding, tuple):
        return bool(((coding[0] <= values) & (values <= coding[1])).all())
    # A list such as -1, 0, 1 admits two codings, but not both in one study.
    return len(values) <= 1 and bool(np.isin(values, list(coding)).all())


def _declare(model: Model, name: str, values: np.ndarray) -> str:
    """The lines that say that a column is meant as it is."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    coding = {**model.coding, name: (low, high)}
    as_python = re.sub(r"\binf(?=[,)])", "np.inf", repr(coding))
    return (
        f"say so with model.replace(coding={as_python}), or in the config "
        f"`coding: {{{name}: {{lower: {low!r}, upper: {high!r}}}}}`."
    )


def _refuse_mixed_codings(usage: _ColumnUsage, name: str) -> None:
    trials, is_outcome = usage.trials, name == usage.traced.outcome
    if not (is_outcome or usage.is_computed_with(name)):
        return  # subjects may well see different stimuli
    # A code such as -999 belongs to no coding of the values, and would hide a split between two.
    codes = [code for code in stray_codes(trials.numbers(name)) if looks_like_code(code)]
    values = usage.answered_values(name, without=codes)
    if _is_declared(usage.model, name, values):
        return
    is_response = name in usage.model.response_columns
    split = None if is_response else split_levels(values, trials.runs, trials.subject_of_rows)
    # Subjects' own responses can differ in size far more than what a task gives them.
    ratio = 30 if is_response else 7
    split = split or split_units(values, trials.runs, trials.subject_of_rows, ratio)
    if split:
        raise DataError(
            f"{name!r} is {split.describe(trials.subject_of_rows)}, so their parameters would not "
            "mean the same. If the files differ in coding or unit, bring them to one, in the "
            f"DataFrame or under `data` in the config, with `recode: {{{name}: {{old: new}}}}` or "
            "`prepare`. If the subjects really met different values, "
            + _declare(usage.model, name, trials.numbers(name))
        )


def _refuse_unreached(usage: _ColumnUsage) -> None:
    """Refuse a branch or parameter that no trial reaches: the model expects other codes."""
    model, traced = usage.model, usage.traced
    columns = _deciding_columns(usage)
    roots = dict.fromkeys(usage.fitted, np.True_)
    needed = reached(roots, columns.get)
    idle = [each.key for each in traced.parameter_leaves if not needed.get(each, np.True_).any()]
    fix = (
        f"fix {listing(idle)}, with model.replace(parameters={dict.fromkeys(idle, 0)}) or in the "
        f"config `parameters: {{{', '.join(f'{name}: 0' for name in idle)}}}` for the model"
    )
    name, outcome = traced.outcome, data_leaf(traced.outcome)
    if outcome in columns and name not in traced.labels:
        values = usage.answered_values(name, without=stray_codes(usage.trials.numbers(name)))
        seen = np.unique(values[~np.isnan(values)])
        declared = model.coding.get(name)
        is_meant = isinstance(declared, tuple) or set(seen) == declared
        if len(seen) > 1 and not is_meant:
            expects = _expected_outcome(usage, seen, columns, needed)
            if expects is not None:
                found = " and ".join(f"{x:g}" for x in seen) if len(seen) < 5 else "never negative"
                raise DataError(
                    f"{name!r} is {found}, but the model {model.name} provides for {expects}, "
                    "which no trial has. If the data code it in another way, such as 0 for a loss "
                    "or for a wrong response, translate them to what the subject received: in the "
                    f"DataFrame, or under `data` in the config with `recode: {{{name}: {{old: "
                    "new}}` or `prepare`. If the task has no such outcome, "
                    + (f"{fix}, and " if idle else "")
                    + _declare(model, name, values)
                )
    if idle:
        read = listing(each.key[1] for each in columns if each.key[0] == "data")
        raise DataError(
            f"No trial reaches the part of the model {model.name} that uses {listing(idle)}, so "
            f"the estimate would be the prior. Check that {read} are coded as the model's "
            f"conditions expect, and if not, `recode` them. If they are, {fix}."
        )


def _deciding_columns(usage: _ColumnUsage) -> dict[Node, np.ndarray]:
    """The distinct rows of the columns in the model's conditions."""
    trials, traced = usage.trials, usage.traced
    tests = [n for n in usage.nodes if n.op in COMPARISONS and not is_test_of_presence(n)]
    outcome = [each for each in usage.columns if each is data_leaf(traced.outcome)]
    responses = {each.value for each in traced.responses}
    columns = {}
    for each in dict.fromkeys([*leaves(tests, "column"), *outcome]):
        if each.key[0] == "data" and each not in responses:
            values = trials.values(each.key, traced.labels)
            # A constant may stand in for what is yet to be simulated.
            if np.fmin.reduce(values) < np.fmax.reduce(values):
                columns[each] = values[usage.is_answered]
    if not columns or not usage.is_answered.any():
        return {}
    distinct = pd.DataFrame(dict(enumerate(columns.values()))).drop_duplicates()
    if len(distinct) * len(usage.nodes) > 2e8:
        return {}
    return dict(zip(columns, distinct.to_numpy().T, strict=True))


def _expected_outcome(
    usage: _ColumnUsage, seen: np.ndarray, columns: dict[Node, np.ndarray], needed: dict[Node, Rows]
) -> str | None:
    """An outcome that the model is written for, and that the data lack."""
    name = usage.traced.outcome
    tested = usage.tested_values(name)
    absent, untested = tested - set(seen), set(seen) - tested
    # With `o == 1` and `o == -1`, outcomes of 0 would be neither a win nor a loss.
    if usage.is_only_matched(name) and absent and untested:
        return "an outcome of " + " or ".join(f"{value:g}" for value in sorted(absent))
    if seen[0] < 0:
        return None
    punishment = "a punishment (an outcome below 0)"
    if min(usage.model.coding.get(name, [0])) < 0 and usage.is_computed_with(name):
        return punishment
    outcome = data_leaf(name)
    punished = columns | {outcome: np.full_like(columns[outcome], -1)}
    opened = reached(dict.fromkeys(usage.fitted, np.True_), punished.get)
    new = [each for each, rows in opened.items() if rows.any() and not needed[each].any()]
    return punishment if leaves(new, "parameter") else None
