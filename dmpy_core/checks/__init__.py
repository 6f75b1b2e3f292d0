"""Predictive checks, parameter and model recovery, and simulation-based calibration."""

from dmpy_core.lazy import loader

_HOMES = {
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
__all__ = list(_HOMES)
__getattr__ = loader(__name__, _HOMES)
