"""Every agent, head and guard keeps its tensors where a GPU would need them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rllib_ntk import Budget, Point, Region, Require, Rule
from rllib_ntk.collect.collector import Request
from rllib_ntk.enforce.distillation import ROUNDS
from rllib_ntk.train.finisher import Finisher
from rllib_ntk.train.trainer import Trainer, build_policy
from tests.fake_gpu import GPU, FakeGpu
from tests.policy.test_action_spaces import CASES
from tests.policy.test_images import Spot
from tests.real_gpu import RealGpu, needs_gpu
from tests.short_training import PAPER, Training
from tests.tiny_envs import Plane

KINDS = [FakeGpu, pytest.param(RealGpu, marks=needs_gpu)]
BUDGETS = [Budget(cost="reward", at_most=1)]
MIXED, MIXED_RULES, _ = CASES["mixed"]
TASKS = {
    "discrete": (
        Plane,
        [
            Point(at=[0, 0], action=1, at_least=0.9),
            Rule(when="x > 0", action=2, at_least=0.7),
            Require(require="action != 0", when="y > 0"),
        ],
    ),
    "box": (
        lambda: Plane(actions=Box(-1, 1, (2,))),
        [
            Point(at=[0, 0], action={0: [0, None]}, at_least=0.9),
            Region(within={"x": [0.5, 1]}, action={1: [0, 0.8]}, at_least=0.6),
        ],
    ),
    "mixed": (lambda: Plane(lambda *_: 1.0, MIXED), MIXED_RULES),
    "image": (
        Spot,
        [
            Rule(when="obs.alarm == 1", action=1, at_least=0.6),
            Point(at={"obs.alarm": 0}, action=2, at_least=0.5),
        ],
    ),
}
AGENTS = {
    "ppo": {},
    "unguarded": {"guard": False},
    "a2c": {"loss": "a2c"},
    "paper": PAPER,
    "off-policy": {"loss": "off_policy", "minibatch": 16, "replay_ratio": 0.1},
}


def updated_on_the_gpu(make_env, constraints, kind=FakeGpu, **settings):
    """The second update's waits, its metrics, and the largest difference from the CPU's weights."""
    cpu = Training(make_env, constraints, BUDGETS, **settings)
    starts, rollouts = cpu.collector.start_states(4), [cpu.collector.sample(Request(64)) for _ in range(2)]
    trainers, gpu = [], kind()
    for device, mode in ("cpu", torch.device("cpu")), (GPU, gpu):
        policy = build_policy(cpu.problem, cpu.settings)
        with mode:
            trainers.append(trainer := Trainer(policy.to(device), cpu.settings, np.random.SeedSequence(0)))
            trainer.start(starts)
            trainer.update(rollouts[0])
            gpu.waits.clear()
            metrics, weights = trainer.update(rollouts[1]), trainer.policy.weights()
            waits = gpu.waits.copy()
            assert trainer.state()["policy"].keys() == weights.keys()
    assert all(map(gpu.holds, policy.parameters()))
    return (
        waits,
        metrics,
        max(abs(weights[name] - own).max(initial=0) for name, own in trainers[0].policy.weights().items()),
    )


def test_a_misplaced_tensor_would_be_noticed():
    with FakeGpu(), pytest.raises(AssertionError, match="mixes"):
        torch.ones(2, device=GPU) + torch.ones(2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("task", TASKS)
def test_nothing_is_misplaced_and_the_update_is_the_cpus(task, agent, kind):
    assert updated_on_the_gpu(*TASKS[task], kind, **AGENTS[agent])[2] < 1e-3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("agent", "more"), [("ppo", {"minibatch": 16}), ("off-policy", {"replay_ratio": 0.3})]
)
def test_an_update_waits_few_times_however_many_minibatches_it_has(task, agent, more, kind):
    waits, metrics, _ = updated_on_the_gpu(*TASKS[task], kind, **AGENTS[agent] | more)
    assert waits.total() <= 10 + 2 * metrics["rounds"]


@pytest.mark.parametrize("space", [Discrete(3), Box(-1, 1, (2,))])
def test_without_rules_more_minibatches_bring_no_more_waits(space):
    few, many = (updated_on_the_gpu(lambda: Plane(actions=space), [], minibatch=size)[0] for size in (64, 8))
    assert few == many


@pytest.mark.parametrize("kind", KINDS)
def test_where_two_bounds_meet_the_guard_is_solved_on_the_host(kind):
    rules = [Rule(when="x > -2", action=action, at_least=0.4) for action in (0, 1)]
    assert updated_on_the_gpu(Plane, rules, kind)[2] < 1e-3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("space", [Discrete(3), Box(-1, 1, (2,))])
def test_distillation_and_repair_run_on_the_gpu(space, kind):
    action = 1 if isinstance(space, Discrete) else {1: [0, None]}
    region = Region(name="east", within={"x": [0.5, 1]}, action=action, at_least=0.8)
    training = Training(lambda: Plane(actions=space), [region]).run(1)
    experiment, weights = SimpleNamespace(algorithm=training.settings, seed=0), training.policy.weights()
    with (gpu := kind()):
        finisher = Finisher(experiment, training.problem, GPU)
        finisher.begin(training.trainer.enforcer.memory.state(), {})
        assert finisher.start_distilling(weights, 1000)
        assert all(finisher.distil(None) for _ in range(ROUNDS))
        gpu.waits.clear()
        _, proofs = finisher.repair(weights)
    assert proofs["east"].outcome == "proved"
    assert kind is RealGpu or "correction" in dict(gpu.waits.keys())
