"""Model comparison. Names load on first use, so that reading the settings costs nothing."""

from dmpy_core.lazy import loader

_HOMES = {
    "CompareSettings": "settings",
    "Score": "results",
    "score": "scores",
    "compare": "ranking",
    "best_model": "ranking",
    "compare_subjects": "subjects",
    "random_effects": "selection",
}
__all__ = list(_HOMES)
__getattr__ = loader(__name__, _HOMES)
