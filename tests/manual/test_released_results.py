"""Fits and scores that version 0.1.0 stored still open, and give the tables that they gave."""

import numpy as np
import pandas as pd
import pytest

import dmpy_core as dm
from dmpy_core.comparison import Score, score

FITS = ["em", "hierarchy_with_effects", "individual_mcmc", "mle", "three_responses", "vi"]
LABELS = ["model", "level", "subject", "condition", "parameter", "status"]


@pytest.fixture
def released(reference):
    return reference / "released/format_1"


def test_no_released_file_goes_untested(released):
    endings = (".nc", ".parameters.tsv", ".trials.tsv")
    tested = {name + end for name in FITS for end in endings} | {"individual_mcmc.score.npz"}
    assert {path.name for path in released.iterdir()} == tested


@pytest.mark.parametrize("name", FITS)
def test_fits_give_their_tables_with_their_labels(released, name):
    fit = dm.load(released / f"{name}.nc")
    for table, now in [("parameters", fit.parameters), ("trials", fit.trials())]:
        then = pd.read_csv(released / f"{name}.{table}.tsv", sep="\t")
        for column in then:
            if column in LABELS:
                assert now[column].tolist() == then[column].astype("str").fillna("").tolist()
            else:
                found, expected = now[column].astype(float), then[column].astype(float)
                np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-8, err_msg=column)
    assert fit.group.empty == (fit.level == "individual")
    assert dm.compare({name: fit}, cores=1)["rank"].tolist() == [1]


def test_the_score_gives_its_fits_trials_and_subjects(released):
    then = Score.load(released / "individual_mcmc.score.npz")
    now = score(dm.load(released / "individual_mcmc.nc"), 1)
    pd.testing.assert_frame_equal(then.trials, now.trials, rtol=1e-6)
    columns = ["subject", "status", "n_trials", "elpd_loo", "elpd_waic", "chance"]
    pd.testing.assert_frame_equal(then.subjects[columns], now.subjects[columns], rtol=1e-6)
