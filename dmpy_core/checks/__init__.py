"""Predictive checks, parameter and model recovery, and simulation-based calibration."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that reading the config does not import pandas.
_MODULE_OF = {
    "CheckSettings": "settings",
    "RecoverySettings": "settings",
    "RecoveryJob": "settings",
    "check_definitions": "definitions",
    "predictive_checks": "predictive",
    "prior_checks": "predictive",
    "recover": "recovery",
    "recover_once": "recovery",
    "parameter_recovery": "recovery",
    "model_recovery": "recovery",
    "Recovery": "recovery_tables",
    "calibrate": "calibration",
    "Calibration": "calibration",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
