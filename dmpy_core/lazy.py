"""Packages whose names load on first use, so that reading a config imports nothing heavy."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def loader(package: str, homes: Mapping[str, str | None]) -> Callable[[str], Any]:
    """A package's `__getattr__`. `homes` gives each name's module, or None for a module itself."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"{package}.{homes[name] or name}")
        return getattr(module, name) if homes[name] else module

    return load
