"""What a section is made of, and how numbers and lists are put into words."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

MOST_ROWS, _LONGEST_CELL = 100, 600


@dataclass(frozen=True)
class Text:
    """A paragraph. One that is `aside` says what is absent, and how to get it."""

    text: str
    aside: bool = False


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Picture:
    """`svg` is empty where the page has no room left for it."""

    title: str
    caption: str
    svg: Markup
    stem: str


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    is_number: list[bool]
    rows: list[list[str]]
    total: int
    source: str


@dataclass(frozen=True)
class Fold:
    """Blocks that stay closed on screen until asked for."""

    title: str
    blocks: Sequence["Block"]


type Block = Text | Heading | Code | Picture | Table | Fold


def aside(text: str) -> Text:
    return Text(text, aside=True)


def table(
    title: str, rows: pd.DataFrame, columns: Mapping[str, str], caption: str = "", source: str = ""
) -> Table:
    """Of `columns`, those that hold anything. Each is given as "Heading" or "Heading|format"."""
    header, is_number, cells = [], [], []
    for name, given in columns.items():
        heading, spec = given.rsplit("|", 1) if "|" in given else (given, "")
        texts = [cell(value, spec) for value in rows[name][:MOST_ROWS]] if name in rows else []
        if any(texts):
            header.append(heading)
            is_number.append("|" in given)
            cells.append(texts)
    shown = [list(row) for row in zip(*cells, strict=True)]
    return Table(title, caption, header, is_number, shown, len(rows), source)


def cell(value: Any, spec: str = "") -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, str):
        return shortened(value, _LONGEST_CELL)
    return number(value, spec)


def number(value: float, spec: str = "") -> str:
    """By default three significant digits, with no exponent in the usual range."""
    is_large = math.isfinite(value) and 1000 <= abs(value) < 1e9
    text = format(value, "z" + (spec or (",.0f" if is_large else ".3g")))
    return text.replace("-", "\N{MINUS SIGN}")


def interval(lower: float, upper: float) -> str:
    return "" if math.isnan(lower + upper) else f"{number(lower)} to {number(upper)}"


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


def joined(items: Iterable[object], most: int = 6) -> str:
    """ "a, b and c", cut short if there are many."""
    texts = [str(item) for item in items]
    if len(texts) > most:
        texts = [*texts[: most - 1], f"{len(texts) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1].rstrip() + "…"
