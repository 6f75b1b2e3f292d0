"""Copies of a user's classes and objects, whose methods accept traced values."""

import sys
from abc import ABC, ABCMeta
from collections.abc import Callable
from functools import cached_property
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from dmpy_core.errors import ModelError
from dmpy_core.language.tracer.branching import is_users_file

_SHARED_BASES = (object, ABC)
_OWN_TO_A_CLASS = ("__dict__", "__weakref__", "_abc_impl", "__abstractmethods__")
# A larger array on an object is a store of data, which would take long to convert.
_LARGEST_ARRAY = 10_000


def _is_plain_class(kind: type) -> bool:
    """Whether the user wrote it and all its bases, with nothing that a copy would lose."""
    if type(kind) not in (type, ABCMeta) or "__slots__" in vars(kind):
        return False
    is_compiled = not kind.__flags__ & (1 << 9)  # Py_TPFLAGS_HEAPTYPE
    module = sys.modules.get(kind.__module__)
    if is_compiled or kind.__module__ in sys.stdlib_module_names:
        return False
    is_own = kind.__module__ == "__main__" or is_users_file(getattr(module, "__file__", "") or "")
    return is_own and all(base in _SHARED_BASES or _is_plain_class(base) for base in kind.__bases__)


class Copies:
    """Copies each class and object once, and notices if a model changes one."""

    def __init__(self, adapt: Callable[[Any], Any]) -> None:
        self._adapt = adapt
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._as_made: list[tuple[Any, dict[str, Any]]] = []

    def of(self, thing: Any) -> Any:
        """The copy, or None for what is neither a plain class nor an instance of one."""
        if id(thing) in self._copies:
            return self._copies[id(thing)][1]
        if isinstance(thing, type):
            return self._class(thing) if _is_plain_class(thing) else None
        is_plain = type(thing) is SimpleNamespace or _is_plain_class(type(thing))
        return self._instance(thing) if is_plain else None

    def _class(self, kind: type) -> type:
        bases = tuple(self.of(base) or base for base in kind.__bases__)
        if id(kind) in self._copies:  # a base's method names it
            return self._copies[id(kind)][1]
        members = {k: v for k, v in vars(kind).items() if k not in _OWN_TO_A_CLASS}
        copy = type(kind)(kind.__name__, bases, members)
        self._copies[id(kind)] = kind, copy
        for name, member in members.items():
            if isinstance(member, FunctionType) or not name.startswith("__"):
                setattr(copy, name, self._member(member))
        self._as_made.append((copy, dict(vars(copy))))
        return copy

    def _instance(self, thing: Any) -> Any:
        kind = self.of(type(thing))
        if id(thing) in self._copies:  # one of its methods names it
            return self._copies[id(thing)][1]
        copy = SimpleNamespace() if kind is None else object.__new__(kind)
        self._copies[id(thing)] = thing, copy
        vars(copy).update({name: self._member(value) for name, value in vars(thing).items()})
        self._as_made.append((copy, dict(vars(copy))))
        return copy

    def _member(self, member: Any) -> Any:
        if isinstance(member, staticmethod | classmethod):
            return type(member)(self._adapt(member.__func__))
        if isinstance(member, property):
            return property(self._adapt(member.fget), self._adapt(member.fset))
        if isinstance(member, np.ndarray) and member.size > _LARGEST_ARRAY:
            return member
        return self._adapt(member)

    def refuse_changes(self, function: str) -> None:
        """Raise a ModelError if the function of this name has set an attribute of any copy."""
        for copy, before in self._as_made:
            kind = copy if isinstance(copy, type) else type(copy)
            for name, value in vars(copy).items():
                is_same = name in before and before[name] is value
                is_cache = isinstance(getattr(kind, name, None), cached_property)
                if not (is_same or is_cache or name.startswith("__")):
                    raise ModelError(
                        f"{function} cannot be compiled: it changes {kind.__name__}.{name}, which "
                        "outlives the trial and would be shared by all subjects. Keep memory in a "
                        f"state: declare states={{{name!r}: ...}}, take it as an argument and "
                        "return it. For anything else, use a local variable."
                    )
