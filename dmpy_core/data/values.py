"""What the text in a cell means: a number, a label or a missing value."""

import math
import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmpy_core.data.columns import fold
from dmpy_core.data.settings import Value

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "undefined"}
    | {"#n/a", "#na", "#null!", "<na>", "<missing>", "<undefined>"}
)
# These can be real labels (a drug dose of "none", feedback of "-"), but not among numbers.
MISSING_AMONG_NUMBERS = MISSING | {"none", "missing", ".", "-", "--", "?", "[]"}

_NUMERAL = r"[+\-−]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"  # noqa: RUF001
_NUMBER = re.compile(_NUMERAL)
_TWO_PARTS = re.compile(r"(0|[1-9][0-9]*)\.[1-9][0-9]{0,2}")
_MINUS_SIGN = "\N{MINUS SIGN}"
# YAML reads all of these words as booleans, and a column of true and false is read as 1 and 0.
_BOOLEANS: dict[object, set[object]] = {"true": {"yes", "on", 1}, "false": {"no", "off", 0}}


def is_number(text: str) -> bool:
    """Whether `text` is a number with a decimal point or none."""
    return _NUMBER.fullmatch(text) is not None


def token(value: object) -> float | str | None:
    """A value without its spelling: 1, 1.0 and '01' are one token, as are 'Left' and 'left'."""
    if pd.isna(value):
        return None
    text = fold(value)
    if text in MISSING:
        return None
    return float(text.replace(_MINUS_SIGN, "-")) if is_number(text) else text


def tokens(value: Value) -> set[object]:
    """The tokens in the data that a value in the config stands for."""
    own = token(value)
    return {own, *_BOOLEANS.get(own, ())}


def confusable(texts: Iterable[str]) -> list[str]:
    """Two labels such as 1.1 and 1.10 that are one number, if there are any."""
    first_with: dict[float, str] = {}
    for text in texts:
        if _TWO_PARTS.fullmatch(text) and first_with.setdefault(float(text), text) != text:
            return [first_with[float(text)], text]
    return []


def matches(column: pd.Series, wanted: Iterable[Value]) -> np.ndarray:
    """Which rows hold one of the config's `wanted` values; None stands for a missing one."""
    accepted = {each for value in wanted for each in tokens(value)}
    codes, levels = pd.factorize(column, use_na_sentinel=False)
    return np.array([token(level) in accepted for level in levels.tolist()], dtype=bool)[codes]


def show(value: object) -> str:
    """A value as a person writes it: 3, not 3.0."""
    if isinstance(value, float) and math.isfinite(value) and value.is_integer():
        return str(int(value))
    return "missing" if pd.isna(value) else str(value)


def typed(column: pd.Series, labels: Collection[str] = ()) -> pd.Series:
    """A column of text as numbers if it holds nothing else, with missing values as NaN.

    `labels` are lower-case spellings of "missing" that mean something in this column.
    """
    lower = column.str.lower()
    present = lower.notna() & ~lower.isin(MISSING_AMONG_NUMBERS.difference(labels))
    filled = lower[present]
    if filled.isin(["true", "false"]).all():
        numbers = (filled == "true").to_numpy(float)
    elif filled.str.fullmatch(f"{_NUMERAL}|[+-]?inf(inity)?").all():
        numbers = pc.cast(pa.array(filled.str.replace(_MINUS_SIGN, "-")), pa.float64()).to_numpy()
    else:
        return column.mask(lower.isin(MISSING.difference(labels)))
    values = np.full(len(column), np.nan)
    values[present.to_numpy()] = numbers
    return whole_if_possible(pd.Series(values, index=column.index))


def whole_if_possible(column: pd.Series) -> pd.Series:
    """Floats as integers where none is missing or has a fraction, so that 2.0 and 2 read alike."""
    values = column.to_numpy()
    if values.dtype.kind == "f" and ((np.abs(values) < 2**53) & (values == values.round())).all():
        return column.astype("int64")
    return column


def as_text(column: pd.Series) -> pd.Series:
    """Any column as text, with missing values as NaN."""
    if column.dtype == "str":
        return column
    return column.astype(object).map(show, na_action="ignore").astype("str")


def as_ids(column: pd.Series) -> pd.Series:
    """Subjects' IDs as text: 007 stays 007, NA may be initials, and a spreadsheet's 7.0 is 7."""
    text = as_text(column).str.strip()
    text = text.mask(text.str.lower().isin(MISSING - {"na", "nat"}))
    return text.str.replace(r"^([0-9]+)\.0+$", r"\1", regex=True)


def loose_id(subject: object) -> str:
    """An ID without what often gets lost: `sub-`, leading zeros and letter case."""
    return re.sub(r"(?<![0-9])0+(?=[0-9])", "", fold(subject).removeprefix("sub-"))


def stray_text(column: pd.Series) -> np.ndarray:
    """The rows that keep a column of numbers from being one; none if it is mostly words."""
    if column.dtype != "str":
        return np.zeros(len(column), dtype=bool)
    present = column.notna() & ~column.str.lower().isin(MISSING_AMONG_NUMBERS)
    numeric_looking = column.str.fullmatch(r"[+-]?[0-9][0-9.,]*|" + _NUMERAL)
    mostly_numbers = 2 * numeric_looking.sum() > present.sum()
    return (present & ~column.str.fullmatch(_NUMERAL)).to_numpy() & mostly_numbers
