"""Each subject's responses against a model's predictions.

All panels of a sheet are drawn in one Axes, measured in inches. An Axes for each subject would
take twenty times as long, and a study may have a thousand subjects.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from dmpy_core.data.columns import require_column
from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.plots import canvas
from dmpy_core.plots.canvas import GREY, INK, PALE, WIDTH, Plot

_MAX_SUBJECTS, MOST_LANES, _MANY_TRIALS = 120, 8, 12_000
_STRETCH = {1: 2, 2: 1.3, 3: 1}  # of a panel's height, by the number of panels across
# In inches: the margins of a panel, the foot of the sheet, and the mark of a response.
_LEFT, _RIGHT, _ABOVE, _BELOW, _FOOT, _TICK = 0.5, 0.1, 0.22, 0.2, 0.25, 0.045


class _Lane(NamedTuple):
    """A band of a panel. Heights run from 0 to 1, and are NaN where nothing is drawn."""

    line: np.ndarray
    marks: np.ndarray
    labels: dict[float, str]


def prediction_columns(trial_table: pd.DataFrame, response: str) -> list[str]:
    """The column that predicts a response, or its column for each option."""
    for stem in (f"prediction_{response}", "prediction"):
        pattern = re.compile(rf"{re.escape(stem)}(_\d+)?")
        if found := [name for name in map(str, trial_table) if pattern.fullmatch(name)]:
            return found
    raise DataError(
        f"The table has no prediction of {response!r}. Make it with fit.trials() or dm.evaluate."
    )


def subjects_per_sheet(trial_table: pd.DataFrame, response: str) -> int:
    """As many as fit on a printed page."""
    return 15 if 2 < len(prediction_columns(trial_table, response)) <= MOST_LANES else 24


def _lanes(responses: np.ndarray, predictions: np.ndarray) -> list[_Lane]:
    options = predictions.shape[1]
    if 2 < options <= MOST_LANES:
        # An option with probability 0 was not on offer, so its line passes over that trial.
        lines = np.where(predictions > 0, predictions, np.nan).T
        marks = np.where(responses == np.arange(options)[:, None], 0.0, np.nan)
        return [_Lane(lines[k], marks[k], {0.5: str(k)}) for k in range(options)]
    line = predictions[:, -1] if options <= 2 else predictions.argmax(axis=1).astype(float)
    both = np.concatenate([line, responses])
    both = both[np.isfinite(both)]
    low, high = (both.min(), both.max()) if len(both) else (0, 1)
    if (low >= 0 and high <= 1) or low == high:
        low, high = min(low, 0), max(high, 1)
    heights = [(values - low) / (high - low) for values in (line, responses)]
    return [_Lane(heights[0], heights[1], {0: f"{low:.3g}", 1: f"{high:.3g}"})]


@canvas.styled
def plot_choices(
    trial_table: pd.DataFrame, response: str = "choice", *, subjects: Any = None, colour: str = "C0"
) -> Plot:
    """A panel per subject: the model's prediction as a line, and the responses as ticks.

    With two options the line is the probability of option 1. With three to eight, each has a
    band of its own. With more, the line is the likeliest option.
    """
    names = [str(name) for name in canvas.table_of(trial_table, ["subject"], "a trial table")]
    given = f"data_{response}" if f"data_{response}" in names else response
    columns = [require_column(names, given, "response"), *prediction_columns(trial_table, response)]
    rows_of = trial_table.groupby("subject", sort=False, observed=True).indices
    chosen = canvas.chosen_subjects(subjects, rows_of)
    if not 0 < len(chosen) <= _MAX_SUBJECTS or any(each not in rows_of for each in chosen):
        raise ConfigError(f"Give `subjects`: 1 to {_MAX_SUBJECTS} of {listing(rows_of)}.")
    counts = [len(rows_of[each]) for each in chosen]
    table = trial_table.iloc[np.concatenate([rows_of[each] for each in chosen])]
    numbers = table[columns].to_numpy(float, na_value=np.nan)
    lanes = _lanes(numbers[:, 0], numbers[:, 1:])

    across = min(len(chosen), 3 if len(chosen) > 8 else 2)
    height = (0.6 if len(lanes) == 1 else 0.21 * len(lanes)) * _STRETCH[across]
    cell = WIDTH / across, height + _ABOVE + _BELOW
    total = math.ceil(len(chosen) / across) * cell[1] + _FOOT
    figure = canvas.blank(table[["subject", *columns]], WIDTH, total)
    sheet = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(0, total))
    sheet.set_axis_off()
    sheet.text(WIDTH / 2, 0.06, "Trial", ha="center")
    layers: dict[str, list[np.ndarray]] = {"frames": [], "runs": [], "lines": [], "marks": []}
    runs = pd.factorize(table["run"])[0] if "run" in table else np.zeros(len(table))
    for i, (subject, stop) in enumerate(zip(chosen, np.cumsum(counts), strict=True)):
        own = slice(stop - counts[i], stop)
        left, top = i % across * cell[0] + _LEFT, total - i // across * cell[1] - _ABOVE
        x = left + (cell[0] - _LEFT - _RIGHT) * (np.arange(counts[i]) + 0.5) / counts[i]
        sheet.text(left, top + 0.05, canvas.wrapped(subject, 30, 1), size=8.5)
        for place, text, side in [(x[0], "1", "left"), (x[-1], f"{counts[i]:,}", "right")]:
            sheet.text(place, top - height - 0.12, text, size=7, color=GREY, ha=side)
        layers["runs"].append(_upright(x[1:][np.diff(runs[own]) != 0], top - height, top))
        for k, lane in enumerate(lanes):
            band = height / len(lanes)
            part = _Lane(lane.line[own], lane.marks[own], lane.labels)
            _add_lane(sheet, layers, part, x, top - (k + 1) * band + _TICK, band - 1.5 * _TICK)
    looks: dict[str, dict[str, Any]] = {
        "frames": {"color": PALE, "linewidth": 0.8},
        "runs": {"color": GREY, "linewidth": 0.6, "linestyle": ":"},
        "lines": {"color": colour, "linewidth": 0.9},
        "marks": {"color": INK, "linewidth": 0.6, "solid_capstyle": "butt"},
    }
    is_dense = len(table) > _MANY_TRIALS
    if len(lanes) > 1:
        # Filled down to its floor, a line cannot be taken for the next lane's.
        floors = [frame[1, 0] for frame in layers["frames"]]
        areas = map(_area, layers.pop("lines")[::2], floors)
        fill: dict[str, Any] = {"facecolor": colour, "alpha": 0.55, "rasterized": is_dense}
        sheet.add_collection(PolyCollection(list(areas), linewidth=0, **fill), autolim=False)
    for name, pieces in layers.items():
        as_pixels = is_dense and name in ("lines", "marks")
        sheet.plot(*np.hstack(pieces), rasterized=as_pixels, snap=False, **looks[name])
    return figure


def _add_lane(
    sheet: Axes, layers: dict[str, list[np.ndarray]], lane: _Lane, x: np.ndarray, y: float, h: float
) -> None:
    """Add a lane's strokes to `layers`. Its trials are at `x`, its floor at `y`, its height `h`."""
    has_line, has_mark = np.isfinite(lane.line), np.isfinite(lane.marks)
    layers["frames"].append(np.array([[x[0], x[-1], np.nan], [y, y, np.nan]]))
    line = np.stack([x[has_line], y + h * lane.line[has_line]])
    layers["lines"] += [line, np.full((2, 1), np.nan)]
    marks = y + h * lane.marks[has_mark]
    layers["marks"].append(_upright(x[has_mark], marks - 0.7 * _TICK, marks + 0.3 * _TICK))
    for at, label in lane.labels.items():
        sheet.text(x[0] - 0.06, y + h * at, label, size=7, color=GREY, ha="right", va="center")


def _area(line: np.ndarray, floor: float) -> np.ndarray:
    """The corners of the polygon between `line` (2, points) and `floor`, as (corners, 2)."""
    ends = np.stack([line[0, -1:], line[0, :1]]).ravel()
    return np.hstack([line, [ends, np.full(len(ends), floor)]]).T


def _upright(x: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """Vertical strokes as one broken line, (2, points)."""
    x, low, high, gap = np.broadcast_arrays(x, low, high, np.nan)
    return np.stack([np.ravel([x, x, gap], "F"), np.ravel([low, high, gap], "F")])
