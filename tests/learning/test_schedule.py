import numpy as np
import pytest
from gymnasium import spaces

from rllib_ntk import Budget, Point, Rule
from rllib_ntk.learning import schedule
from rllib_ntk.learning.schedule import (
    POWER,
    SETTLING_STEPS,
    SLOWEST,
    Pace,
    request,
)
from tests.short_training import Training, problem_for, settings_with
from tests.tiny_envs import Plane

UNIT = np.array([-1.0, 1.0])  # advantages whose deviation is 1


def pace_after(deviations, env_steps=1, budgets=False, adapts=True):
    pace = Pace(settings_with(adaptive_pace=adapts))
    for deviation in deviations:
        pace.observe(deviation * UNIT, env_steps, budgets)
    return pace


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_the_pace_follows_the_advantages_against_their_mean_in_any_unit(unit):
    assert pace_after(unit * np.array([3, 2, 1])).share == pytest.approx((1 / 2) ** POWER)


@pytest.mark.parametrize(
    ("deviations", "share"), [([2, 2], 1), ([1, 9], 1), ([0, 0], 1), ([1, 0], SLOWEST), ([1, 0, 1], 1)]
)
def test_the_pace_stays_in_its_range_and_recovers(deviations, share):
    assert pace_after(deviations).share == share


@pytest.mark.parametrize(("age", "share"), [(0.5, 1), (2, 0.5), (1e6, SLOWEST)])
def test_with_budgets_the_pace_depends_on_the_steps_alone(age, share):
    assert pace_after([9, 1], age * SETTLING_STEPS, budgets=True).share == share


@pytest.mark.parametrize("budgets", [False, True])
def test_a_pace_that_is_turned_off_is_full(budgets):
    assert pace_after([9, 1], 10 * SETTLING_STEPS, budgets, adapts=False).share == 1


def test_a_restored_pace_goes_on_alike():
    restored = pace_after([])
    restored.load_state(pace_after([3, 2]).state())
    restored.observe(UNIT, 1, False)
    assert restored.share == pace_after([3, 2, 1]).share


def test_half_the_pace_is_half_the_rate_and_half_the_clip_range():
    slowed, halved = Training(Plane, lr=0.04, clip=0.2), Training(Plane, lr=0.02, clip=0.1)
    slowed.trainer.pace.share = 0.5
    np.testing.assert_equal(slowed.run(2).policy.weights(), halved.run(2).policy.weights())


PROBLEMS = {
    "untold": problem_for(spaces.Discrete(2)),
    "a point": problem_for(spaces.Discrete(2), [Point(at={"x": 0}, action=1, at_least=0.9)]),
    "a rule": problem_for(spaces.Discrete(2), [Rule(when="x > 0", action=1, at_least=0.9)]),
    "a budget": problem_for(spaces.Discrete(2), [], [Budget("spent", cost="action", at_most=1)]),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_batch_grows_between_its_limits_unless_it_is_set(name):
    so_far, problem = [0, *(10**power for power in range(3, 10))], PROBLEMS[name]
    first = schedule.FIRST_BATCH_WITH_BUDGETS if problem.limits else schedule.FIRST_BATCH
    sizes = [request(settings_with(), problem, steps, 8).steps for steps in so_far]
    assert sizes == sorted(sizes)
    assert (sizes[0], sizes[-1]) == (first, schedule.LARGEST_BATCH)
    assert {request(settings_with(batch_steps=77), problem, steps, 8).steps for steps in so_far} == {77}


def test_only_a_policy_that_is_told_nothing_keeps_small_batches_longer():
    sizes = {name: request(settings_with(), problem, 256_000, 8).steps for name, problem in PROBLEMS.items()}
    assert sizes == {"untold": 1280, "a point": 5120, "a rule": 5120, "a budget": 5120}


def test_a_policy_that_is_told_nothing_keeps_its_full_pace_longer():
    untold = Training(Plane, adaptive_pace=True).trainer.pace
    told = Training(Plane, PROBLEMS["a rule"].constraints, adaptive_pace=True).trainer.pace
    for deviation in 3, 2, 1:
        for pace in untold, told:
            pace.observe(deviation * UNIT, 1, False)
    assert untold.share == 1 > told.share

    untold.observe(0.1 * UNIT, 1, False)
    assert untold.share < 0.5
