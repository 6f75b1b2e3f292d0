"""From trial-by-trial behaviour to model comparisons and fMRI regressors.

Names load on first use, so that importing the package costs nothing.
"""

from dmpy_core.lazy import loader

__version__ = "0.1.0"

_HOMES = {
    "Model": "language.model",
    "Lag": "language.model",
    "PerOption": "language.model",
    "Parameter": "language.parameters",
    "FromOutcomes": "language.parameters",
    "Response": "language.responses",
    "trace": "inference.preparing",
    "TracedModel": "language.traced",
    "model_check": "language.debugger",
    "evaluate": "engine.evaluation",
    "simulate": "simulation.simulate",
    "fit": "inference.fitting",
    "Fit": "inference.results",
    "load": "inference.storage",
    "pymc_model": "inference.nuts",
    "compare": "comparison.ranking",
    "predictive_checks": "checks.predictive",
    "prior_checks": "checks.predictive",
    "parameter_recovery": "checks.recovery",
    "model_recovery": "checks.recovery",
    "calibrate": "checks.calibration",
    "read_data": "data.study",
    "DmpyError": "errors",
    "ConfigError": "errors",
    "DataError": "errors",
    "FitError": "errors",
    "ModelError": "errors",
    **dict.fromkeys(("learning", "observation", "models", "tensor", "tasks", "plots")),
}
__all__ = list(_HOMES)
__getattr__ = loader(__name__, _HOMES)


def __dir__() -> list[str]:
    return sorted(__all__)
