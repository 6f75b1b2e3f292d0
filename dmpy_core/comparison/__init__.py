"""Model comparison. Names load on first use, so that reading the settings costs nothing."""

from importlib import import_module
from typing import Any

_HOMES = {
    "CompareSettings": "settings",
    "Score": "results",
    "score": "scores",
    "compare": "ranking",
    "best_model": "ranking",
    "compare_subjects": "subjects",
    "random_effects": "selection",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
