"""Effect formulas, split into what varies within subjects and what varies between them."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmpy_core.data.cleaning.stray_codes import stray_codes
from dmpy_core.data.columns import fold
from dmpy_core.data.values import is_number, show
from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.inference.formulas import Factor, first_line, read_terms
from dmpy_core.language.inputs import Trials

MAX_COLUMNS = 30
_MOST_CONDITIONS = 12
_MOST_GROUPS = 8


class Contrast(NamedTuple):
    """A column of one factor, from `low` to `high`: reference level to this one, or up a unit."""

    name: str
    factor: str
    low: float
    high: float


@dataclass(frozen=True)
class Predictor:
    """A column of a factor, centred and divided by `unit`; or a product of such columns.

    `values` has one number per row of the data (within subjects) or per subject (between).
    """

    name: str
    values: np.ndarray
    unit: float
    contrasts: tuple[Contrast, ...]


@dataclass(frozen=True)
class Effects:
    """A parameter's formula. `between` is keyed by the within-subject column, "" for none."""

    within: list[Predictor]
    between: dict[str, list[Predictor]]
    conditions: dict[str, list[float]]  # the values of `within` in each condition

    @property
    def covariates(self) -> list[Predictor]:
        """Every predictor between subjects, in the order of `between`."""
        return [predictor for predictors in self.between.values() for predictor in predictors]

    @property
    def coding(self) -> str:
        """Equal for fits whose slopes mean the same."""
        return repr(([(p.name, p.unit) for p in self.within], self.conditions))

    def with_values(self, within: list[np.ndarray], covariates: list[np.ndarray]) -> "Effects":
        """The same coding for other subjects."""
        values = iter([*within, *covariates])

        def renewed(predictors: list[Predictor]) -> list[Predictor]:
            return [replace(predictor, values=next(values)) for predictor in predictors]

        slopes = renewed(self.within)
        return Effects(slopes, {k: renewed(v) for k, v in self.between.items()}, self.conditions)


NO_EFFECTS = Effects([], {"": []}, {"": []})


def parse_effects(parameter: str, formula: str, trials: Trials) -> Effects:
    """A parameter's formula, coded on these trials. Raises if its terms cannot be told apart."""
    terms = read_terms(parameter, formula)
    if not terms:
        return NO_EFFECTS
    factors = [term[0] for term in terms if len(term) == 1]
    table = pd.DataFrame({name: _column(trials, name) for f in factors for name in f.columns})
    varies = table.groupby(np.repeat(trials.starts, trials.counts)).nunique().max() > 1
    is_within = {factor: bool(varies[list(factor.columns)].any()) for factor in factors}
    coded = {
        factor: _coded(parameter, factor, table, trials, is_within[factor]) for factor in factors
    }

    def predictors(term: tuple[Factor, ...]) -> list[Predictor]:
        # Products of centred columns, so that a main effect holds at the centre of the others.
        _check_count(parameter, math.prod(len(coded[factor]) for factor in term))
        return [
            Predictor(
                ":".join(p.name for p in parts),
                np.prod([p.values for p in parts], axis=0),
                math.prod(p.unit for p in parts),
                tuple(p.contrasts[0] for p in parts),
            )
            for parts in product(*(coded[factor] for factor in term))
        ]

    def moderators(inner: tuple[Factor, ...]) -> list[Predictor]:
        """The between-subject columns that go with these within-subject factors."""
        found = [
            predictor
            for term in terms
            if {f for f in term if is_within[f]} == set(inner) and len(term) > len(inner)
            for predictor in predictors(tuple(f for f in term if not is_within[f]))
        ]
        return _distinguishable(parameter, found)

    inner = [(p, term) for term in terms if all(map(is_within.get, term)) for p in predictors(term)]
    slopes = _distinguishable(parameter, [slope for slope, _ in inner])
    covariates = {"": moderators(())} | {slope.name: moderators(term) for slope, term in inner}
    return Effects(slopes, covariates, _conditions(table.loc[:, varies], slopes))


def within_values(
    parameter: str, formula: str, effects: Effects, fitted: Trials, design: Trials
) -> list[np.ndarray]:
    """The values of `effects.within` on a design's rows, from fitted rows of the same condition."""
    if not effects.within:
        return []
    named = dict.fromkeys(c for term in read_terms(parameter, formula) for c in term[0].columns)
    names = [name for name in named if design.has(name)]

    def conditions(trials: Trials) -> list[tuple]:
        columns = [trials.column(name).iloc[trials.rows].tolist() for name in names]
        return list(zip(*columns, strict=True)) or [()] * len(trials.rows)

    known, wanted = conditions(fitted), conditions(design)
    row_of = {condition: row for row, condition in enumerate(known)}
    values = np.array([predictor.values for predictor in effects.within])
    if not np.allclose(values, values[:, [row_of[condition] for condition in known]]):
        raise DataError(
            f"In the fit, {parameter!r} depends on {listing(named)}, but the design lacks "
            f"{listing(name for name in named if name not in names)}. Add each as a column."
        )
    for position, condition in enumerate(wanted):
        if condition not in row_of:
            found = listing(f"{n} = {x!r}" for n, x in zip(names, condition, strict=True))
            raise DataError(
                f"The design has {found} at {design.place(position)}, and the fitted data never "
                f"do, so the fit gives no {parameter!r} there. Keep to the fitted conditions, or "
                "give the values yourself, as a column of the design."
            )
    return list(values[:, [row_of[condition] for condition in wanted]])


def _column(trials: Trials, name: str) -> pd.Series:
    column = trials.column(name).iloc[trials.rows].reset_index(drop=True)
    trials.refuse(
        name,
        column.isna().to_numpy(),
        "An effect needs it on every row: fill it in, or exclude the subject.",
    )
    if column.nunique() < 2:
        raise DataError(f"{name!r} is {column[0]} on every row, so it can have no effect.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories().cat.rename_categories(str)
    column = column.infer_objects()
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    return column.astype(str).astype(object)


def _coded(
    parameter: str, factor: Factor, table: pd.DataFrame, trials: Trials, is_within: bool
) -> list[Predictor]:
    """One factor's columns: a number, or each level against the first."""
    from formulaic import model_matrix
    from formulaic.errors import FormulaicError

    rows = (table if is_within else table.iloc[trials.starts])[list(factor.columns)]
    if factor.text.startswith("`"):
        subjects = trials.subject_of_rows[rows.index]
        refuse_unclear(factor.columns[0], rows.iloc[:, 0], subjects)
    is_number = all(map(pd.api.types.is_float_dtype, rows.dtypes))
    if not is_number or factor.text.startswith("{C("):
        _check_count(parameter, rows.nunique().min() - 1)
    try:
        with np.errstate(all="ignore"):
            matrix = model_matrix(factor.text, rows, na_action="ignore", context={}).iloc[:, 1:]
        values = matrix.to_numpy(float)
    except (FormulaicError, ValueError, TypeError) as error:
        raise ConfigError(f"The effects of {parameter!r} fail: {first_line(error)}") from None
    text = factor.text[1:-1]
    is_wrong = ~np.isfinite(values).all(axis=1)
    trials.refuse(
        factor.columns[0],
        is_wrong if is_within else np.repeat(is_wrong, trials.counts),
        f"The effect of {text} needs a finite number on every row.",
    )
    if not values.size or not np.ptp(values, axis=0).all():
        raise DataError(f"{text} is the same on every row, so it can have no effect.")
    names = [name.replace(".0]", "]") if is_number else name for name in matrix.columns]
    return [
        _standardised(name, text, column, len(names), is_within)
        for name, column in zip(names, values.T, strict=True)
    ]


def _check_count(parameter: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ConfigError(
            f"The effects of {parameter!r} make {columns} columns, over the limit of "
            f"{MAX_COLUMNS}. Is a column of numbers held as text?"
        )


def _distinguishable(parameter: str, predictors: list[Predictor]) -> list[Predictor]:
    _check_count(parameter, len(predictors))
    values = np.array([p.values - p.values.mean() for p in predictors])
    if predictors and np.linalg.matrix_rank(values, rtol=1e-8) < len(predictors):
        raise DataError(
            f"The effects of {parameter!r} ({listing(p.name for p in predictors)}) cannot be told "
            "apart in these data: one is a combination of the others. Drop a term."
        )
    return predictors


def _standardised(
    name: str, factor: str, values: np.ndarray, siblings: int, is_within: bool
) -> Predictor:
    if np.isin(values, (0, 1)).all():
        # Centred between the levels, so that no level has a tighter prior than another.
        centre = 1 / (1 + siblings)
        return Predictor(name, values - centre, 1, (Contrast(name, factor, -centre, 1 - centre),))
    centre, unit = float(values.mean()), float(values.std())
    if is_within:
        # Rounded, so that a subject's own fit does not move with who else is in the study.
        unit = float(f"{unit:.1g}")
        centre = round(centre / unit * 2) * unit / 2
    # Columns of one numeric factor, such as a polynomial's, move one at a time.
    contrast = Contrast(name, name, -0.5 / unit, 0.5 / unit)
    return Predictor(name, (values - centre) / unit, unit, (contrast,))


def _conditions(varying: pd.DataFrame, slopes: list[Predictor]) -> dict[str, list[float]]:
    distinct = varying.drop_duplicates().sort_values(list(varying)) if slopes else varying[:0]
    if not 0 < len(distinct) <= _MOST_CONDITIONS:
        return {"": [0.0] * len(slopes)}

    def label(row: pd.Series) -> str:
        if len(row) == 1 and isinstance(row.iloc[0], str):
            return row.iloc[0]
        return ", ".join(f"{k}={v}" if isinstance(v, str) else f"{k}={v:g}" for k, v in row.items())

    return {
        label(row): [float(slope.values[i]) for slope in slopes] for i, row in distinct.iterrows()
    }


def refuse_unclear(name: str, values: pd.Series, subjects: np.ndarray) -> None:
    """Refuse a column that a formula names plainly, if it could be a quantity or a set of groups.

    `values` has one for each subject, or for each trial if they vary within subjects.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        return
    term = name if name.isidentifier() else f"`{name}`"
    if values.dtype == float:
        _refuse_coded_numbers(name, term, values.to_numpy(), subjects)
    else:
        _refuse_numbers_in_text(name, term, values, subjects)


def _no_value(name: str, codes: list[str]) -> str:
    return (
        f"If that means that there is no value, fill in the real one or exclude those subjects: an "
        f"effect needs {name!r} on every row. (`missing: {{{name}: [{listing(codes)}]}}` under "
        "`data` in the config reads it as empty.)"
    )


def _refuse_coded_numbers(name: str, term: str, values: np.ndarray, subjects: np.ndarray) -> None:
    levels = np.unique(values)
    if len(levels) < 3:
        return  # a slope and a difference are the same thing
    if codes := stray_codes(values):
        who = listing(pd.unique(subjects[np.isin(values, codes)]))
        shown = list(map(show, codes))
        raise DataError(
            f"{name!r} is {listing(shown)} for subjects {who}, far from its other values. "
            f"{_no_value(name, shown)} If it is real, write I({term}) in the effect's formula."
        )
    is_small = levels[0] in (0, 1) and levels[-1] <= 9
    is_serial = levels[0] >= 100 and (np.diff(levels) == 1).all()
    if len(levels) <= _MOST_GROUPS and (levels % 1 == 0).all() and (is_small or is_serial):
        raise DataError(
            f"{name!r} is {listing(map(show, levels))}, which could be groups or amounts. In the "
            f"effect's formula, write C({term}) for a difference between each and the first, or "
            f"I({term}) for one slope through them."
        )


def _refuse_numbers_in_text(name: str, term: str, values: pd.Series, subjects: np.ndarray) -> None:
    labels = values.unique().tolist()
    words = [label for label in labels if not is_number(label.strip().replace(",", "."))]
    numbers = len(labels) - len(words)
    groups = f"If each value is a group, write C({term}) in the effect's formula."
    if words and numbers >= 2 and numbers > len(words):
        who = listing(pd.unique(subjects[values.isin(words)]))
        raise DataError(
            f"{name!r} holds numbers, but {listing(map(repr, words))} for subjects {who}, so each "
            f"of its {len(labels)} values would be a group. {_no_value(name, words)} {groups}"
        )
    if not words and numbers > 2 and (numbers > _MOST_GROUPS or len(values) < 2 * numbers):
        raise DataError(
            f"{name!r} has numbers held as text, so its {numbers} values would be groups. "
            f"For a slope, convert it with pd.to_numeric. {groups}"
        )
    spellings = pd.Series(labels).groupby([fold(label) for label in labels]).agg(list)
    for alike in spellings[spellings.map(len) > 1]:
        raise DataError(
            f"{name!r} has {' and '.join(map(repr, alike))}, which would be different groups. "
            f"Spell them alike, in the config with `recode` under `data`. {groups}"
        )
