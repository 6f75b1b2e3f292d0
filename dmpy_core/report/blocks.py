"""What a section is made of, and how numbers and lists are put into words."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

_MOST_ROWS, _LONGEST_CELL = 100, 600


class Text(NamedTuple):
    """A paragraph. One that is `aside` says what is absent, and how to get it."""

    text: str
    aside: bool = False


class Heading(NamedTuple):
    """A heading within a section."""

    text: str


class Code(NamedTuple):
    """Text that is shown as it is, in a fixed-width font."""

    text: str


class Picture(NamedTuple):
    """A figure, saved as `figures/<stem>.svg`. `svg` is empty if the page has no room for it."""

    title: str
    caption: str
    svg: Markup
    stem: str


class Table(NamedTuple):
    """The first `rows` of a table of `total`, as text. `source` is the file that has them all."""

    title: str
    caption: str
    header: list[str]
    is_number: list[bool]
    rows: list[list[str]]
    total: int
    source: str


class Fold(NamedTuple):
    """Blocks that stay closed on screen until asked for."""

    title: str
    blocks: Sequence["Block"]


type Block = Text | Heading | Code | Picture | Table | Fold


def aside(text: str) -> Text:
    """A quiet paragraph that says what is absent, and how to get it."""
    return Text(text, aside=True)


def table(
    title: str, rows: pd.DataFrame, columns: Mapping[str, str], caption: str = "", source: str = ""
) -> Table:
    """A table of the given `columns` of `rows`, leaving out those that are absent or empty.

    `columns` maps a name to "Heading", or for numbers to "Heading|format", as in "SE|.1f".
    """
    header, is_number, cells = [], [], []
    for name, given in columns.items():
        heading, spec = given.rsplit("|", 1) if "|" in given else (given, "")
        texts = [_cell(value, spec) for value in rows[name][:_MOST_ROWS]] if name in rows else []
        if any(texts):
            header.append(heading)
            is_number.append("|" in given)
            cells.append(texts)
    shown = [list(row) for row in zip(*cells, strict=True)]
    return Table(title, caption, header, is_number, shown, len(rows), source)


def _cell(value: Any, spec: str = "") -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, str):
        return shortened(value, _LONGEST_CELL)
    return number(value, spec)


def number(value: float, spec: str = "") -> str:
    """`value` in the format `spec`; by default three digits, with no exponent if it is usual."""
    is_large = math.isfinite(value) and 1000 <= abs(value) < 1e9
    text = format(value, "z" + (spec or (",.0f" if is_large else ".3g")))
    return text.replace("-", "\N{MINUS SIGN}")


def first_drawn(most: int, total: int, things: str) -> str:
    """A sentence to add to a caption if a figure holds only `most` of `total` things; else ""."""
    return f" Only the first {most} of {total} {things} are drawn." if total > most else ""


def interval(lower: float, upper: float) -> str:
    """Such as "0.2 to 0.5"; empty if an end is missing."""
    return "" if math.isnan(lower + upper) else f"{number(lower)} to {number(upper)}"


def counted(count: float, noun: str, plural: str = "") -> str:
    """Such as "1 subject" or "1,200 trials". Give `plural` unless it just adds an s."""
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


def joined(items: Iterable[object], most: int = 6) -> str:
    """Such as "a, b and c". Beyond `most` items, it ends in "and 5 more"."""
    texts = [str(item) for item in items]
    if len(texts) > most:
        texts = [*texts[: most - 1], f"{len(texts) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def shortened(text: str, most: int) -> str:
    """`text`, cut to `most` characters with an ellipsis if it is longer."""
    return text if len(text) <= most else text[: most - 1].rstrip() + "…"
