import numpy as np
import pandas as pd
import pytest

import dmpy_core as dm
from dmpy_core.comparison import best_model, compare_subjects, score


def learn(o, t, choice, q, gain, loss):
    q[choice] += (gain if o > 0 else loss) * (o - q[choice])
    return q


def learn_at_one_rate(o, t, choice, q, alpha):
    q[choice] += alpha * (o - q[choice])
    return q


def pick(q, left, right, beta):
    return dm.observation.softmax_over(beta * q, among=[left, right])


def test_ds002543_gives_the_elpd_of_other_samplers(reference, fit):
    files = sorted((reference / "data/ds002543").glob("sub-*/func/*_events.tsv"))
    raw = pd.concat(pd.read_csv(file, sep="\t").assign(subject=file.parts[-3]) for file in files)
    codes = dict(zip("ABCDEF", range(6), strict=True))
    data = raw[["subject"]].assign(
        choice=raw.Choice.map(codes),
        outcome=raw.Balance.map({1: 1, -1: 0}),
        left=raw.Pair.str[0].map(codes),
        right=raw.Pair.str[1].map(codes),
    )
    scores = {}
    for name, function, rates in [
        ("one_rate", learn_at_one_rate, ["alpha"]),
        ("two_rates", learn, ["gain", "loss"]),
    ]:
        parameters = dict.fromkeys(rates, dm.Parameter(0, 1)) | {"beta": dm.Parameter(0)}
        model = dm.Model(function, pick, states={"q": [0.5] * 6}, parameters=parameters)
        scores[name] = score(fit(model, data, hierarchical=True), 1, progress=False)
    table = dm.compare(scores)
    assert best_model(table) == "two_rates"
    assert table.elpd_loo.tolist() == pytest.approx([-6619.2, -6847.8], abs=4)
    assert table.elpd_waic.tolist() == pytest.approx([-6618.9, -6847.6], abs=4)
    assert compare_subjects(scores).chance.sum() == pytest.approx(2 * 13076 * np.log(0.5))
