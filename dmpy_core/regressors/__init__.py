"""From a trial table to files that nilearn, FSL, SPM, AFNI and BIDS tools read as they are."""

from dmpy_core.lazy import loader

_HOMES = {
    "RegressorSettings": "settings",
    "build_design": "design",
    "check_events": "events",
    "collinearity_table": "convolution",
    "regressor_table": "design",
    "time_courses": "convolution",
    "write_regressors": "export",
}
__all__ = list(_HOMES)
__getattr__ = loader(__name__, _HOMES)
