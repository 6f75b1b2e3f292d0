"""Effect formulas, split into what varies within subjects and what varies between them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.language.inputs import Trials

MAX_COLUMNS = 30
_MOST_CONDITIONS = 12


@dataclass(frozen=True)
class Predictor:
    """A column of a design matrix, centred, and divided by `unit`.

    `values` has one number per row of the data (within subjects) or per subject (between).
    Its contrast goes from `low` to `high`: reference level to this level, or up by one unit.
    """

    name: str
    term: str
    values: np.ndarray
    unit: float
    low: float
    high: float


@dataclass(frozen=True)
class Effects:
    """A parameter's formula. `between` is keyed by the within-subject column, "" for none."""

    within: list[Predictor]
    between: dict[str, list[Predictor]]
    conditions: dict[str, list[float]]  # the values of `within` in each condition

    @property
    def covariates(self) -> list[Predictor]:
        return [predictor for predictors in self.between.values() for predictor in predictors]

    def with_values(self, within: list[np.ndarray], covariates: list[np.ndarray]) -> "Effects":
        """The same coding for other subjects."""
        values = iter([*within, *covariates])

        def renewed(predictors: list[Predictor]) -> list[Predictor]:
            return [replace(predictor, values=next(values)) for predictor in predictors]

        slopes = renewed(self.within)
        return Effects(slopes, {k: renewed(v) for k, v in self.between.items()}, self.conditions)


NO_EFFECTS = Effects([], {"": []}, {"": []})


def parse_effects(parameter: str, formula: str, trials: Trials) -> Effects:
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        terms = [term for term in Formula(formula.strip().removeprefix("~")) if term.degree]
        factors = {str(f): sorted(f.required_variables) for term in terms for f in term.factors}
    except (FormulaicError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigError(
            f"The effects of {parameter!r}, {formula!r}, cannot be read: {_first_line(error)} "
            "Write column names joined by + or *, such as 'drug + group'."
        ) from None
    table = pd.DataFrame({str(n): _column(trials, str(n)) for ns in factors.values() for n in ns})
    varies = table.groupby(np.repeat(trials.starts, trials.counts)).nunique().max() > 1
    parts: dict[str, list[str]] = {"": []}
    for term in terms:
        is_within = {_quoted(f): varies[factors[str(f)]].any() for f in term.factors}
        within, between = (
            ":".join(f for f in is_within if is_within[f] == side) for side in (True, False)
        )
        parts.setdefault(within, []).extend([between] if between else [])
    slopes = _predictors(parameter, [term for term in parts if term], table, is_within=True)
    subjects = table.iloc[trials.starts]
    covariates = {"": _predictors(parameter, parts[""], subjects)}
    for slope in slopes:
        covariates[slope.name] = _predictors(parameter, parts[slope.term], subjects)
    return Effects(slopes, covariates, _conditions(table.loc[:, varies], slopes))


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _quoted(factor: object) -> str:
    is_name = getattr(factor, "eval_method").value == "lookup"  # noqa: B009
    return f"`{getattr(factor, 'expr')}`" if is_name else str(factor)  # noqa: B009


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
        return column.cat.remove_unused_categories()
    return column.astype(float if pd.api.types.is_numeric_dtype(column) else object)


def _predictors(
    parameter: str, terms: list[str], table: pd.DataFrame, is_within: bool = False
) -> list[Predictor]:
    if not terms:
        return []
    from formulaic import Formula, model_matrix
    from formulaic.errors import FormulaicError

    try:
        matrix = model_matrix(" + ".join(terms), table, na_action="raise", context={})
    except (FormulaicError, ValueError) as error:
        raise ConfigError(f"The effects of {parameter!r} fail: {_first_line(error)}") from None
    values = matrix.to_numpy(float)
    if values.shape[1] > MAX_COLUMNS:
        raise ConfigError(
            f"The effects of {parameter!r} make {values.shape[1]} columns, over the limit of "
            f"{MAX_COLUMNS}. Is a column of numbers held as text?"
        )
    if np.linalg.matrix_rank(values / np.abs(values).max(axis=0).clip(1e-300)) < values.shape[1]:
        raise DataError(
            f"The effects of {parameter!r} ({listing(matrix.columns[1:])}) cannot be told apart in "
            "these data: one is a combination of the others. Drop a term."
        )
    as_written = {list(Formula(term))[-1]: term for term in terms}
    return [
        _standardised(matrix.columns[i], as_written[term], values[:, i], len(indices), is_within)
        for term, indices in matrix.model_spec.term_indices.items()
        if term.degree
        for i in indices
    ]


def _standardised(
    name: str, term: str, values: np.ndarray, siblings: int, is_within: bool
) -> Predictor:
    if np.isin(values, (0, 1)).all():
        # Centred between the levels, so that no level has a tighter prior than another.
        centre = 1 / (1 + siblings)
        return Predictor(name, term, values - centre, 1, -centre, 1 - centre)
    centre, unit = values.mean(), values.std()
    if is_within:
        # Rounded, so that a subject's own fit does not move with who else is in the study.
        unit = float(f"{unit:.1g}")
        centre = round(centre / unit * 2) * unit / 2
    return Predictor(name, term, (values - centre) / unit, unit, -0.5 / unit, 0.5 / unit)


def _conditions(varying: pd.DataFrame, slopes: list[Predictor]) -> dict[str, list[float]]:
    distinct = varying.drop_duplicates().sort_values(list(varying)) if slopes else varying[:0]
    if not 0 < len(distinct) <= _MOST_CONDITIONS:
        return {"": [0.0] * len(slopes)}

    def label(row: pd.Series) -> str:
        if len(row) == 1 and isinstance(row.iloc[0], str):
            return row.iloc[0]
        return ", ".join(f"{k}={v}" if isinstance(v, str) else f"{k}={v:g}" for k, v in row.items())

    return {label(row): [slope.values[i] for slope in slopes] for i, row in distinct.iterrows()}
