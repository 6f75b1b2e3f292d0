"""A new family is one new file: those in `families/` are found, and work with everything."""

import ast
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from quick_workflow import run_workflow
from scipy import optimize, stats
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.checks.definitions import _outcome_role
from dmpy_core.comparison.subjects import compare_subjects
from dmpy_core.engine import evaluation
from dmpy_core.language import likelihoods
from dmpy_core.language.inputs import Trials

MODELS = """
import numpy as np
import dmpy_core as dm

def track(o, t, v, alpha):
    return v + alpha * (o - v)

def press(v, vigour):
    return vigour * (0.2 + v)

def learn(o, t, choice, q, alpha):
    q[choice] += alpha * (o - q[choice])
    return q

def drift(q, scale):
    return scale * (q[1] - q[0])

rate, size = dm.Parameter(0, 1), dm.Parameter(0)
counts = dm.Model(
    track, press, {"v": 0.5}, {"alpha": rate, "vigour": size}, responses={"n": "test_poisson"}
)
race = dm.Model(
    learn,
    drift,
    {"q": [0.5, 0.5]},
    {"alpha": rate, "scale": size},
    responses={("choice", "rt"): "test_race"},
)
"""
TASK = dm.tasks.reversal_bandit()
TRUE = {"counts": {"alpha": 0.3, "vigour": 8}, "race": {"alpha": 0.3, "scale": 3, "speed": 1.5}}


@pytest.fixture(scope="module", autouse=True)
def families():
    likelihoods.__path__.append(str(Path(__file__).parent / "families"))
    likelihoods._families.cache_clear()
    yield
    likelihoods.__path__.pop()
    likelihoods._families.cache_clear()


@pytest.fixture(scope="module")
def studies(families):
    """For each test family, its model, data and task."""
    models = {}
    exec(MODELS, models)
    design = TASK.design(4, 200)
    rewards = (np.random.default_rng(0).random(len(design)) < design.probability_1).astype(int)
    cases = {"counts": (design.assign(outcome=rewards), None), "race": (design, TASK)}
    found = {}
    for name, (rows, task) in cases.items():
        data = dm.simulate(models[name], rows, TRUE[name], task).drop(columns=list(TRUE[name]))
        found[name] = models[name], data, task
    return found


def by_scipy(name, table):
    """Each trial's log-likelihood at the true values, from the model's prediction."""
    if name == "counts":
        return stats.poisson.logpmf(table.n, table.prediction)
    choices = stats.bernoulli.logpmf(table.choice, expit(table.prediction))
    return choices + stats.expon.logpdf(table.rt, 0.1, 1 / 1.5 / (1 + np.exp(table.prediction)))


@pytest.mark.parametrize("name", TRUE)
def test_density_fit_storage_scores_and_checks(studies, name, tmp_path):
    model, data, task = studies[name]
    table = dm.evaluate(model, data, TRUE[name])
    np.testing.assert_allclose(table.log_lik, by_scipy(name, table), atol=1e-9)

    dm.fit(model, data, hierarchical=False, progress=False).save(tmp_path / "fit.nc")
    fit = dm.load(tmp_path / "fit.nc")
    estimates = fit.parameters.assign(true=fit.parameters.parameter.map(TRUE[name]))
    assert (abs(estimates.estimate - estimates["true"]) < 3.5 * estimates.sd).all()

    subjects = compare_subjects({name: fit})
    np.testing.assert_allclose(subjects.elpd_loo, table.groupby("subject").log_lik.sum(), atol=8)
    assert subjects.above_chance.all()
    assert subjects.pseudo_r2.notna().all() == (name == "counts")

    checks = dm.predictive_checks(fit, task, prior=False, draws=100)
    assert set(checks.status) == {"ok"}
    cells = checks.groupby(["response", "mode"])
    assert len(cells) == 2 * len(model.response_columns)
    assert (cells.tail_probability.apply(lambda p: (p > 0.05).mean()) > 0.8).all()


def test_text_among_counts_is_named_with_its_place(studies):
    model, data, _ = studies["counts"]
    typed = data.assign(n=data.n.astype(str).mask(data.index == 2, "many"))
    with pytest.raises(dm.DataError, match=r"'n' is many at .*trial 3.* holds text \(many\)"):
        dm.trace(model, typed)


def test_counts_are_not_taken_for_guesses_of_a_reward(studies):
    model, data, _ = studies["counts"]
    assert _outcome_role([dm.trace(model, data)], Trials.of(data)) == "reward"


def test_draws_follow_the_density(studies):
    counts, race = (dm.evaluate(*studies[name][:2], TRUE[name]) for name in TRUE)
    assert counts.n.dtype == race.choice.dtype == int
    jitter = np.random.default_rng(0).random(len(counts))
    poisson = stats.poisson(counts.prediction)
    levels = poisson.cdf(counts.n) - jitter * poisson.pmf(counts.n)
    assert stats.kstest(levels, "uniform").pvalue > 0.01
    assert stats.kstest((race.rt - 0.1) / (race.prediction_rt - 0.1), "expon").pvalue > 0.01
    p = race.prediction_choice
    assert abs((race.choice - p).sum()) < 3 * np.sqrt((p * (1 - p)).sum())


def test_a_response_of_two_columns_is_one_response(studies):
    model, data, _ = studies["race"]
    with pytest.raises(
        dm.DataError, match=r"'choice' is \d at subject sub-01, trial 3.*all or none"
    ):
        dm.trace(model, data.assign(rt=data.rt.mask(data.trial == 3)))
    with pytest.raises(dm.DataError, match="in seconds"):
        dm.trace(model, data.assign(rt=1000 * data.rt))
    with pytest.raises(dm.ModelError, match=r"takes 2 \(choice, time\)"):
        model.replace(responses={"rt": "test_race"})
    with pytest.raises(dm.ModelError, match="takes no deadline"):
        dm.Response("test_race", deadline=2)
    strict = model.replace(responses={("choice", "rt"): dm.Response("test_race", slowest=0.2)})
    with pytest.raises(dm.DataError, match="in seconds"):
        dm.trace(strict, data)

    calls = []

    class Task:
        def __call__(self, row, responses, rng):
            calls.append(set(responses))
            return responses["rt"] < 0.5

    design = data.drop(columns="rt").assign(choice=data.choice.mask(data.trial == 3))
    played = dm.simulate(model, design, TRUE["race"], Task())
    assert calls == [{"choice", "rt"}] * (len(data) - 4)
    assert (played.rt.isna() == (data.trial == 3)).all()
    assert (played.outcome == (played.rt < 0.5))[played.rt.notna()].all()


def test_another_quantity_may_be_an_output(studies):
    model, data, _ = studies["race"]

    def hurry(q, scale, t):
        speed = 1 + t / 100
        return scale * (q[1] - q[0]), speed

    varying = model.replace(observation=hurry, parameters={"delay": 0})
    table = dm.evaluate(varying, data, {"alpha": 0.3, "scale": 3})
    rate = (1 + (data.trial - 1) / 100) * (1 + np.exp(table.prediction))
    np.testing.assert_allclose(table.prediction_rt, 1 / rate)


def test_from_a_config_to_the_report(studies, tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "models.py").write_text(MODELS)
    both = studies["race"][1].assign(n=studies["counts"][1].n).query("trial <= 60")
    both.to_csv(tmp_path / "trials.csv", index=False)
    with (tmp_path / "models.py").open("a") as file:
        file.write(
            "def act(q, scale, vigour):\n"
            "    return drift(q, scale), press(q[1], vigour)\n"
            "both = race.replace(observation=act, parameters={'vigour': size},\n"
            "    responses={**race.responses, **counts.responses})\n"
        )
    config = {
        "data": {"path": "trials.csv"},
        "models": {"both": "models.py:both", "slow": {"base": "both", "parameters": {"speed": 1}}},
        "fit": {"individual": "map", "hierarchical": None},
    }
    (tmp_path / "config/config.yaml").write_text(yaml.safe_dump(config))
    run = run_workflow(tmp_path)
    assert run.code == 0, run.output
    assert pd.read_csv(tmp_path / "results/comparison.tsv", sep="\t").model[0] == "both"
    page = (tmp_path / "results/report.html").read_text()
    assert "test_poisson for n" in page
    assert all(f"Recorded and predicted {name}" in page for name in ("choice", "rt", "n"))


def test_a_long_subject_is_replicated_in_pieces(studies, monkeypatch):
    model, data, _ = studies["counts"]
    fit = dm.fit(model, data, method="map", progress=False)
    whole = dm.predictive_checks(fit, prior=False, closed_loop=False)
    monkeypatch.setattr(evaluation, "CHUNK", 4000)
    pieces = dm.predictive_checks(fit, prior=False, closed_loop=False)
    assert not pieces["mean"].equals(whole["mean"])
    np.testing.assert_allclose(pieces["mean"], whole["mean"], atol=0.2)


@pytest.mark.parametrize("shapes", [(0.05, 0.05), (2, 5), (900, 300)])
def test_chance_for_ratings_is_the_best_beta(shapes):
    ratings = np.random.default_rng(0).beta(*shapes, 80).round(2)
    data = pd.DataFrame({"subject": "a", "rating": 100 * ratings})
    model = dm.Model(None, lambda: 50, responses={"rating": dm.Response("beta", 0, 100)})
    (family,) = dm.trace(model, data).likelihoods
    inside = ratings.clip(0.005, 0.995)
    best = optimize.minimize(
        lambda logs: -stats.beta.logpdf(inside, *np.exp(logs)).sum(), np.log(shapes)
    )
    chance = family.chance_log_lik(100 * ratings[None], None)
    assert chance == pytest.approx(-best.fun - 2 - 80 * np.log(100), abs=1e-4)


def test_no_code_outside_the_folder_tests_for_a_familys_name():
    names, folder = set(likelihoods._families()), Path(likelihoods.__file__).parent
    for path in folder.parents[1].rglob("*.py"):
        tests = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.Compare)]
        texts = {n.value for test in tests for n in ast.walk(test) if isinstance(n, ast.Constant)}
        assert path.parent == folder or not texts & names, path
