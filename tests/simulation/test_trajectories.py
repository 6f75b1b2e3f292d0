import matplotlib
import pandas as pd
import pytest

import dmpy_core as dm

matplotlib.use("Agg")
TABLE = pd.DataFrame(
    {"subject": list("abab"), "q_0": [1, 3, 2, 6], "q_1": 0, "q_next_0": 9, "prediction": 0.5}
)


def curves(panel):
    return [line.get_xydata().tolist() for line in panel.lines if len(line.get_xdata())]


def test_lines_are_means_or_single_subjects():
    style = dict(matplotlib.rcParams)
    (panel,) = dm.plots.plot_trajectories(TABLE, "q").axes
    assert curves(panel) == [[[1, 2], [2, 4]], [[1, 0], [2, 0]]]
    panels = dm.plots.plot_trajectories(TABLE, "q_0", subjects=["b", "a"]).axes
    assert [curves(panel) for panel in panels] == [[[[1, 3], [2, 6]]], [[[1, 1], [2, 2]]]]
    assert curves(dm.plots.plot_trajectories(TABLE).axes[0]) == [[[1, 0.5], [2, 0.5]]]
    assert dict(matplotlib.rcParams) == style


def test_unknown_names_are_refused():
    with pytest.raises(dm.DataError, match="Did you mean 'prediction'"):
        dm.plots.plot_trajectories(TABLE, "predicton")
    with pytest.raises(dm.ConfigError, match="the table has a, b"):
        dm.plots.plot_trajectories(TABLE, subjects="c")
