"""The plots as library calls: their numbers, their labels and their errors."""

import io
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import stats

import dmpy_core as dm
from dmpy_core import comparison, plots
from dmpy_core.plots.canvas import wrapped

MODEL = dm.models.delta_rule.replace(reset_on=["run"])


@pytest.fixture(autouse=True)
def _closed():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def fit(behaviour):
    return dm.fit(MODEL, behaviour, cores=1)


def drawn_text(figure):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer := io.StringIO(), format="svg")
    return buffer.getvalue()


def test_importing_and_plotting_leave_the_style_alone():
    code = (
        "import matplotlib, pandas; matplotlib.use('agg'); before = dict(matplotlib.rcParams)\n"
        "import dmpy_core as dm\n"
        "dm.plots.plot_misses(pandas.DataFrame({'subject': [1], 'choice': [0]}))\n"
        "assert dict(matplotlib.rcParams) == before"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_learning_curves_weigh_subjects_alike():
    data = pd.DataFrame(
        {
            "subject": ["a"] * 4 + ["b"] * 2,
            "run": [1, 1, 2, 2, 1, 1],
            "choice": [0, 1, 1, 1, 0, 1],
            "outcome": [0, 1, 1, 0, 1, 1],
            "probability_0": 0.2,
            "probability_1": 0.8,
        }
    )
    table = plots.plot_learning_curves(MODEL, data).table
    # On trial 1, a is right half the time and b never.
    np.testing.assert_allclose(table[["trial", "mean", "se"]], [[1, 0.25, 0.25], [2, 1, 0]])


def test_misses_follow_interleaved_subjects():
    data = pd.DataFrame({"subject": list("abab"), "choice": [0, np.nan, 1, np.nan]})
    assert plots.plot_misses(data).table.missed.tolist() == [0, 2]


def test_prior_densities_are_scipys(fit):
    table = plots.plot_prior_posterior(fit).table
    rows = table.query("quantity == 'beta' and distribution == 'prior'")
    centre = dict(fit.traced.parameters["beta"].individual.prior.arguments)["mu"]
    expected = stats.lognorm(1.5, scale=np.exp(centre)).pdf((rows["from"] + rows["to"]) / 2)
    np.testing.assert_allclose(rows.density, expected, rtol=1e-3)
    rows = table.query("quantity == 'alpha' and distribution == 'posterior'")
    mean = np.average((rows["from"] + rows["to"]) / 2, weights=rows.density)
    assert mean == pytest.approx(fit.parameters.query("parameter == 'alpha'").estimate.mean(), 0.05)


def test_notebook_tables_plot_with_any_model_name(fit, behaviour):
    rival = dm.fit(MODEL.replace(parameters={"alpha": 0.9}), behaviour, cores=1)
    fits = {"_a $b^$": fit, "rival": rival}
    scores = {name: comparison.score(each, 1) for name, each in fits.items()}
    table, checks = dm.compare(scores), dm.predictive_checks(fits, draws=20, prior=False)
    figures = [
        plots.plot_comparison(table),
        plots.plot_subject_scores(comparison.compare_subjects(scores), "rival"),
        plots.plot_random_effects(comparison.random_effects(scores)),
        plots.plot_check_curves(checks),
        plots.plot_check_statistics(checks),
    ]
    assert all(">_a $b^$" in drawn_text(figure) for figure in figures)
    bar = figures[0].axes[0].collections[0].get_segments()[1][:, 0]
    np.testing.assert_allclose(bar, table.elpd_diff[1] + np.array([-2, 2]) * table.dse[1])
    gaps = figures[1].table.query("model != 'rival'").difference
    assert gaps.sum() == pytest.approx(np.subtract(*table.set_index("model").elpd_loo[list(fits)]))


def test_the_worst_chains_are_shown(fit):
    worst = fit.parameters.sort_values("r_hat").iloc[-1]
    table = plots.plot_chains(fit, 1).table
    draws = fit.idata.posterior[worst.parameter].sel(subject=worst.subject).to_numpy()
    shown = table[f"{worst.parameter}, {worst.subject}"]
    np.testing.assert_allclose(shown, draws[table.chain - 1, table.draw - 1])


def test_trajectories_keep_labels_as_text(fit):
    text = drawn_text(plots.plot_trajectories(fit.trials(), "pe", hue="group"))
    assert r"_$\frac{$<" in text and "&lt;b&gt;a&amp;b&lt;/b&gt;<" in text


@pytest.mark.parametrize("options", [2, 4, 12])
def test_every_response_gets_a_tick(options):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.dirichlet(np.ones(options), 30)).add_prefix("prediction_")
    table = table.assign(subject=np.arange(30) // 10, choice=rng.integers(options, size=30) * 1.0)
    table.loc[[3, 17], "choice"] = np.nan
    ticks = plots.plot_choices(table).axes[0].lines[-1].get_xdata()
    assert np.isfinite(ticks).sum() == 2 * 28


def test_twenty_models_have_twenty_colours():
    assert len(set(plots.model_colours(map(str, range(20))).values())) == 20


@given(st.text(), st.integers(8, 40), st.integers(1, 3))
def test_labels_fit_their_room(text, width, lines):
    parts = wrapped(text, width, lines).split("\n")
    assert len(parts) <= lines and max(map(len, parts)) <= width


def test_the_wrong_input_is_explained(fit):
    for call, message in [
        (lambda: plots.plot_comparison(fit), "takes the table of dm.compare"),
        (lambda: plots.plot_group(fit), "no group means"),
        (lambda: plots.plot_estimates(fit, "other"), "Give one of: delta_rule"),
        (lambda: plots.plot_chains(fit.parameters), "takes the result of dm.fit"),
        (lambda: plots.plot_choices(fit.data), "no prediction of 'choice'"),
        (lambda: plots.plot_choices(fit.trials(), subjects="nobody"), "Give `subjects`"),
    ]:
        with pytest.raises(dm.DmpyError, match=message):
            call()


def test_learning_curves_leave_out_the_same_unscored_trials_however_subjects_interleave(behaviour):
    model = dm.models.delta_rule.replace(reset_on=["run"])
    data = behaviour.assign(scored=(behaviour.trial > 20).astype(int))
    interleaved = data.sort_values(["run", "trial"], kind="stable")
    grouped, mixed = (plots.plot_learning_curves(model, each).table for each in (data, interleaved))
    assert grouped.trial.min() > 15
    pd.testing.assert_frame_equal(grouped, mixed)
