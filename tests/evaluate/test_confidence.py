import numpy as np
import pytest
from scipy.stats import binomtest

from rllib_ntk.evaluate.confidence import upper_bound


@pytest.mark.parametrize("events", [0, 1, 17, 100])
def test_flags_get_clopper_and_pearsons_bound(events):
    exact = binomtest(events, 100, alternative="less").proportion_ci(0.95).high
    assert upper_bound(1.0 * (np.arange(100) < events), 1) == pytest.approx(exact)


@pytest.mark.parametrize("count", [2, 10, 300])
@pytest.mark.parametrize("ceiling", [1, 1000])
def test_it_is_the_quantile_of_a_randomly_weighted_mean(count, ceiling):
    rng = np.random.default_rng(count)
    values = rng.random(count) ** 3
    means = rng.dirichlet(np.ones(count + 1), 20_000) @ np.append(values, ceiling)
    assert np.mean(means > upper_bound(values, ceiling)) == pytest.approx(0.05, abs=0.006)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, -1000)])
def test_it_follows_the_units(scale, shift):
    values = np.random.default_rng(0).exponential(size=50)
    assert upper_bound(scale * values + shift, 20 * scale + shift) == pytest.approx(
        scale * upper_bound(values, 20) + shift
    )
