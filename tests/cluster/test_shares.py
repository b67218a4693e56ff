import numpy as np

from rllib_ntk.cluster.shares import Shares


def after(calls, paces):
    shares = Shares(list(range(len(paces))))
    for _ in range(calls):
        for index, pace in enumerate(paces):
            shares.note(index, 100, 100 * pace)
    return shares


def test_a_slow_runner_ends_with_the_others():
    assert after(3, [0.01, 0.01, 0.1]).of(2100) == {0: 1000, 1: 1000, 2: 100}


def test_a_hiccup_a_small_difference_or_a_short_delay_changes_nothing():
    for shares in after(2, [0.01, 1]), after(9, [0.01, 0.019]), after(9, [1e-5, 1e-4]):
        assert shares.of(1001) == {0: 501, 1: 500}


def test_the_shares_add_up_and_none_is_empty():
    rng = np.random.default_rng(0)
    for _ in range(300):
        paces = np.exp(rng.normal(-3, 3, rng.integers(1, 9)))
        steps = int(rng.integers(len(paces), 300))
        shares = after(3, paces).of(steps).values()
        assert sum(shares) == steps and min(shares) >= 1
