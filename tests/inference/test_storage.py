"""Stored fits come back whole, and damaged ones say so."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import dmpy_core as dm
from dmpy_core.comparison import Score

FORMAT_1 = Path(__file__).with_name("simulated_format_1.nc")


def stored(result, folder):
    result.save(folder / "new folder" / "fit.nc")
    return dm.load(folder / "new folder" / "fit.nc")


@pytest.mark.parametrize(
    ("method", "hierarchical"),
    [(m, False) for m in ("mle", "map", "vi", "mcmc")] + [(m, True) for m in ("em", "vi", "mcmc")],
)
def test_round_trip(fit, normal, ratings, tmp_path, method, hierarchical):
    effects = {"mu": "drug * group"}
    result = fit(normal, ratings, method, hierarchical, effects=effects, draws=200)
    loaded = stored(result, tmp_path)
    for table in ("parameters", "group", "subjects", "data"):
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(result, table))
    pd.testing.assert_frame_equal(loaded.trials(), result.trials())
    pd.testing.assert_frame_equal(loaded.simulate(), result.simulate())
    np.testing.assert_equal(vars(loaded.subject_details), vars(result.subject_details))
    np.testing.assert_equal(vars(loaded.group_details), vars(result.group_details))
    assert (loaded.kind, loaded.notes) == (result.kind, result.notes)
    assert loaded.idata.equals(result.idata)


@pytest.mark.parametrize(
    "labels",
    [
        ["01", "1", "001"],
        ["a/b", "é \"x'", "NA"],
        [3, 2**62, -1],
        [1.5, 2.0, 2.5],
        pd.Categorical(["z", "y", "x"]),
        pd.array([3, 1, 2], "Int64"),
        pd.array([3, 1, 2], "uint8"),
        pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-03"]),
        pd.Series([1, "b", 2.5], dtype=object).array,
    ],
    ids=str,
)
def test_odd_subjects_and_columns(fit, coin, tmp_path, labels):
    data = pd.DataFrame({"subject": labels}).iloc[np.arange(12) % 3]
    data = data.assign(
        choice=pd.array([1, 0, 1, 0, 1, 1, None, 0, 0, 1, 1, 1], "Int64"),
        note=[[1], "x", None, 2.5] * 3,
        is_late=[True, None, False] * 4,
    )
    data[7], data.attrs = 0, {"source": Path("somewhere")}
    result = fit(coin, data, "mle")
    loaded = stored(result, tmp_path)
    assert list(map(str, loaded.subjects.subject)) == list(map(str, labels))
    np.testing.assert_allclose(loaded.parameters.estimate, [2 / 3, 1 / 2, 3 / 4], atol=1e-5)
    pd.testing.assert_series_equal(loaded.trials().log_lik, result.trials().log_lik)


def test_arviz_opens_the_file(fit, normal, ratings, row, tmp_path):
    import arviz

    def level(draw):
        return draw

    free = {"draw": normal.parameters["mu"], "y_sd": 1.0}
    model = dm.Model(None, level, parameters=free, responses={"y": "normal"})
    data = ratings.replace({"patient": "ill/treated"})
    result = fit(model, data, "mcmc", True, effects={"draw": "group"})
    result.save(tmp_path / "fit.nc")
    tree = arviz.from_netcdf(tmp_path / "fit.nc")
    posterior = tree["posterior"]
    assert list(posterior["subject"].values) == list(result.subjects.subject)
    means = posterior["draw_parameter"].mean(["chain", "draw"])
    np.testing.assert_allclose(means, result.parameters.estimate)
    effect = row(result, "draw", "group[T.ill/treated]")
    name = "draw_group[T.ill|treated]"
    assert float(arviz.rhat(tree)[name]) == pytest.approx(effect.r_hat)
    assert float(arviz.ess(tree)[name]) == pytest.approx(effect.ess_bulk)


def test_a_fit_stored_in_format_1_opens_whole():
    """The file is a hierarchical fit to simulated ratings. It is never to be made again."""
    loaded = dm.load(FORMAT_1)
    with h5py.File(FORMAT_1) as file:
        mu, effect = (file["posterior"][name][...] for name in ("mu", "mu_group[T.patient]"))
    assert loaded.settings.effects == {"mu": "drug + group"}
    assert (loaded.method, loaded.level, len(loaded.data)) == ("vi", "hierarchical", 28)
    np.testing.assert_allclose(loaded.parameters.estimate, mu.mean(axis=(0, 1)).ravel())
    found = loaded.group.query("term == 'group[T.patient]'").estimate
    np.testing.assert_allclose(found, [effect.mean()] * 2)
    table = loaded.trials()
    predictions = table.groupby(["subject", "drug"]).prediction.first()
    np.testing.assert_allclose(predictions, mu.mean(axis=(0, 1)).ravel())
    assert loaded.simulate().y.notna().all()


@pytest.mark.parametrize(
    "name", ["mle", "individual_mcmc", "em", "vi", "hierarchy_with_effects", "three_responses"]
)
def test_released_fits_give_their_tables(reference, tmp_path, name):
    folder = reference / "released/format_1"
    loaded = stored(dm.load(folder / f"{name}.nc"), tmp_path)
    for table, found in [("parameters", loaded.parameters), ("trials", loaded.trials())]:
        then = pd.read_csv(folder / f"{name}.{table}.tsv", sep="\t").select_dtypes("number")
        then = then.dropna(axis=1, how="all")
        np.testing.assert_allclose(found[then.columns].astype(float), then, rtol=1e-5, atol=1e-8)


def test_format_1_keeps_the_priors_that_its_effects_had():
    """They were half as wide as the group mean's, which is Normal(0, 3) here."""
    priors = dm.load(FORMAT_1).priors.set_index("kind").distribution
    assert priors["effect"] == "Normal(0, 1.5)"


def test_a_released_score_is_still_compared(reference):
    folder = reference / "released/format_1"
    then = Score.load(folder / "individual_mcmc.score.npz")
    table = dm.compare({"then": then, "now": dm.load(folder / "individual_mcmc.nc")}, cores=1)
    assert table.elpd_loo[0] == pytest.approx(table.elpd_loo[1], abs=1e-6)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    path = tmp_path / "fit.nc"
    path.write_bytes(FORMAT_1.read_bytes())
    with h5py.File(path, "a") as file:
        file.attrs["dmpy_format_version"] = 99
    with pytest.raises(dm.FitError, match=r"format 99.*Upgrade"):
        dm.load(path)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_refused(tmp_path, share):
    whole = FORMAT_1.read_bytes()
    (tmp_path / "fit.nc").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(dm.FitError, match="not a whole fit"):
        dm.load(tmp_path / "fit.nc")


def test_other_files_are_refused(tmp_path):
    with pytest.raises(dm.FitError, match="There is no file"):
        dm.load(tmp_path / "fit.nc")
    h5py.File(tmp_path / "fit.nc", "w").close()
    with pytest.raises(dm.FitError, match="not a whole fit"):
        dm.load(tmp_path / "fit.nc")
