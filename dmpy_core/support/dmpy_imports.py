"""Lets a model file written for DMpy import `theano` and `DMpy`, and get our counterparts."""

import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import dmpy_core as dm


def _public(source: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(source).items() if not name.startswith("_")}


def _models(module: ModuleType) -> dict[str, Any]:
    import numpy as np

    # `from DMpy.learning import *` brought these two along.
    names = getattr(module, "__all__", None) or _public(module)
    return {"np": np, "T": dm.tensor} | {name: getattr(module, name) for name in names}


_CONTENTS: dict[str, Callable[[], dict[str, Any]]] = {
    "theano": lambda: {"tensor": dm.tensor, "config": SimpleNamespace(floatX="float64")},
    "theano.tensor": lambda: _public(dm.tensor) | {"__getattr__": dm.tensor.__getattr__},
    "theano.tensor.nnet": lambda: _public(dm.tensor.nnet),
    "theano.ifelse": lambda: {"ifelse": dm.tensor.switch},
    "DMpy": lambda: {"__getattr__": _declare_anew},
    "DMpy.model": lambda: {"__getattr__": _declare_anew},
    "DMpy.learning": lambda: _models(dm.learning),
    "DMpy.observation": lambda: _models(dm.observation),
    "DMpy.utils": lambda: {"model_check": dm.model_check},
}


def _declare_anew(name: str) -> Any:
    if name not in ("DMModel", "Parameter"):
        raise AttributeError(f"module 'DMpy' has no attribute {name!r}")

    # Importing these is harmless. Their arguments differ from ours, so calling them is not.
    def refuse(*args: Any, **options: Any) -> None:
        raise dm.ModelError(
            f"DMpy's {name} is not provided. Keep the functions, and declare the model with "
            "dm.Model(learning, observation, states=..., parameters={name: dm.Parameter(...)})."
        )

    return refuse


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _CONTENTS else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_CONTENTS[module.__name__]())


_FINDER = _Finder()


def answer_old_imports() -> None:
    """From now on, have imports of `theano` and `DMpy` give our counterparts."""
    # Never undone, since a function may import when it is called, long after its file has run.
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
