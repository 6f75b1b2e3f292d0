"""Running the user's `prepare` function."""

import re
from pathlib import Path

import pandas as pd

from dmpy_core.data.columns import fold
from dmpy_core.data.roles import LINE, RUN_KEYS, SOURCE
from dmpy_core.data.values import as_text, whole_if_possible
from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.support.user_code import describe_failure, load_object


def run_prepare(
    table: pd.DataFrame, reference: str, folder: Path, file: Path, roles: dict[str, str]
) -> pd.DataFrame:
    """Run the function `reference` of `file` on `table`, and give its result plain column types."""
    function = load_object(reference, folder)
    if not callable(function):
        raise ConfigError(f"`data.prepare`: {reference} should be a function of one DataFrame.")
    table = table.drop(columns=LINE).reset_index(drop=True)
    given = table
    respelt: set[str] = set()
    while True:
        try:
            result = function(given.copy())
            break
        except Exception as error:
            # Letter case in headers must not matter, so try again with the code's own spelling.
            spellings = _spellings_asked_for(error, [c for c in given if c not in respelt])
            if not spellings:
                names = f" The columns are: {listing(table, 40)}."
                raise DataError(
                    f"`data.prepare` failed at {describe_failure(error, file)}."
                    + (names if isinstance(error, KeyError | AttributeError) else "")
                ) from error
            given = given.rename(columns=spellings)
            respelt.update(spellings.values())
    if not isinstance(result, pd.DataFrame) or result.empty:
        found = "no rows" if isinstance(result, pd.DataFrame) else type(result).__name__
        raise DataError(
            f"`data.prepare`: {reference} returned {found}. It should end by returning the "
            "DataFrame of trials."
        )
    indexed = [name for name in result.index.names if name is not None and name not in result]
    result = (result.reset_index(indexed) if indexed else result).reset_index(drop=True)
    result = result.rename(columns=str)
    if result.columns.has_duplicates:
        twice = listing(result.columns[result.columns.duplicated()])
        raise DataError(f"`data.prepare`: {reference} returned two columns called {twice}.")
    result = pd.DataFrame({name: _plain(result[name]) for name in result})
    return result if SOURCE in result else _with_source(result, table, roles, reference)


def _spellings_asked_for(error: Exception, columns: list[str]) -> dict[str, str]:
    """For each column that `error` asks for in another letter case, the spelling asked for."""
    if not isinstance(error, KeyError | AttributeError | NameError):
        return {}
    asked = re.findall(r"'([^']+)'", str(error).replace("Column not found: ", ""))
    wanted = {fold(name): name for name in asked if name not in columns}
    folded = [fold(column) for column in columns]
    return {
        column: wanted[key]
        for column, key in zip(columns, folded, strict=True)
        if key in wanted and folded.count(key) == 1
    }


def _plain(column: pd.Series) -> pd.Series:
    """NumPy numbers or text, in place of booleans, categories, objects and nullable types."""
    if column.dtype in ("int64", "float64", "str"):
        return whole_if_possible(column)
    kind = pd.api.types.infer_dtype(column.astype(object).dropna())
    if kind in ("integer", "floating", "mixed-integer-float", "boolean", "empty"):
        values = column.astype(object).where(column.notna(), float("nan"))
        return whole_if_possible(values.astype("float64"))
    return as_text(column)


def _with_source(
    result: pd.DataFrame, table: pd.DataFrame, roles: dict[str, str], reference: str
) -> pd.DataFrame:
    """Put back `source_file`, which a function that picks its columns will have dropped."""
    if table[SOURCE].nunique() == 1:
        return result.assign(**{SOURCE: table[SOURCE].iloc[0]})
    keys = [roles[key] for key in RUN_KEYS if roles.get(key) in result]
    files = table[[*keys, SOURCE]].drop_duplicates()
    if keys and not files.duplicated(keys).any() and files[keys].dtypes.equals(result[keys].dtypes):
        result = result.merge(files, on=keys, how="left")
        if result[SOURCE].notna().all():
            return result
    raise DataError(
        f"`data.prepare`: {reference} dropped the column {SOURCE}. Keep it, along with the "
        "subject, session and run."
    )
