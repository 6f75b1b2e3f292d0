"""OpenNeuro ds002543 against Stan, NumPyro, PyMC and SciPy."""

import numpy as np
import pandas as pd
import pytest

import dmpy_core as dm

# The reference's group means with their posterior SDs, and its group spreads.
GROUP = {
    "one_rate": {"alpha": (-3.07, 0.30, 1.46), "beta": (1.55, 0.21, 1.19)},
    "two_rates": {
        "gain": (-2.26, 0.22, 1.18),
        "loss": (-4.97, 0.40, 2.08),
        "beta": (1.65, 0.11, 0.63),
    },
}


def one_rate(o, t, choice, q, alpha):
    q[choice] += alpha * (o - q[choice])
    return q


def two_rates(o, t, choice, q, gain, loss):
    q[choice] += (gain if o > 0 else loss) * (o - q[choice])
    return q


def pick(q, left, right, beta):
    return dm.observation.softmax_over(beta * q, among=[left, right])


@pytest.fixture(scope="module", params=[one_rate, two_rates])
def model(request):
    free = {
        name: dm.Parameter(0, None if name == "beta" else 1)
        for name in GROUP[request.param.__name__]
    }
    return dm.Model(request.param, pick, states={"q": [0.5] * 6}, parameters=free, reset_on=[])


@pytest.fixture(scope="module")
def data(reference):
    paths = sorted(reference.glob("data/ds002543/sub-*/func/*.tsv"))
    rows = pd.concat(pd.read_csv(path, sep="\t").assign(subject=path.parts[-3]) for path in paths)
    codes = dict(zip("ABCDEF", range(6), strict=True))
    return rows[["subject"]].assign(
        choice=rows.Choice.map(codes),
        outcome=rows.Balance.map({1: 1, -1: 0}),
        left=rows.Pair.str[0].map(codes),
        right=rows.Pair.str[1].map(codes),
    )


def shifts(result, reference):
    """How far each subject's estimate is from the reference, in its posterior SDs."""
    answers = pd.read_csv(reference / "answers/ds002543_posterior.tsv", sep="\t")
    both = result.parameters.merge(
        answers, on=["model", "subject", "parameter"], suffixes=("_", "")
    )
    assert len(both) == len(result.parameters)
    return ((both.estimate - both["mean"]) / both.sd).abs()


def test_maximum_likelihood(fit, model, data, reference):
    answers = pd.read_csv(reference / "answers/ds002543_max_log_lik.tsv", sep="\t", index_col=0)
    found = fit(model, data, "mle").trials().groupby("subject").log_lik.sum()
    assert (found - answers[model.name] > -0.01).all()


@pytest.mark.parametrize(("method", "limit"), [("mcmc", 0.3), ("em", 0.7)])
def test_hierarchy(fit, model, data, reference, row, method, limit):
    """EM's estimates are means on the unbounded scale, so they lie below skewed natural means."""
    result = fit(model, data, method, True)
    assert shifts(result, reference).max() < limit
    assert set(result.group.status) == {"ok"}
    for name, (mean, sd, spread) in GROUP[model.name].items():
        assert row(result, name, "mean").estimate == pytest.approx(mean, abs=0.3 * sd)
        assert row(result, name, "mean").sd == pytest.approx(sd, rel=0.15)
        assert row(result, name, "sd").estimate == pytest.approx(spread, rel=0.08)


def test_vi_finds_each_main_mode_and_reports_its_bias(fit, model, data, reference, row):
    result = fit(model, data, "vi", True)
    assert shifts(result, reference).max() < 1
    biases = [
        abs(row(result, name, "mean").estimate - mean) / sd
        for name, (mean, sd, _) in GROUP[model.name].items()
    ]
    assert np.max(biases) < 1
    exact = fit(model, data, "mcmc", True).hypers
    errors = (result.hypers.mean(axis=(1, 2)) - exact.mean(axis=(1, 2))) / exact.std(axis=(1, 2))
    assert result.notes["group_shift"] == pytest.approx(np.abs(errors).max(), abs=0.3)
    assert result.status == "flagged"
    assert model.name == "one_rate" or set(result.group.status) == {"flagged"}


def test_a_mode_that_few_starts_reach_is_found_from_every_seed(model, data):
    # This subject's main mode has a loss rate near 0; about 6% of starts from the prior reach it.
    own = data[data.subject == "sub-040"]
    model = model.replace(parameters={"beta": dm.Parameter(0, prior="Gamma(2, 0.5)")})
    rates = [1 / (1 + np.exp(-np.linspace(-12, 7, 60)))] * (len(model.parameters) - 1)
    grid = np.array(np.meshgrid(*rates, np.exp(np.linspace(-2, 4, 50)))).reshape(len(rates) + 1, -1)
    gain, loss, beta = grid[0], grid[-2], grid[-1]
    height = np.log(grid[:-1] * (1 - grid[:-1])).sum(axis=0) + 2 * np.log(beta) - beta / 2
    q = np.full((6, len(beta)), 0.5)
    for choice, outcome, left, right in own.dropna().iloc[:, 1:].astype(int).to_numpy():
        height -= np.logaddexp(0, beta * (q[left + right - choice] - q[choice]))
        q[choice] += (gain if outcome else loss) * (outcome - q[choice])
    weights = np.exp(height - height.max())
    mean = np.average(grid, 1, weights)
    sd = np.sqrt(np.average(grid**2, 1, weights) - mean**2)
    for seed in range(12):
        found = dm.fit(model, own, seed=seed, sampler="sweeps").parameters.estimate
        assert np.abs((found - mean) / sd).max() < 0.25
