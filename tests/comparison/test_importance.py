import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st

from dmpy_core.comparison.pointwise import loo_and_waic
from dmpy_core.inference.statistics.psis import psis


@given(st.integers(30, 3000), st.floats(0.05, 8), st.floats(0.2, 1.5), st.integers(0, 999))
def test_psis_gives_arvizs_weights_and_k(draws, spread, r_eff, seed):
    ratios = spread * np.random.default_rng(seed).standard_t(5, (2, 3, draws))
    weights, shape = psis(ratios, r_eff)
    # ArviZ takes the log-likelihood, whose negative is the log ratio.
    expected_weights, expected_shape = array_stats.psislw(-ratios, r_eff, axis=-1)
    np.testing.assert_allclose(shape, expected_shape, atol=1e-7)
    np.testing.assert_allclose(weights, expected_weights, atol=1e-6)


def test_equal_ratios_get_equal_weights():
    rounding = 1e-16 * np.random.default_rng(0).standard_cauchy(500)
    weights, shape = psis(np.array([np.full(500, -900.0), rounding]))
    np.testing.assert_allclose(np.exp(weights), 1 / 500)
    assert shape.tolist() == [0, 0]


@pytest.mark.parametrize("others", [-2000, -np.inf])
def test_one_draw_with_all_the_weight_is_not_trusted(others):
    weights, shape = psis(np.append(others + np.arange(499.0), 0))
    assert shape == np.inf
    assert weights[-1] == 0


def test_impossible_draws_get_no_weight():
    ratios = np.random.default_rng(0).normal(size=1000)
    ratios[80:] = -np.inf
    weights, _ = psis(ratios)
    assert np.exp(weights[:80]).sum() == pytest.approx(1)


@given(st.floats(0.01, 30), st.integers(0, 999))
def test_loo_from_the_tail_alone_equals_the_weighted_mean(spread, seed):
    log_lik = -spread * np.random.default_rng(seed).exponential(size=(5, 400))
    found = loo_and_waic(log_lik, np.arange(5), 1)
    weights, shape = array_stats.psislw(log_lik, 1, axis=-1)
    np.testing.assert_allclose(found["elpd_loo"], np.logaddexp.reduce(weights + log_lik, axis=1))
    np.testing.assert_allclose(found["pareto_k"], shape, atol=1e-7)


def test_likelihoods_too_far_apart_to_exponentiate_give_a_number_and_a_high_k():
    log_lik = -(np.random.default_rng(0).normal(size=(1, 1000)) ** 2) * 400
    found = loo_and_waic(log_lik, np.arange(1), 1)
    weights, _ = psis(-log_lik)
    assert found["elpd_loo"] == pytest.approx(np.logaddexp.reduce(weights + log_lik, axis=1))
    assert found["pareto_k"] > 1
