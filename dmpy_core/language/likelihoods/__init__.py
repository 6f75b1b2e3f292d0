"""The likelihood families, one to a file. Every file in this folder is found by itself."""

import importlib
import pkgutil
from functools import cache

from dmpy_core.errors import ModelError, did_you_mean, listing
from dmpy_core.language.likelihoods.base import Likelihood


@cache
def _families() -> dict[str, type[Likelihood]]:
    files = pkgutil.iter_modules(__path__, f"{__name__}.")
    members = [each for file in files for each in vars(importlib.import_module(file.name)).values()]
    classes = [each for each in members if isinstance(each, type) and issubclass(each, Likelihood)]
    return {each.name: each for each in classes if "name" in vars(each)}


def family_named(name: str) -> type[Likelihood]:
    """The family whose `name` this is. Raises a ModelError that lists the others."""
    if name not in _families():
        known = [each.name for each in _families().values() if each.is_drawable]
        raise ModelError(
            f"{name!r} is not a likelihood.{did_you_mean(name, known)} "
            f"Use {listing(known, 50)} or a log-density function."
        )
    return _families()[name]
