"""Effects against least squares and contrasts worked by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.inference.effects import parse_effects
from dmpy_core.language.inputs import Trials


def parsed(formula, data):
    return parse_effects("mu", formula, Trials.of(data))


@pytest.mark.parametrize("method", ["mcmc", "vi", "em"])
def test_between_subject_effects_match_a_mixed_model(fit, normal, ratings, row, method):
    result = fit(normal, ratings, method, True, effects={"mu": "group + age + site"})
    each = ratings.groupby("subject").first()
    y, terms = ratings.groupby("subject").y, ["group[T.patient]", "age", "site[T.b]", "site[T.c]"]
    columns = [each.group == "patient", each.age, each.site == "b", each.site == "c"]
    x = np.column_stack([np.ones(24), *(c - c.mean() for c in columns)])
    prior = np.diag([3, 1.5, 1.5 / each.age.std(ddof=0), 1.5, 1.5]) ** 2
    spreads = np.linspace(0.01, 2, 100) if method != "em" else [row(result, "mu", "sd").estimate]
    weights, means, variances = [], [], []
    for spread in spreads:
        total = x @ prior @ x.T + np.diag(spread**2 + 1 / y.size())
        gain = prior @ x.T @ np.linalg.inv(total)
        misfit = y.mean() @ np.linalg.solve(total, y.mean()) + np.linalg.slogdet(total)[1]
        weights.append(np.exp(-(misfit + spread**2) / 2))
        means.append(gain @ y.mean())
        variances.append((prior - gain @ x @ prior).diagonal())
    mean = np.average(means, 0, weights)
    sd = np.sqrt(np.average(variances + (means - mean) ** 2, 0, weights))
    for i, term in enumerate(["mean", *terms]):
        assert row(result, "mu", term).estimate == pytest.approx(mean[i], abs=0.1 * sd[i])
        assert row(result, "mu", term).sd == pytest.approx(sd[i], rel=0.12)


@pytest.fixture(scope="module")
def cells():
    """Each subject's chance of choosing 1 is all but exactly its cell's."""
    logits = {("a", "f"): -1.0, ("a", "m"): 0.0, ("b", "f"): 0.5, ("b", "m"): 2.5}
    rows = [
        (f"{group}{sex}{i}", group, sex, drug, float(t < round(500 * expit(logit + change))))
        for (group, sex), logit in logits.items()
        for i in range(3)
        for drug, change in (("off", -0.2), ("on", 0.2 + 0.4 * (group == "b")))
        for t in range(500)
    ]
    return pd.DataFrame(rows, columns=["subject", "group", "sex", "drug", "choice"])


@pytest.mark.parametrize("method", ["mcmc", "em"])
def test_interactions_and_natural_contrasts_by_hand(fit, coin, cells, row, method):
    result = fit(coin, cells, method, True, effects={"p": "group * sex + group * drug"}, draws=500)
    shares = cells.groupby(["group", "sex", "drug"]).choice.mean().to_numpy().reshape(2, 2, 2)
    logits = np.log(shares / (1 - shares))
    terms = {
        "mean": (),
        "group[T.b]": (0,),
        "sex[T.m]": (1,),
        "drug[T.on]": (2,),
        "group[T.b]:sex[T.m]": (0, 1),
        "drug[T.on]:group[T.b]": (0, 2),
    }
    for term, axes in terms.items():
        plain = logits.mean(axis=tuple({0, 1, 2} - set(axes)))
        natural = expit(plain)
        for _ in axes:
            plain, natural = plain[1] - plain[0], natural[1] - natural[0]
        assert row(result, "p", term).estimate == pytest.approx(plain, abs=0.03)
        assert row(result, "p", term, True).estimate == pytest.approx(natural, abs=0.007)
    found = result.parameters.set_index(["subject", "condition"]).estimate
    expected = cells.groupby(["subject", "drug"]).choice.mean()
    np.testing.assert_allclose(found[expected.index], expected, atol=0.007)


def test_three_levels_are_each_set_against_the_first(fit, coin, row):
    heads = {"a": 200, "b": 500, "c": 900}
    rows = [(f"{g}{i}", g, t < n) for g, n in heads.items() for i in range(3) for t in range(1000)]
    data = pd.DataFrame(rows, columns=["subject", "site", "choice"]).astype({"choice": int})
    result = fit(coin, data, "em", effects={"p": "site"})
    assert row(result, "p", "site[T.b]", True).estimate == pytest.approx(0.3, abs=0.002)
    assert row(result, "p", "site[T.c]", True).estimate == pytest.approx(0.7, abs=0.002)
    assert row(result, "p", "mean").estimate == pytest.approx(np.log(9 / 4) / 3, abs=0.005)


def test_a_main_effect_beside_a_covariate_is_at_its_mean(fit, normal, row):
    age, is_patient = np.tile(np.linspace(20, 60, 8), 2), np.repeat([0, 1], 8)
    level = 0.01 * (age - 40) + is_patient * (0.5 + 0.03 * (age - 40))
    each = pd.DataFrame({"subject": range(16), "age": age, "patient": is_patient, "y": level})
    result = fit(normal, each.loc[each.index.repeat(50)], "em", effects={"mu": "patient * age"})
    found = [row(result, "mu", term).estimate for term in ("patient", "age", "patient:age")]
    assert found == pytest.approx([0.5, 0.025, 0.03], rel=0.01)


def test_a_slope_within_subjects_is_least_squares(fit, normal, ratings):
    data = ratings.assign(dose=np.random.default_rng(0).uniform(0, 70, len(ratings)))
    table = fit(normal, data, "mle", effects={"mu": "dose"}).parameters
    slopes = table[table.condition == "slope on dose (identity scale)"]
    for own, (_, rows) in zip(slopes.itertuples(), data.groupby("subject"), strict=True):
        assert own.estimate == pytest.approx(np.polyfit(rows.dose, rows.y, 1)[0], abs=1e-5)
        assert own.sd == pytest.approx((len(rows) * rows.dose.var(ddof=0)) ** -0.5, rel=1e-3)


def test_values_by_row_are_the_tables_medians(fit, learner, choices):
    mixed = choices.iloc[choices.groupby("subject").cumcount().argsort(kind="stable")]
    result = fit(learner, mixed, "vi", effects={"b": "drug"})
    table = result.parameters.query("parameter == 'b'").set_index(["subject", "condition"])
    expected = table["median"][list(zip(mixed.subject, mixed.drug, strict=True))]
    # The median of a sum of level and slope is not quite the sum of their medians.
    np.testing.assert_allclose(result.parameter_values()["b"], expected, rtol=0.03)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("~ group", ["group[T.patient]"]),
        ("0 + group", ["group[T.patient]"]),
        ("1", []),
        ("group:age", ["group[T.patient]", "age", "group[T.patient]:age"]),
        ("C(code)", ["C(code)[T.2]", "C(code)[T.3]"]),
        ("C(site, contr.treatment('c'))", [f"C(site, contr.treatment('c'))[T.{x}]" for x in "ab"]),
        ("ordered", ["ordered[T.control]"]),
        ("poly(age, 2)", ["poly(age, 2)[1]", "poly(age, 2)[2]"]),
        ("`âge (y)` + log(`âge (y)`)", ["âge (y)", "log(`âge (y)`)"]),
        ("I(age > 40)", ["I(age > 40)"]),
    ],
)
def test_formulas(ratings, formula, names):
    data = ratings.assign(
        code=ratings.site.map({"a": 1, "b": 2, "c": 3}),
        ordered=pd.Categorical(ratings.group, ["unused", "patient", "control"]),
        **{"âge (y)": ratings.age},
    )
    assert [predictor.name for predictor in parsed(formula, data).covariates] == names


@given(st.lists(st.text("ab :[]/'\"é.0`", min_size=1), min_size=2, max_size=2, unique=True))
def test_any_labels_code_the_same(labels):
    first, second = sorted(labels)
    data = pd.DataFrame({"subject": [1, 1, 2, 2], "g": [first, first, second, second]})
    effects = parsed("g * `d-1`", data.assign(**{"d-1": [second, first] * 2}))
    assert list(effects.covariates[0].values) == [-0.5, 0.5]
    assert effects.conditions == {first: [-0.5], second: [0.5]}


@pytest.mark.parametrize(
    "template",
    ["I(age + open({!r}, 'w').write('x'))", "{{age.to_csv({!r}) or age}}", "np.save({!r}, age)"],
)
def test_a_formula_cannot_run_other_code(ratings, tmp_path, template):
    with pytest.raises(dm.ConfigError, match="is not allowed"):
        parsed(template.format(str(tmp_path / "made")), ratings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("effects", "message"),
    [
        ({"nu": "group"}, "names 'nu', but the free parameters"),
        ("group", "Name the parameter"),
        ({"mu": ["group"]}, "not text"),
        ({"mu": "mu ~ group"}, "right-hand side"),
        ({"mu": "my column"}, "backticks"),
        ({"mu": "I(age + 9 ** 9 ** 9)"}, "as one number"),
        ({"mu": "gruop"}, "Did you mean 'group'"),
        ({"mu": "gap"}, "'gap' is nan at subject s00, trial 1"),
        ({"mu": "log(age - 40)"}, "needs a finite number"),
        ({"mu": "same"}, "on every row, so it can have no effect"),
        ({"mu": "I(age > 0)"}, "on every row, so it can have no effect"),
        ({"mu": "age + months"}, "cannot be told apart"),
        ({"mu": "text"}, "held as text"),
    ],
)
def test_wrong_effects_say_why(fit, normal, ratings, effects, message):
    data = ratings.assign(
        gap=ratings.age.shift(), same=1, months=12 * ratings.age, text=ratings.y.astype(str)
    )
    with pytest.raises(dm.DmpyError, match=message):
        fit(normal, data, "em", effects=effects)


def test_a_group_effect_needs_a_hierarchy(fit, normal, ratings):
    with pytest.raises(dm.ConfigError, match="needs hierarchical=True"):
        fit(normal, ratings, "map", effects={"mu": "group"})
