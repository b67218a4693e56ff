from itertools import count

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from rllib_ntk import Budget, InputError, Point, Rule
from rllib_ntk.agents.replay import Replay
from rllib_ntk.collect.collector import Request
from tests.short_training import Training
from tests.tiny_envs import Lottery, Plane, Toll
from tests.train.test_requirements import config_for, trained

SETTINGS = {
    "loss": "off_policy",
    "minibatch": 64,
    "lr": 3e-3,
    "critic_lr": 3e-3,
    "critic_hidden": [32],
    "replay_ratio": 0.5,
    "gamma": 0.5,
}


@pytest.mark.parametrize("capacity", [1000, 57])
def test_the_replay_gives_the_sums_that_a_walk_along_the_steps_does(capacity):
    collector, replay, expected = Training(lambda: Lottery([]), envs=3).collector, Replay(capacity), {}
    for _ in range(4):
        rollout = collector.sample(Request(40))
        replay.add(rollout, rollout.rewards[:, None], 0.9 * ~rollout.terminated[:, None])
        for start, state in enumerate(rollout.observations):
            total, discount = 0.0, 1.0
            for step in range(start, start + 3):
                total, discount = (
                    total + discount * (rollout.rewards[step] - 0.25),
                    discount * 0.9 * ~rollout.terminated[step],
                )
                if rollout.last[step]:
                    break
            reached = (
                rollout.reached[rollout.last[:step].sum()]
                if rollout.last[step]
                else rollout.observations[step + 1]
            )
            expected[state.tobytes()] = [rollout.actions[start], total, discount, *reached]
    drawn = replay.draw(500, 3, 0.25, np.random.default_rng(0))
    found = np.column_stack([drawn.actions, drawn.sums, drawn.discounts, drawn.next_states])
    np.testing.assert_allclose(found, [expected[state.tobytes()] for state in drawn.states], atol=1e-6)
    assert min(capacity, 160) / 2 < len(np.unique(drawn.states, axis=0)) <= capacity


@pytest.mark.parametrize(
    ("space", "pay"),
    [
        (Discrete(3), lambda state, action: float(action == (state[0] > 0))),
        (Box(-2, 2, (1,)), lambda state, action: 1 - abs(action[0] - state[0])),
        (
            MultiDiscrete([2, 3]),
            lambda state, action: float(action[0] == (state[0] > 0)) / 2 + (action[1] == 2) / 2,
        ),
        (
            Dict({"a": Discrete(2), "b": Box(0, 8, (), int)}),
            lambda state, action: action["a"] - abs(action["b"] - 6) / 4,
        ),
    ],
)
def test_it_learns_a_task_whose_best_action_pays_1(space, pay):
    policy = Training(lambda: Plane(pay, space), **SETTINGS).run(12, 100).policy
    states = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    assert np.mean([pay(state, policy.act(state, deterministic=True)) for state in states]) > 0.7


def test_what_the_points_taught_of_other_states_outlasts_noisy_rewards_and_a_restart():
    rng, point = np.random.default_rng(0), Point(at={"x": [-0.5, 0.5]}, action=1, at_least=0.99)
    training, again = (
        Training(lambda: Plane(lambda *_: rng.normal()), [point], **SETTINGS) for _ in range(2)
    )
    states = rng.uniform(-1, 1, (200, 2))
    assert training.run(6, 100).policy.probs(states)[:, 1].mean() > 0.9
    again.trainer.agent.prior = None
    again.trainer.load_state(training.trainer.state())
    first, second = (each.trainer.agent._prior_logits(states) for each in (training, again))
    np.testing.assert_array_equal(first, second)


def test_it_takes_up_a_choice_that_it_had_all_but_ruled_out():
    training = Training(Plane, **SETTINGS | {"lr": 3e-2}).run(2, 100)
    training.policy.network.mlp[-1].bias.data[0] -= 60
    training.trainer.agent.optimiser.load_state({})
    states = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    assert training.run(12, 100).policy.probs(states)[:, 0].mean() > 0.9


@pytest.mark.parametrize(("paid_from", "waited"), [(0, 0), (250, 200), (10_000, 500)])
def test_exploration_does_not_run_out_before_the_first_reward(paid_from, waited):
    steps = count()
    training, again = (
        Training(lambda: Plane(lambda *_: float(next(steps) == paid_from)), **SETTINGS) for _ in range(2)
    )
    again.trainer.load_state(training.run(5, 100).trainer.state())
    assert training.trainer.agent.waited == again.trainer.agent.waited == waited


def test_points_hold_after_every_update_against_the_reward():
    point = Point(at={"x": [0.2, 0.6]}, action=1, at_least=0.9)
    training = Training(Plane, [point], **SETTINGS).run(8, 100)
    assert (
        -1e-4 <= training.column("worst_margin").min() < 0.01
        and training.policy.probs([[-0.9, 0.9]])[0, 0] > 0.5
    )


@pytest.mark.parametrize(("rules", "value"), [([], 2), ([Rule(when="x > 0", action=0, at_most=0)], 1.5)])
def test_it_bootstraps_through_the_guard(rules, value):
    """Action 0 pays 1 for ever. Where it is forbidden in half the states, the steps to come are worth half."""
    training = Training(lambda: Plane(length=-1), rules, **SETTINGS).run(20, 100)
    agent, inputs = (
        training.trainer.agent,
        training.policy.network.encoder(training.policy.tensor(np.float32([[-0.5, 0], [-0.5, 0.5]]))),
    )
    q = agent.critics.forward(inputs).mean((0, 1))[0, 0] * agent.critics.deviation + agent.critics.mean
    assert q.item() + agent.centring.centre[0] / 0.5 == pytest.approx(value, abs=0.15)


def test_the_mean_cost_of_all_its_training_comes_to_the_limit():
    training, costs = Training(Toll, budgets=[Budget(cost="info.cost", at_most=1)], **SETTINGS), []
    for _ in range(130):
        costs += [episode.costs[0] for episode in training.run(1, 64).batch.episodes]
    assert 0.4 < np.mean(costs) < 1.1


def test_each_step_is_stored_once_and_a_replay_with_a_gap_is_refused(tmp_path):
    for steps in 300, 600, 900:
        trained("CartPole-v1", tmp_path, "off_policy", steps)
    files = sorted((tmp_path / "replay").iterdir())
    assert [int(file.stem[-15:]) for file in files] == [300, 600, 900]
    assert all(b"observations" not in file.read_bytes() for file in (tmp_path / "checkpoints").iterdir())
    files[1].unlink()
    with pytest.raises(InputError, match="lacks the steps after 300"):
        config_for("CartPole-v1", tmp_path, "off_policy", 1200).build_algo()


def test_remote_runners_and_two_learners_reach_what_one_learner_does(ray_session, tmp_path):
    found = []
    for learners, runners in (0, 0), (2, 0), (0, 1):
        config = config_for("Pendulum-v1", tmp_path / f"{learners}-{runners}", "off_policy", 300)
        algo = (
            config.training(precision="float64")
            .learners(num_learners=learners)
            .env_runners(num_env_runners=runners)
            .build_algo()
        )
        algo.finishes_itself = False
        assert [algo.train()["env_steps"] for _ in range(2)] == [150, 300]
        found.append(algo.policy.mean_and_std([[1, 0, 0], [0, 1, 3]])[0])
        algo.stop()
    np.testing.assert_allclose(found[0], found[1], atol=5e-3)
    assert np.isfinite(found[2]).all() and abs(found[0]).max() > 0.05
