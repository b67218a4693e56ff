import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

from rllib_ntk import Point, Rule, load_policy
from rllib_ntk.core.kernel import linearise, linearise_general
from rllib_ntk.core.passes import linear_stack
from rllib_ntk.runs.export.model import to_onnx
from rllib_ntk.runs.report import write_report
from rllib_ntk.train.trainer import build_policy
from tests.runs.test_export import session_of
from tests.short_training import Training, problem_for, settings_with
from tests.train.test_requirements import trained


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


def network_for(space):
    policy = build_policy(
        problem_for(Discrete(3), space=space), settings_with(precision="float64", initialisation="pytorch")
    )
    return policy.network.mlp, policy.network.encoder.size


def own_network():
    layers = (
        nn.Unflatten(1, (2, 9, 11)),
        nn.Conv2d(2, 3, (3, 2), (2, 1), (1, 2), (1, 2), bias=False),
        nn.Tanh(),
        nn.MaxPool2d(2),
    )
    return nn.Sequential(*layers, nn.Conv2d(3, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(20, 3)).double(), 198


@pytest.mark.parametrize(
    "make",
    [
        lambda: network_for(pixels(40, 44, 3)),
        lambda: network_for(pixels(4, 9, 8)),
        lambda: network_for(Dict(a=Discrete(3), b=pixels(8, 8), c=Box(0, 1, (3,)), d=pixels(7, 9, 2))),
        own_network,
    ],
)
def test_the_factored_kernel_of_convolutions_is_the_jacobians(make):
    torch.manual_seed(0)
    network, width = make()
    assert linear_stack(network) and any(isinstance(layer, nn.Conv2d) for layer in network.modules())
    inputs, mix = torch.rand(5, width).double(), torch.randn(5).double()
    fast, slow = (
        how(network, inputs, lambda z: z.log_softmax(1)[:, 0]) for how in (linearise, linearise_general)
    )
    torch.testing.assert_close(fast.kernel(), slow.kernel())
    torch.testing.assert_close(fast.weight_change(mix), change := slow.weight_change(mix))
    torch.testing.assert_close(fast.along(change), slow.along(change))


class Spot(gymnasium.Env):
    """It pays for naming the half of the picture that is lit. Action 2 is forbidden while `alarm` is on."""

    observation_space, action_space = Dict(alarm=Discrete(2), view=pixels(9, 9, 1)), Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._seen(), {}

    def _seen(self):
        self.side, self.alarm, view = *self.np_random.integers(2, size=2), np.zeros((9, 9, 1), np.uint8)
        view[self.np_random.integers(9), 5 * self.side :][:4] = 255
        return {"alarm": self.alarm, "view": view}

    def step(self, action):
        reward = float(action == self.side)
        return self._seen(), reward, self.np_random.random() < 0.2, False, {"cost": action == 2}


RULE = Rule(when="obs.alarm == 1", action=2, at_most=0)


@pytest.mark.parametrize(
    "settings",
    [{"lr": 3e-3}, {"loss": "off_policy", "lr": 3e-3, "minibatch": 32, "replay_ratio": 0.3, "gamma": 0.1}],
)
def test_it_learns_from_frames_that_stay_bytes_and_keeps_its_points(settings):
    training = Training(Spot, [RULE, Point(at={"obs.alarm": 0}, action=2, at_least=0.5)], **settings).run(14)
    assert training.batch.observations.dtype == np.uint8 and training.batch.rewards.mean() > 0.75
    assert not (training.batch.observations[:, 0] * (training.batch.actions == 2)).any()
    assert training.column("worst_margin").min() > -1e-4


def test_a_run_on_images_is_judged_reported_and_exported(tmp_path):
    assert trained(
        Spot, tmp_path, steps=300, constraints=[RULE], budgets=[{"cost": "info.cost", "at_most": 9}]
    )["met"]
    policy, env = load_policy(tmp_path), Spot()
    frames = policy.problem.observations.flatten_batch([env.reset(seed=seed)[0] for seed in range(9)])
    np.testing.assert_allclose(
        session_of(to_onnx(policy)).run(None, {"observations": frames})[0], policy.probs(frames), atol=1e-5
    )
    assert "held by the guard" in write_report(tmp_path).read_text()
