import numpy as np
import pytest
from scipy.stats import binomtest, ttest_1samp

from rllib_ntk.runs.confidence import cost_bounds


@pytest.mark.parametrize("events", [0, 1, 7, 50])
def test_costs_of_zero_and_one_get_the_exact_binomial_bounds(events):
    costs = (np.arange(50) < events).astype(float)
    low = binomtest(events, 50, alternative="greater").proportion_ci().low
    high = binomtest(events, 50, alternative="less").proportion_ci().high
    assert cost_bounds(costs, 1, 1.0) == pytest.approx((low, high))


def test_a_large_sample_of_a_common_cost_gets_students_bounds():
    costs = np.random.default_rng(0).normal(20, 1, 20_000)
    low, high = ttest_1samp(costs, 0).confidence_interval(0.9)
    assert cost_bounds(costs, 1, 20.0) == pytest.approx((low, high), abs=(high - low) / 20)


def test_no_cost_seen_allows_for_three_episodes_of_the_size_that_training_saw():
    assert cost_bounds(np.zeros(100), 1, 40.0) == pytest.approx((0, -np.log(0.05) * 40 / 100))


@pytest.mark.parametrize("rate", [0.005, 0.02, 0.1, 0.5])
def test_the_upper_bound_covers_a_rare_skewed_cost(rate):
    rng = np.random.default_rng(1)
    samples = (rng.random((400, 100)) < rate) * rng.exponential(5, (400, 100))
    misses = [cost_bounds(costs, 1, 10.0)[1] < 5 * rate for costs in samples]  # E[c²] / E[c] is 10
    assert np.mean(misses) <= 0.05


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_bounds_scale_with_the_cost(sign, scale):
    costs = np.array([0.0] * 40 + [2, 3, 9])
    assert cost_bounds(costs * scale, sign, 5 * scale) == pytest.approx(
        np.multiply(cost_bounds(costs, sign, 5), scale)
    )


def test_a_gain_that_never_failed_may_still_fail_unseen():
    low, high = cost_bounds(np.full(100, 2.0), -1, 2.0)
    assert (low, high) == pytest.approx((2 * 0.97, 2), abs=1e-3)
