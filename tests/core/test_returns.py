import numpy as np
import pytest

from rllib_ntk.core.returns import discounted_sums, generalised_advantages, standardised


@pytest.mark.parametrize("steps", [1, 2, 7, 64, 65, 300])
@pytest.mark.parametrize("trace", [0.0, 0.9, 1.0])
def test_gae_equals_a_plain_loop(steps, trace):
    rng = np.random.default_rng(steps)
    signals, values, next_values = rng.normal(size=(3, steps, 2))
    last = np.append(rng.random(steps - 1) < 0.02, True)
    discounts = np.array([0.9, 1.0]) * ~(last[:, None] & (rng.random((steps, 2)) < 0.5))

    expected, following = np.zeros((steps, 2)), 0
    for t in reversed(range(steps)):
        error = signals[t] + discounts[t] * next_values[t] - values[t]
        expected[t] = following = error + (0 if last[t] else trace * discounts[t] * following)

    advantages = generalised_advantages(signals, values, next_values, discounts, last, trace)
    np.testing.assert_allclose(advantages, expected, atol=1e-10)


def test_sums_stop_where_the_carry_is_zero_and_leave_their_arguments_alone():
    terms, carry = np.array([1.0, 2, 4, 8]), np.array([0.5, 0, 1, 1])
    assert discounted_sums(terms, carry).tolist() == [1 + 0.5 * 2, 2, 4 + 8, 8]
    assert terms.tolist() == [1, 2, 4, 8] and carry.tolist() == [0.5, 0, 1, 1]


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_groups_are_standardised_apart_and_those_without_spread_give_zero(scale):
    values = scale * np.array([1, 3, 50, 10, 7, 0.1, 0.1, 0.1])
    result = standardised(values, np.array([0, 0, 1, 1, 2, 3, 3, 3]))
    np.testing.assert_allclose(result, [-1, 1, 1, -1, 0, 0, 0, 0], atol=1e-12)
