"""The kinds of environment that users bring. Each must be learned, and its parts addressed."""

import numpy as np
import pytest
from gymnasium import spaces

from rllib_ntk import Point, Rule
from rllib_ntk.collect.collector import Request
from rllib_ntk.storage.progress import Progress
from tests.short_training import Training
from tests.tiny_envs import SQUARE, Cue, Plane

ANYTHING = spaces.Box(-np.inf, np.inf, (2,))


def tidy(cue, rng):
    return np.array([cue + 0.1 * rng.normal(), rng.normal()])


def image(cue, rng):
    pixels = rng.integers(0, 30, (8, 8, 3), np.uint8)
    pixels[:4] += np.uint8(200 * cue)
    return pixels


# The space, how it shows the cue, and an expression that holds for cue 1.
OBSERVATIONS = {
    "Discrete": (spaces.Discrete(4, start=3), lambda cue, rng: 3 + 2 * cue + rng.integers(2), "obs >= 5"),
    "MultiDiscrete": (spaces.MultiDiscrete([3, 2]), lambda cue, rng: [rng.integers(3), cue], "obs[1] == 1"),
    "MultiBinary": (spaces.MultiBinary(3), lambda cue, rng: [cue, 0, rng.integers(2)], "obs[0] == 1"),
    "Dict": (
        spaces.Dict(light=spaces.Discrete(2), place=SQUARE),
        lambda cue, rng: {"place": rng.uniform(-1, 1, 2), "light": cue},
        "obs.light == 1",
    ),
    "Tuple": (
        spaces.Tuple([spaces.Discrete(3), ANYTHING]),
        lambda cue, rng: (rng.integers(3), tidy(cue, rng)),
        "obs[1][0] > 0.5",
    ),
    "2-D": (spaces.Box(-9, 9, (2, 2)), lambda cue, rng: [[0, 1], tidy(cue, rng)], "obs[1, 0] > 0.5"),
    "float64": (spaces.Box(0, np.inf, (2,), float), lambda cue, rng: 1e9 + tidy(cue, rng), "x > 1e9 + 0.5"),
    "image": (spaces.Box(0, 255, (8, 8, 3), np.uint8), image, "obs[0, 0, 2] > 100"),
    "0.01 beside 500": (ANYTHING, lambda cue, rng: tidy(cue, rng) * [0.01, 500], "x > 0.005"),
}


def cues(show, cue):
    rng = np.random.default_rng(0)
    return [show(cue, rng) for _ in range(20)]


def accuracy(training, show):
    return np.mean([training.policy.probs(cues(show, cue), guard=False)[:, cue] for cue in (0, 1)])


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_every_kind_of_observation_is_learned(kind):
    space, show, _ = OBSERVATIONS[kind]
    training = Training(lambda: Cue(space, show), gamma=0.5).run(8)
    assert accuracy(training, show) > 0.85
    assert training.policy.act(cues(show, 0)[0]) in (0, 1)


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_a_rule_can_address_a_part_of_every_kind_of_observation(kind):
    space, show, when = OBSERVATIONS[kind]
    training = Training(lambda: Cue(space, show), [Rule(when=when, action=0, at_least=0.9)], gamma=0.5).run(3)
    assert training.policy.probs(cues(show, 1))[:, 0].min() > 0.9 - 1e-6
    assert not training.policy.decide(
        training.problem.observations.flatten_batch(cues(show, 0)), np.random.default_rng(0)
    ).fired.any()


@pytest.mark.parametrize("loss", ["ppo", "a2c", "reinforce"])
def test_the_units_of_the_reward_do_not_matter(loss):
    plain, large, small = (
        accuracy(
            Training(lambda p=prize: Cue(ANYTHING, tidy, p), loss=loss, gamma=0.5).run(5, episodes=24), tidy
        )
        for prize in (1, 1e6, 1e-4)
    )
    assert plain > 0.75
    assert [large, small] == pytest.approx([plain, plain], abs=0.01)


@pytest.mark.parametrize("length", [1, 500, None], ids=["one step", "longer than a batch", "endless"])
def test_episodes_of_any_length_are_learned(length):
    training = Training(lambda: Cue(ANYTHING, tidy, length=length), gamma=0.5).run(8)
    assert training.is_finite() and accuracy(training, tidy) > 0.85


@pytest.mark.parametrize("loss", ["a2c", "reinforce"])
def test_monte_carlo_losses_learn_from_episodes_of_one_step(loss):
    training = Training(lambda: Cue(ANYTHING, tidy, length=1), loss=loss).run(8, episodes=64)
    assert training.is_finite() and accuracy(training, tidy) > 0.85


def test_actions_that_start_at_minus_one_mean_what_they_say():
    constraints = [Point(at={"y": -1}, action=-1, at_least=0.9), Rule(when="x > 0", action=-1, at_least=1)]
    training = Training(
        lambda: Plane(
            lambda state, action: float(state[0] > 0 and action != -1), spaces.Discrete(3, start=-1)
        ),
        constraints,
    ).run(1)
    assert {action for env in training.envs for action in env.received} == {-1, 0, 1}
    assert not training.batch.rewards.any()
    assert training.policy.probs([[0, -1]])[0, 0] >= 0.9 and training.policy.act([1, 1]) == -1


def test_bounds_that_are_far_too_wide_are_narrowed_and_learned(monkeypatch):
    monkeypatch.setattr("rllib_ntk.agents.policy_gradient.CORRELATED_STEPS", 0)
    wide = spaces.Box(-1000, 1000, (1,))
    training = Training(
        lambda: Plane(lambda state, action: -(float(action[0] - 2 * state[0]) ** 2), wide),
        adaptive_pace=True,
        lr=1e-3,
        gamma=0.5,
    ).run(60, steps=256)
    mean, std = training.policy.mean_and_std(np.float32([[-0.8, 0], [0.8, 0]]))
    assert std < 1
    np.testing.assert_allclose(mean[:, 0], [-1.6, 1.6], atol=0.8)


def test_wide_bounds_that_the_task_needs_are_left_alone(monkeypatch):
    monkeypatch.setattr("rllib_ntk.agents.policy_gradient.CORRELATED_STEPS", 0)
    wide = spaces.Box(-1000, 1000, (1,))
    training = Training(lambda: Plane(lambda state, action: action[0] * state[0], wide), adaptive_pace=True)
    assert training.run(5, steps=256).trainer.agent.narrowed == 1


@pytest.mark.parametrize(
    ("pay", "barren"),
    [
        (lambda state, action: -1.0, True),
        (lambda state, action: 3 - 0.1 * float(action @ action), True),
        (lambda state, action: 100.0 * (state[0] > 0.95) - float(action @ action), False),
        (lambda state, action: state[0] - 0.1 * float(action @ action), False),
    ],
    ids=["constant", "effort", "a goal was found", "dense"],
)
def test_rewards_are_barren_while_they_tell_of_nothing_but_effort(pay, barren):
    training, progress = Training(lambda: Plane(pay, spaces.Box(-2, 2, (2,)))), Progress()
    rollout = training.collector.sample(Request(256))
    progress.add(training.problem, rollout, {"conflicts": 0, "guard_rate": 0, "step_kept": 1}, 0)
    assert progress.barren == barren
