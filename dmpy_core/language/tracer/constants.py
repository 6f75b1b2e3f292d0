"""The lists, dictionaries and sets that a model reads from outside its function."""

from copy import deepcopy
from types import CodeType
from typing import Any, NoReturn

from dmpy_core.language.tracer import joining
from dmpy_core.language.tracer.branching import UntraceableError
from dmpy_core.language.tracer.labels import Label
from dmpy_core.language.tracer.stand_ins import is_traced
from dmpy_core.language.tracer.values import NUMBER_AS_TEXT, PLACEHOLDER, Value


def _refuse_change(*args: Any, **options: Any) -> NoReturn:
    raise UntraceableError(
        "it changes a list or dictionary defined outside it. Keep memory in a state, or work "
        "on a copy"
    )


class FixedList(list, joining.Constant):
    """A list from outside the function, which every trial and subject would share."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse_change

    def __copy__(self) -> list:
        return list(self)

    def __deepcopy__(self, memo: dict) -> list:
        return deepcopy(list(self), memo)


class FixedDict(dict, joining.Constant):
    """A dictionary that a traced value can index, by branching on its keys."""

    __setitem__ = __delitem__ = __ior__ = _refuse_change
    update = setdefault = pop = popitem = clear = _refuse_change

    def __copy__(self) -> dict:
        return dict(self)

    def __deepcopy__(self, memo: dict) -> dict:
        return deepcopy(dict(self), memo)

    def _key(self, key: Any) -> Any:
        if isinstance(key, str) and PLACEHOLDER in key:
            raise UntraceableError(NUMBER_AS_TEXT)
        if isinstance(key, tuple) and is_traced(key):
            return next((known for known in self if key == known), None)
        if not isinstance(key, Value):
            return key
        possible = [k for k in self if not isinstance(key, Label) or k in key.labels]
        return next((known for known in possible if key == known), None)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._key(key))

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self._key(key))

    def get(self, key: Any, default: Any = None) -> Any:
        """As `dict.get`, for a key that may be traced."""
        return super().get(self._key(key), default)


class FixedSet(frozenset, joining.Constant):
    """A set in which a traced value can be looked for."""

    add = update = remove = discard = pop = clear = _refuse_change

    def __contains__(self, key: Any) -> bool:
        return key in FixedDict(dict.fromkeys(self))

    def copy(self) -> Any:
        """A plain set, which the function may change."""
        return set(self)


def with_sets(code: CodeType) -> CodeType:
    """The code with each constant set, as in `x in {0, 1}`, replaced by a `FixedSet`."""

    def adapted(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return with_sets(constant)
        return FixedSet(constant) if isinstance(constant, frozenset) else constant

    return code.replace(co_consts=tuple(map(adapted, code.co_consts)))
