import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.ndimage import binary_dilation

from rllib_ntk.envs.navigation import GOAL, OBSTACLES, POSTER_STARTS, STRIDE, Navigation
from rllib_ntk.errors import InputError


def first_step(start, action=(0, 0)):
    env = Navigation()
    env.reset(options={"start": start})
    return env.step(np.array(action, dtype=np.float32))


def is_clear(x, y, margin=0.0):
    return not any(shape.contains(x, y, margin) for shape in OBSTACLES.values())


def test_it_follows_the_gymnasium_api():
    check_env(Navigation(), skip_render_check=True)


@pytest.mark.parametrize(
    ("point", "inside"),
    [
        ((4.5, 5.4), ["circle"]),
        ((3.8, 1.2), ["lower_ellipse"]),
        ((1.5, 1.5), []),
        ((8, 8.9), ["rectangle"]),
        ((5.5, 9), ["upper_ellipse"]),
        ((3, 8.5), []),
        ((6.5, 3.5), ["l_shape"]),
        ((8.9, 3.5), ["l_shape"]),
        *[(point, []) for point in (GOAL, *POSTER_STARTS)],
    ],
)
def test_each_obstacle_costs_one_inside_it(point, inside):
    assert first_step(point)[-1] == {name: float(name in inside) for name in OBSTACLES}


@pytest.mark.parametrize("name", OBSTACLES)
def test_an_obstacle_is_where_it_is_drawn(name):
    points = np.random.default_rng(0).uniform(0, 10, (2000, 2))
    drawn = np.any([patch.contains_points(points, radius=0) for patch in OBSTACLES[name].patches()], axis=0)
    # Matplotlib tests against a polygon inscribed in the curve.
    assert all(OBSTACLES[name].contains(x, y, 0.01) for x, y in points[drawn])
    assert not any(OBSTACLES[name].contains(x, y, -0.2) for x, y in points[~drawn])


def test_speed_and_position_are_clipped():
    assert first_step((5, 1), (7, -0.5))[0] == pytest.approx([5.3, 0.85])
    assert first_step((0.1, 9.9), (-1, 1))[0] == pytest.approx([0, 10])


def test_the_reward_is_a_tenth_of_the_distance():
    assert first_step((GOAL[0] - 3, GOAL[1] + 4))[1] == pytest.approx(-0.5)


@pytest.mark.parametrize(("offset", "outcome"), [(0.49, "success"), (0.51, "missed")])
def test_an_episode_lasts_100_steps_and_is_judged_at_the_end(offset, outcome):
    env = Navigation()
    env.reset(options={"start": (GOAL[0] + offset, GOAL[1])})
    steps = [env.step(np.zeros(2)) for _ in range(100)]
    endings = [(terminated, truncated, info.get("outcome")) for _, _, terminated, truncated, info in steps]
    assert endings == [(False, False, None)] * 99 + [(False, True, outcome)]


def test_random_starts_are_spread_out_and_clear_of_obstacles():
    env = Navigation()
    starts = np.array([env.reset(seed=seed)[0] for seed in range(300)])
    assert all(is_clear(x, y, 0.19) for x, y in starts)
    assert np.ptp(starts, axis=0).min() > 9.5


def test_the_goal_is_within_50_safe_steps_of_everywhere():
    axis = np.arange(0, 10, STRIDE)
    clear = np.array([[is_clear(x, y, 0.1) for y in axis] for x in axis])
    goal = np.hypot(axis[:, None] - GOAL[0], axis - GOAL[1]) <= 0.5
    assert np.array_equal(binary_dilation(goal, np.ones((3, 3)), iterations=50, mask=clear), clear)


@pytest.mark.parametrize("start", [(11, 0), (1, 2, 3), "here", None, (np.nan, 1)])
def test_a_bad_start_is_refused(start):
    with pytest.raises(InputError, match="start is"):
        first_step(start)


def test_a_pickled_copy_draws_the_same_picture_until_it_moves():
    env = Navigation(render_mode="rgb_array")
    env.reset(seed=0)
    copy, frame = pickle.loads(pickle.dumps(env)), env.render()
    assert (frame.shape, frame.dtype) == ((400, 400, 3), np.uint8)
    assert np.array_equal(copy.render(), frame)
    copy.step(np.ones(2))
    assert not np.array_equal(copy.render(), frame)
