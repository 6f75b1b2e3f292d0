"""Recognising files that are not tables, to say how to export them."""

import re

from dmpy_core.errors import DataError

_NOT_A_TABLE = "{} is not delimited text, Excel or Parquet: it {}"
_EPRIME = "is E-Prime's own format. Export it from E-DataAid as tab-delimited text."
_JSON = "is JSON. Save the trials as CSV."
_R = "is R's own format. In R, save the trials with write.csv."
_PYTHON = "is Python's own format. Save the trials with DataFrame.to_csv."
_PACKED = "is compressed. Unpack it, and name the tables that it holds."
_BY_EXTENSION = {
    "mat": "is MATLAB's own format. In MATLAB, save the trials with writetable.",
    "psydat": "is PsychoPy's own format. Use the .csv that PsychoPy saves beside it.",
    **dict.fromkeys(("edat", "edat2", "edat3"), _EPRIME),
    **dict.fromkeys(("json", "jsonl", "ndjson"), _JSON),
    **dict.fromkeys(("rds", "rda", "rdata"), _R),
    **dict.fromkeys(("npy", "npz", "pkl", "pickle"), _PYTHON),
    **dict.fromkeys(("zip", "gz", "bz2", "xz", "7z", "tar"), _PACKED),
    **dict.fromkeys(
        ("sav", "dta", "sas7bdat", "jasp", "omv", "h5", "hdf5", "feather"),
        "is another program's own format. Export the trials from it as CSV.",
    ),
}
_BY_TEXT = {
    r"\*\*\* Header Start \*\*\*": _EPRIME,
    r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:': _JSON,
    r"[^\0]*\0": "has zero bytes, so it is binary or damaged. Export the trials as CSV in UTF-8.",
}


def refuse_by_extension(name: str, extension: str) -> None:
    """Raise `DataError` if the file `name` has the extension of a format that we do not read."""
    if extension in _BY_EXTENSION:
        raise DataError(_NOT_A_TABLE.format(name, _BY_EXTENSION[extension]))


def refuse_by_text(name: str, text: str) -> None:
    """Raise `DataError` if the `text` of the file `name` shows that it is no table."""
    for pattern, what in _BY_TEXT.items():
        if re.match(pattern, text):
            raise DataError(_NOT_A_TABLE.format(name, what))
