"""A parameter with a shape is the same model as one parameter for each element."""

import numpy as np
import pandas as pd
import pytest
from language.plain_python import bandit
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.study.candidates import _variant
from dmpy_core.study.config import ModelEntry

DATA = bandit(2, trials=60, subjects=4).assign(late=np.arange(240) % 60 >= 30)


def whole(w, x, pair):
    return expit(w @ np.array([1, x, pair]))


def apart(w_0, w_1, w_2, x, pair):
    return expit(w_0 + w_1 * x + w_2 * pair)


VECTOR = dm.Model(None, whole, parameters={"w": dm.Parameter(shape=3)})
SCALARS = dm.Model(None, apart, parameters={f"w_{i}": dm.Parameter() for i in range(3)})


def test_its_fit_is_that_of_its_elements_and_is_stored(tmp_path):
    each = dict.fromkeys(SCALARS.parameters, "late")
    fits = [
        dm.fit(model, DATA, "map", effects=effects, cores=1)
        for model, effects in [(VECTOR, {"w": "late"}), (SCALARS, each)]
    ]
    pd.testing.assert_frame_equal(*(fit.parameters.drop(columns="model") for fit in fits))
    pd.testing.assert_frame_equal(*(fit.priors for fit in fits))
    fits[0].save(tmp_path / "fit.nc")
    loaded = dm.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.simulate(), fits[1].simulate())
    assert dm.evaluate(loaded.traced, DATA, {"w": 0}).prediction.eq(0.5).all()


def test_values_are_given_whole_or_by_element():
    table = dm.evaluate(VECTOR, DATA, {"w": [0.1, -2, 0.5], "w_2": 3})
    np.testing.assert_allclose(table.prediction, expit(0.1 - 2 * DATA.x + 3 * DATA.pair))
    design = DATA[["subject", "x", "pair"]]
    pd.testing.assert_frame_equal(
        dm.simulate(VECTOR, design, {"w": [1, 2, 3]}),
        dm.simulate(SCALARS, design, {"w_0": 1, "w_1": 2, "w_2": 3}),
    )
    with pytest.raises(dm.ConfigError, match=r"has shape \(3,\), but is given shape \(2,\)"):
        dm.evaluate(VECTOR, DATA, {"w": [1, 2]})


@pytest.mark.parametrize("start", ["first", dm.Parameter(0, 1, shape=2)], ids=["named", "own"])
def test_a_matrix_that_the_data_index_and_a_vector_of_starts(start):
    def learn(o, t, choice, pair, q, rates):
        q[choice] += rates[pair, int(o)] * (o - q[choice])
        return q

    def choose(q):
        return expit(3 * (q[1] - q[0]))

    name, rates = "first" if start == "first" else "q_start", np.array([[0.1, 0.2], [0.3, 0.4]])
    declared = {"rates": dm.Parameter(0, 1, shape=(2, 2))}
    declared |= {"first": dm.Parameter(0, 1, shape=2)} if start == "first" else {}
    model, data = dm.Model(learn, choose, {"q": start}, declared), DATA.head(60)
    q, expected = np.array([0.2, 0.7]), []
    for row in data.itertuples():
        expected.append(choose(q))
        q = learn(row.outcome, 0, row.choice, row.pair, q, rates)
    table = dm.evaluate(model, data, {"rates": rates, name: [0.2, 0.7]})
    np.testing.assert_allclose(table.prediction, expected)
    names = {"rates_0_0", "rates_0_1", "rates_1_0", "rates_1_1", f"{name}_0", f"{name}_1"}
    assert set(dm.trace(model, data).parameters) == names


@pytest.mark.parametrize("shape", [0, 2.5, "3", (2, -1), 201, (10**6, 10**6)])
def test_a_wrong_shape_is_refused(shape):
    with pytest.raises(dm.ModelError, match="shape is"):
        dm.Parameter(shape=shape)


def test_an_element_cannot_share_its_name():
    def both(w, w_1):
        return expit(w.sum() + w_1)

    model = dm.Model(None, both, parameters={"w": dm.Parameter(shape=2), "w_1": dm.Parameter()})
    with pytest.raises(dm.ModelError, match="'w_1' is both"):
        dm.trace(model, DATA)


def test_checks_and_recovery_take_a_whole_vector():
    design, each = (
        DATA.drop(columns=["choice", "outcome"]),
        dict.fromkeys(SCALARS.parameters, "late"),
    )
    options = {"fit_options": {"method": "map"}, "cores": 1, "progress": False}
    found = [
        dm.parameter_recovery(
            {"m": model}, design=design, effects=effects, values=values, replicates=1, **options
        )
        for model, effects, values in [
            (VECTOR, {"w": "late"}, {"w": 0.5}),
            (SCALARS, each, dict.fromkeys(each, 0.5)),
        ]
    ]
    pd.testing.assert_frame_equal(*(result.parameters for result in found))
    checks = [dm.prior_checks(VECTOR, DATA, effects={"w": "late"}, draws=20)]
    checks.append(dm.prior_checks(SCALARS, DATA, effects=each, draws=20))
    pd.testing.assert_frame_equal(*(result.drop(columns="model") for result in checks))


@pytest.mark.parametrize(
    ("changes", "values"),
    [
        ({"w": 0.5}, [0.5, 0.5, 0.5]),
        ({"w": [1, 2, 3], "w_0": -1}, [-1, 2, 3]),
        ({"w_1": 2}, [0.1, 2, 0.1]),
    ],
)
def test_a_variant_fixes_a_vector_or_its_elements(changes, values):
    variant = VECTOR.replace(parameters=changes)
    free = dict.fromkeys(dm.trace(variant, DATA).parameters, 0.1)
    assert list(free) == ([] if "w" in changes else ["w_0", "w_2"])
    expected = expit(values[0] + values[1] * DATA.x + values[2] * DATA.pair)
    np.testing.assert_allclose(dm.evaluate(variant, DATA, free).prediction, expected)


def test_a_config_fixes_a_vector_or_its_elements():
    for changes, fixed in [({"w": 0.5}, ["w_0", "w_1", "w_2"]), ({"w_1": 0.5}, ["w_1"])]:
        variant = _variant(VECTOR, ModelEntry(base="vector", parameters=changes))
        assert dm.trace(variant, DATA).fixed == dict.fromkeys(fixed, 0.5)


def test_a_start_with_three_axes():
    def choose(q, pair):
        return q[pair, 0, 1]

    def keep(o, t, q):
        return q

    model = dm.Model(keep, choose, {"q": dm.Parameter(0, 1, shape=(2, 2, 2))})
    start = np.linspace(0.1, 0.8, 8).reshape(2, 2, 2)
    table = dm.evaluate(model, DATA, {"q_start": start})
    np.testing.assert_allclose(table.prediction, start[DATA.pair, 0, 1])
