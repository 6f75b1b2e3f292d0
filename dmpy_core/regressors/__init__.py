"""From a trial table to files that nilearn, FSL, SPM, AFNI and BIDS tools read as they are."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dmpy_core.regressors.convolution import collinearity_table, time_courses
    from dmpy_core.regressors.design import build_design, regressor_table
    from dmpy_core.regressors.events import check_events
    from dmpy_core.regressors.export import write_regressors
    from dmpy_core.regressors.settings import RegressorSettings

__all__ = [
    "RegressorSettings",
    "build_design",
    "check_events",
    "collinearity_table",
    "regressor_table",
    "time_courses",
    "write_regressors",
]

# Loaded on first use, so that reading the config does not import pandas.
_MODULE_OF = {
    "RegressorSettings": "settings",
    "build_design": "design",
    "check_events": "events",
    "collinearity_table": "convolution",
    "regressor_table": "design",
    "time_courses": "convolution",
    "write_regressors": "export",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
