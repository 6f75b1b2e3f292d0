"""Recognising files that are not tables, to say how to export them."""

import re

from dmpy_core.errors import DataError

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


def refuse_by_extension(name: str, extension: str) -> None:
    if extension in _BY_EXTENSION:
        raise _not_a_table(name, _BY_EXTENSION[extension])


def refuse_by_text(name: str, text: str) -> None:
    if text.startswith("*** Header Start ***"):
        raise _not_a_table(name, _EPRIME)
    if re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text):
        raise _not_a_table(name, _JSON)


def _not_a_table(name: str, what: str) -> DataError:
    return DataError(f"{name} is not delimited text, Excel or Parquet: it {what}")
