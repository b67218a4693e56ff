import numpy as np
import pytest

from rllib_ntk.core.dual import MAX_MULTIPLIER, Controller, ascent, scheduled


def test_ascent_is_projected_onto_zero():
    moved = ascent(np.array([1.0, 1.0, 0.1]), np.array([2.0, -2.0, -2.0]), 0.25)
    assert moved.tolist() == [1 + 0.5, 1 - 0.5, 0]


@pytest.mark.parametrize("schedule", ["inverse_sqrt", "inverse", "exponential"])
def test_a_schedule_halves_the_step_at_its_half_life(schedule):
    assert [scheduled(0.4, schedule, 10, update) for update in (0, 10)] == pytest.approx([0.4, 0.2])
    assert scheduled(0.4, "constant", 10, 10) == 0.4


def test_the_integral_does_not_wind_up():
    controller = Controller(*np.zeros((3, 2)))
    for _ in range(500):
        controller = controller.moved(np.array([np.inf, -1e9]), urgency=1, step=1, weight=0.5, over=False)
    assert controller.integral.tolist() == [MAX_MULTIPLIER, 0]


def test_a_rare_large_error_counts_in_full():
    controller = Controller(np.full(1, 5.0), np.zeros(1), np.zeros(1))
    for error in [9, *[-1] * 9] * 20:
        controller = controller.moved(np.array([error]), urgency=1, step=0.1, weight=0.5, over=False)
    assert controller.integral == pytest.approx([5])


@pytest.mark.parametrize(("over", "rises"), [(True, True), (False, False)])
def test_where_a_budget_is_known_to_be_over_lucky_errors_do_not_outweigh_the_rest(over, rises):
    controller = Controller(np.full(1, 5.0), np.zeros(1), np.zeros(1))
    for error in [2, -0.5] * 20:
        controller = controller.moved(np.array([error]), urgency=0.2, step=0.1, weight=0.5, over=over)
    assert (controller.integral > 5) == rises
