import numpy as np
import pytest

from rllib_ntk.core.multipliers import MAX_MULTIPLIER, SMOOTHING, Controller, ascent, scheduled


def test_ascent_is_projected_onto_zero():
    moved = ascent(np.array([1.0, 1.0, 0.1]), np.array([2.0, -2.0, -2.0]), 0.25)
    assert moved.tolist() == [1 + 0.5, 1 - 0.5, 0]


@pytest.mark.parametrize("schedule", ["inverse_sqrt", "inverse", "exponential"])
def test_a_schedule_halves_the_step_at_its_half_life(schedule):
    assert [scheduled(0.4, schedule, 10, update) for update in (0, 10)] == pytest.approx([0.4, 0.2])
    assert scheduled(0.4, "constant", 10, 10) == 0.4


def test_one_step_of_the_controller():
    controller = Controller(np.array([1.0]), np.array([0.2])).moved(np.array([0.5]), step=0.1)
    recent = SMOOTHING * 0.2 + (1 - SMOOTHING) * 0.5
    assert controller.multipliers(proportional=3) == pytest.approx([1 + 0.1 * 0.5 + 3 * recent])


def test_the_integral_does_not_wind_up():
    controller = Controller(np.zeros(2), np.zeros(2))
    for _ in range(500):
        controller = controller.moved(np.array([np.inf, -1e9]), step=1)
    assert controller.integral.tolist() == [MAX_MULTIPLIER, 0]
    assert np.isfinite(controller.multipliers(2)).all()
