"""Which cells a value in the config means, where several spellings are one number."""

import re

import numpy as np
import pandas as pd

from dmpy_core.data.settings import Value
from dmpy_core.data.values import confusable, is_number, matches, show
from dmpy_core.errors import DataError, listing


def rows_meant(column: pd.Series, value: Value, setting: str, is_id: bool = False) -> np.ndarray:
    """The rows that hold `value`. Among IDs, 1 and 001 differ; anywhere, 1.1 and 1.10 may."""
    rows = matches(column, [value])
    if value is None or column.dtype != "str":
        return rows
    refuse_misread(value, setting, column.dropna().unique().tolist())
    found = column[rows].dropna().unique().tolist()
    if len(found) < 2 or not (is_id or confusable(found)):
        return rows
    if isinstance(value, str) and value in found:
        return (column == value).to_numpy()
    raise DataError(
        f"`{setting}` has {value}, which could be {listing(found)}. Write each that you mean as "
        f'the data do, in quotes: "{found[-1]}".'
    )


def refuse_misread(value: Value, setting: str, labels: list[str], is_id: bool = False) -> None:
    """Refuse a number in the config that could be YAML's reading of another of the `labels`.

    Unquoted, YAML reads 010 as 8, 1_1 as 11 and 1.10 as 1.1, which may be someone else's ID.
    """
    if isinstance(value, bool) or not isinstance(value, int | float):
        return
    for label in labels:
        text = label.removeprefix("sub-")
        if _as_yaml_reads(text) != value:
            continue
        is_respelt = is_id and text != show(value)
        if is_respelt or not is_number(text) or float(text) != value:
            raise DataError(
                f"`{setting}` has {value}, which is also how YAML reads an unquoted {text}. Put "
                f'the one that you mean in quotes, as in "{label}".'
            )


def _as_yaml_reads(text: str) -> float | None:
    if re.fullmatch("0[0-7_]+", text):
        return int(text.replace("_", ""), 8)
    if re.fullmatch(r"[1-9][0-9_]*|[0-9][0-9_]*\.[0-9_]*", text):
        return float(text.replace("_", ""))
    if re.fullmatch("[1-9][0-9]*:[0-5]?[0-9]", text):
        return 60 * int(text.split(":")[0]) + int(text.split(":")[1])
    return None


def refuse_merged_labels(column: pd.Series, files: pd.Series) -> None:
    """Refuse to read 1,2 and 1,20 as one number, unless files just differ in their decimals."""
    texts = column.dropna().unique().tolist()
    if len(texts) > 500 or not confusable(texts):
        return
    for file, own in column.dropna().groupby(files, sort=False):
        written = own.unique().tolist()
        decimals = {text.partition(".")[2] for text in written} - {""}
        is_padded = any(re.fullmatch("[1-9][0-9]?0", each) for each in decimals)
        if is_padded and len(set(map(len, decimals))) > 1:
            one, other = confusable(written) or confusable(texts)
            raise DataError(
                f"{column.name} has both {one} and {other} (with a point or a comma; see {file}), "
                "which as numbers would be one value. If they are labels, such as pairs of "
                f"stimuli, put `labels: [{column.name}]` under `data:`. If they are numbers, give "
                'their decimal mark there, with `decimal: ","` or `decimal: "."`.'
            )
