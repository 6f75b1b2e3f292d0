"""What every plot shares: its style, its colours, its panels and its labels."""

import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from dmpy_core.errors import DataError, listing

WIDTH = 9.0  # inches
INK, GREY, PALE = "#22272e", "#7d8590", "#e9ecef"
# Above this many marks, a layer is stored as pixels, which keeps vector files small.
MANY_MARKS = 1500
MAX_PANELS = 48

type Colours = Mapping[str, str] | None

_STYLE: Any = {
    **sns.axes_style("ticks"),
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], GREY),
    **dict.fromkeys(["font.size", "axes.labelsize", "legend.fontsize"], 9),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize"], 8.5),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    "font.sans-serif": ["Arial", "Liberation Sans", "Helvetica", "DejaVu Sans"],
    "figure.constrained_layout.wspace": 0.05,
    "figure.constrained_layout.hspace": 0.06,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,  # Searching for a title's place takes a third of the time to draw.
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "image.cmap": "viridis",
    "text.parse_math": False,  # A $ in a user's label is a dollar sign.
    "text.usetex": False,
}
_is_offscreen = ContextVar("is_offscreen", default=False)


class Plot(Figure):
    """A figure, with the numbers that it shows."""

    table: pd.DataFrame


def styled[**P, R](plot: Callable[P, R]) -> Callable[P, R]:
    """Decorate a plotting function to draw in our style, leaving the global style alone."""

    @wraps(plot)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> R:
        with matplotlib.rc_context(_STYLE):
            return plot(*args, **kwargs)

    return in_style


@contextmanager
def offscreen() -> Iterator[None]:
    """Plots made in here open no window, and pyplot does not keep them."""
    token = _is_offscreen.set(True)
    try:
        with matplotlib.rc_context(_STYLE):
            yield
    finally:
        _is_offscreen.reset(token)


def model_colours(models: Iterable[str]) -> dict[str, str]:
    """A hex colour for each model name, from seaborn's colour-blind palette in the order given.

    After nine models the colours repeat in darker and lighter shades. Pass the result to any plot
    as `colours`.
    """
    palette = np.array(sns.color_palette("colorblind"))[[0, 1, 2, 4, 3, 9, 5, 6, 8]]
    shades = np.vstack([palette, 0.55 * palette, 0.5 + 0.5 * palette])
    return {name: to_hex(shades[i % len(shades)]) for i, name in enumerate(dict.fromkeys(models))}


def colours_for(models: Iterable[str], given: Colours) -> dict[str, str]:
    """The `given` colours, with defaults for the other models.

    Defaults go by the alphabet, so that plots which rank the same models differently agree.
    """
    return model_colours(sorted(set(models))) | dict(given or {})


def blank(table: pd.DataFrame, width: float, height: float, layout: str | None = None) -> Plot:
    """An empty figure of this size in inches, which carries `table`."""
    options: dict[str, Any] = {"figsize": (width, height), "layout": layout}
    figure: Any = (
        Plot(**options) if _is_offscreen.get() else pyplot.figure(FigureClass=Plot, **options)
    )
    figure.table = table.reset_index(drop=True)
    return figure


def panels(
    table: pd.DataFrame, count: int, across: int = 3, height: float = 2.2
) -> tuple[Plot, list[Axes]]:
    """A figure that carries `table`, and its `count` panels, in rows of at most `across`.

    `height` is a panel's, in inches.
    """
    if count > MAX_PANELS:
        raise DataError(f"That is {count} panels, over the limit of {MAX_PANELS}. Give fewer rows.")
    rows = math.ceil(count / across)
    columns = math.ceil(count / rows)
    figure = blank(table, WIDTH if count > 1 else 7, rows * height, "constrained")
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[divmod(i, columns)]) for i in range(count)]


def table_of(given: Any, columns: Sequence[str], source: str, part: str = "") -> pd.DataFrame:
    """`given` if it is a table, or else its attribute `part`. It must have these `columns`.

    `source` says, for the error, where such a table comes from.
    """
    table = given if isinstance(given, pd.DataFrame) else getattr(given, part, pd.DataFrame())
    if lacking := [name for name in columns if name not in getattr(table, "columns", ())]:
        raise DataError(f"This plot takes {source}. What was given has no {listing(lacking)}.")
    return table


def nonempty(rows: pd.DataFrame, what: str) -> pd.DataFrame:
    """`rows`, or if there are none a `DataError` saying that there are no `what` to plot."""
    if rows.empty:
        raise DataError(f"There are no {what} to plot.")
    return rows


def only_model(table: pd.DataFrame, model: str | None) -> tuple[str, pd.DataFrame]:
    """The name and rows of `model`, which may be left out if the table has just one."""
    names = list(table.model.unique())
    if model not in names and (model is not None or len(names) != 1):
        raise DataError(f"`model` is {model!r}. Give one of: {listing(names) or 'none is usable'}.")
    model = model or names[0]
    return model, table[table.model == model]


def chosen_subjects(subjects: Any, everyone: Iterable[Any]) -> list[Any]:
    """A plot's argument `subjects` as a list: it may be one ID, several, or None for `everyone`."""
    if subjects is None:
        return list(everyone)
    return list(subjects) if np.ndim(subjects) else [subjects]


def wrapped(text: object, width: int = 30, lines: int = 2) -> str:
    """`text` in at most `lines` lines of `width` characters; a longer one loses its middle."""
    whole, most = " ".join(str(text).split()), width * lines
    if len(whole) > most:
        whole = f"{whole[: most // 2 - 1]}…{whole[-(most // 2) :]}"
    parts = textwrap.wrap(whole, width)
    if len(parts) > lines:
        parts = [whole[start : start + width] for start in range(0, len(whole), width)]
    return "\n".join(parts)


def name_rows(panel: Axes, labels: Sequence[object], width: int = 36, lines: int = 1) -> None:
    """Label rows 0, 1, ... from the top down."""
    panel.set_yticks(range(len(labels)), [wrapped(each, width, lines) for each in labels])
    panel.set_ylim(len(labels) - 0.4, -0.6)
    panel.tick_params(axis="y", length=0)


def intervals(panel: Axes, rows: Any, middle: Any, lower: Any, upper: Any, colours: Any) -> None:
    """A dot at each `middle`, on a bar from `lower` to `upper`, at the heights `rows`."""
    panel.hlines(rows, lower, upper, colors=colours, linewidth=2)
    panel.scatter(middle, rows, c=colours, s=38, zorder=3, linewidths=0)
    panel.locator_params(axis="x", nbins=5)


def strip(panel: Axes, row: int, values: np.ndarray, colour: str, total: int) -> None:
    """A dot per value, spread around a row. `total` counts the panel's dots."""
    # Steps of the golden ratio spread the dots evenly, and the same way every time.
    spread = (np.arange(len(values)) * 0.618034 + 0.5) % 1 - 0.5
    panel.plot(
        values, row + 0.6 * spread, "o", color=colour, markeredgewidth=0,
        markersize=4.5 if len(values) < 200 else 2.2, alpha=0.7, rasterized=total > MANY_MARKS,
    )  # fmt: skip


def needs_log_axis(values: Any) -> bool:
    """Whether the values are positive, and a few are so large that they would flatten the rest."""
    return np.nanmin(values) > 0 and np.nanmax(values) > max(1, 12 * np.nanmedian(values))


def logarithmic(panel: Axes, which: str) -> None:
    """A log axis with plain numbers. Call it once the data are drawn."""
    panel.set(**{f"{which}scale": "log"})
    axis = panel.xaxis if which == "x" else panel.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 60 * low else (1,), numticks=7))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_locator(NullLocator())


def legend(figure: Figure, entries: Mapping[str, Mapping[str, Any]]) -> None:
    """Add a legend above the panels, from each label's line properties; the figure grows for it."""
    labels = [wrapped(label, 44, 1) for label in entries]
    fitting = int(figure.get_figwidth() / (0.075 * max(map(len, labels)) + 0.6))
    is_one_row = sum(0.075 * len(label) + 0.6 for label in labels) < figure.get_figwidth()
    across = len(labels) if is_one_row else max(1, min(len(labels), fitting))
    handles = [Line2D([], [], **looks) for looks in entries.values()]
    box = figure.legend(handles, ["x"] * len(labels), loc="outside upper center", ncols=across)
    # Set afterwards, since Matplotlib drops a label that begins with an underscore.
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(label)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.2 * math.ceil(len(labels) / across))


def dot(colour: str, marker: str = "o") -> dict[str, Any]:
    """The line properties of a legend entry that is a marker alone."""
    return {"color": colour, "marker": marker, "linestyle": "", "markersize": 5}


def matrix(panel: Axes, values: pd.DataFrame, signed: bool, width: int = 24) -> None:
    """Correlations or shares as shaded cells, with their numbers where there is room."""
    numbers, size = values.to_numpy(float), max(values.shape)
    shades, lowest = ("vlag", -1) if signed else ("Blues", 0)
    edges = [np.arange(count + 1) - 0.5 for count in numbers.shape[::-1]]
    mesh = panel.pcolormesh(
        *edges, numbers, cmap=shades, vmin=lowest, vmax=1, edgecolors="white", linewidth=1
    )
    if size <= 8:
        for (row, column), value in np.ndenumerate(numbers):
            ink = "white" if abs(value) > 0.7 else INK
            text = f"{value:z.2f}".replace("nan", "").replace("-", "\N{MINUS SIGN}")
            panel.text(column, row, text, ha="center", va="center", color=ink, size=8)
    else:
        panel.figure.colorbar(mesh, ax=panel, shrink=0.6)
    name_rows(panel, list(values.index), width)
    labels = [wrapped(each, width, 1) for each in values.columns]
    turned: dict[str, Any] = {}
    if sum(map(len, labels)) > 30:
        turned = {"rotation": 90 if size > 8 else 35, "ha": "right", "va": "center"}
    panel.set_xticks(range(len(labels)), labels, rotation_mode="anchor", **turned)
    panel.tick_params(length=0, pad=6)
    panel.spines[:].set_visible(False)
