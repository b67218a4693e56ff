import numpy as np
import pytest
from gymnasium import spaces

from rllib_ntk import InputError, Point
from tests.short_training import Training
from tests.tiny_envs import Cue


def start(bound, spread, offset, at_least=0.95, centre=0.0):
    """Opposed points at x = centre ± offset, where episodes start with features of the given spread."""
    points = [
        Point("up", at={"x": centre + offset}, action=1, at_least=at_least),
        Point("down", at={"x": centre - offset}, action=0, at_least=at_least),
    ]
    space = spaces.Box(-bound, bound, (2,))
    return Training(
        lambda: Cue(space, lambda cue, rng: [centre, 0] + spread * rng.uniform(-1, 1, 2)),
        points,
        hidden=[64, 64],
    )


@pytest.mark.parametrize(
    "case",
    [
        {"bound": 3, "spread": 1.7, "offset": 0.005},
        {"bound": np.inf, "spread": 1.7, "offset": 0.005},
        {"bound": 1500, "spread": 850, "offset": 2.5},
        {"bound": 3, "spread": 1.7, "offset": 1e-6},
        {"bound": 3, "spread": 1.7, "offset": 1, "at_least": 0.999999},
    ],
    ids=str,
)
def test_points_that_would_ruin_the_policy_are_refused_by_name(case):
    with pytest.raises(InputError, match=r"'(up|down)' \(at x=.*'(up|down)' \(at x="):
        start(**case)


@pytest.mark.parametrize(
    "case",
    [
        {"bound": 1, "spread": 1, "offset": 0.25},
        {"bound": 1, "spread": 1, "offset": 0.8, "at_least": 0.99},
        {"bound": 0.01, "spread": 0.01, "offset": 0.005},
        {"bound": np.inf, "spread": 0.001, "offset": 0.005},
        {"bound": 10, "spread": 0.05, "offset": 0.1},
        {"bound": 1e6, "spread": 0.05, "offset": 0.25},
        {"bound": 1e6, "spread": 0, "offset": 0.25},
        {"bound": np.inf, "spread": 500, "offset": 200},
        {"bound": np.inf, "spread": 1, "offset": 0.5, "centre": 1000},
    ],
    ids=str,
)
def test_reasonable_points_are_met_at_any_scale(case):
    training = start(**case).run(2, steps=32)
    assert min(figures["worst_margin"] for figures in training.figures) > -1e-4
    assert training.column("step_kept").min() == 1
