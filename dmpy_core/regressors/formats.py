"""The table of formats in which regressors are written. A new format is a row and a writer.

The config and the Snakefile read this table, so it imports no array library.
"""

from typing import NamedTuple


class Format(NamedTuple):
    """One folder of files under `regressors/<model>/`."""

    content: str  # as the report describes it
    ending: str  # a regular expression for the ends of the names of a subject's files
    writer: str  # the function of `writers.py` that goes from a `Design` to paths and contents


FORMATS = {
    "bids": Format("BIDS events files with sidecars", r"_events\.(?:tsv|json)", "bids_files"),
    "nilearn": Format("Events for FirstLevelModel", r"_events\.tsv", "nilearn_files"),
    "fsl": Format("Three-column files for FEAT", r"\.txt", "fsl_files"),
    "spm": Format("Multiple-conditions files for SPM", r"_conditions\.mat", "spm_files"),
    "afni": Format("Timings for 3dDeconvolve", r"\.1D|_3dDeconvolve\.args", "afni_files"),
    "convolved": Format("Series, a row per volume", r"_timeseries\.tsv", "convolved_files"),
}
# What `regressors.formats` can list. Convolved series are written whenever `volumes` is given.
SELECTABLE = [name for name in FORMATS if name != "convolved"]
