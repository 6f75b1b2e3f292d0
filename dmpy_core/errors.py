"""Errors that users are meant to read: each says what was found, where, and what to do."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any


class DmpyError(ValueError):
    """A problem with the user's input; the command line shows it without a traceback."""


class ConfigError(DmpyError):
    """A setting or an argument is wrong."""


class DataError(DmpyError):
    """The data cannot be read, or do not suit the model."""


class ModelError(DmpyError):
    """A model's functions or declarations are wrong."""


class FitError(DmpyError):
    """A fit cannot be made, or cannot be used for what was asked."""


def did_you_mean(found: str, known: Iterable[object]) -> str:
    """A sentence naming the known name closest to `found`, or nothing."""
    by_lower_case = {str(name).lower(): name for name in known}
    close = get_close_matches(str(found).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""


def require_known(names: Iterable[str], known: Collection[str], found: str, kinds: str) -> None:
    """Raise a ConfigError for an unknown name: "<found> 'name', but <kinds> are a, b."."""
    for name in sorted(set(names) - set(known)):
        hint = did_you_mean(name, known)
        raise ConfigError(
            f"{found} {name!r}, but {kinds} are {listing(known, 50) or 'none'}.{hint}"
        )


def whole_number(name: str, value: Any, lowest: int = 1, highest: int = 50_000_000) -> int:
    """The setting `name` as an int. Raises a ConfigError unless it is one within the limits."""
    if not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        raise ConfigError(f"{name} is {value!r}. Give a whole number from {lowest} to {highest:,}.")
    return int(value)


def listing(items: Iterable[object], most: int = 12) -> str:
    """Items joined by commas, cut short so that a message stays readable."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
