import numpy as np
import pytest

from rllib_ntk.expressions.halfspaces import implied_halfspaces

LOW, HIGH = np.array([-5.0, -5, 0]), np.array([5.0, 5, 1])


@pytest.mark.parametrize(
    ("text", "count", "exact"),
    [
        ("x + 2 * v < 1", 1, True),
        ("-1 <= (x - v) / 4 <= flag * 0.5 and -x > -3", 3, True),
        ("x > 1 and x * v > 2", 1, False),
        ("x > 1 or v > 1", 0, False),
        ("not (x > 1 and v > 1)", 0, False),
        ("abs(x) + v < 1", 0, False),
        ("(x + 1e20) - 1e20 >= 0", 1, True),  # rounding makes it hold for a negative x too
    ],
)
def test_halfspaces_keep_every_state_where_the_test_holds(build, text, count, exact):
    test, rng = build().expression(text), np.random.default_rng(0)
    halfspaces, states = implied_halfspaces(test, LOW, HIGH), rng.uniform(LOW, HIGH, (2000, 3))
    holds, within = test.evaluate(states), (states @ halfspaces.normals.T <= halfspaces.limits).all(1)
    assert len(halfspaces.limits) == count
    assert within[holds].all() and (within == holds).all() == exact
    low, high = halfspaces.shrink(rng.uniform(LOW, states), rng.uniform(states, HIGH))
    assert ((low <= states) & (states <= high))[holds].all()


def test_a_box_shrinks_to_the_triangle_that_is_left(build):
    low, high = implied_halfspaces(build().expression("x - v > 7"), LOW, HIGH).shrink(LOW[None], HIGH[None])
    assert np.allclose(low, [2, -5, 0]) and np.allclose(high, [5, -2, 1])
