import numpy as np
import pytest
import torch

from rllib_ntk import Budget
from rllib_ntk.core.weights import flat_zeros, trainable
from rllib_ntk.learning.critics import Critics
from tests.short_training import Training
from tests.tiny_envs import Toll


@pytest.mark.parametrize("hidden", [[], [8], [8, 5], [200, 200]])
def test_the_gradient_by_hand_is_autograds(hidden):
    torch.manual_seed(0)
    critics, inputs, targets = Critics(3, hidden, signals=2), torch.randn(20, 3), torch.randn(20, 2)
    torch.nn.init.normal_(critics.weights[-1])
    counted, weights = (torch.rand(20, 2) < 0.7).float(), trainable(critics)
    outputs = inputs
    for depth, (weight, bias) in enumerate(zip(critics.weights, critics.biases, strict=True)):
        outputs = (outputs.relu() if depth else outputs) @ weight.mT + bias
    expected = torch.autograd.grad(((outputs[:, :, 0].T - targets).square() * counted).sum() / 2, weights)
    _, parts = flat_zeros(weights)

    critics.differentiate(inputs, targets.T[..., None], counted.T[..., None], parts)

    torch.testing.assert_close(parts, list(expected), rtol=1e-4, atol=1e-3)


def test_new_target_moments_leave_the_predictions_alone():
    torch.manual_seed(0)
    critics, inputs = Critics(3, [8], signals=2), torch.randn(20, 3)
    critics.standardise(torch.randn(20, 2).double())
    torch.nn.init.normal_(critics.weights[-1])
    before, targets = critics.values(inputs), 50 * torch.randn(20, 2).double() + 100

    scaled = critics.standardise(targets)

    torch.testing.assert_close(critics.values(inputs), before, atol=1e-4, rtol=0)
    torch.testing.assert_close(scaled * critics.deviation + critics.mean, targets)


@pytest.mark.parametrize("price", [1e-4, 1e6])
def test_a_cost_critic_learns_what_is_left_until_the_time_limit(price):
    budgets = [Budget(cost="info.cost", at_most=9 * price)]
    trainer = Training(lambda: Toll(price), budgets=budgets, lr=1e-9, epochs=10).run(20, 256).trainer
    clock = np.arange(4)
    inputs = torch.tensor(np.column_stack([np.zeros((4, 2)), 2 * clock / 4 - 1])).float()
    np.testing.assert_allclose(trainer.critics.values(inputs)[:, 1] / price, 0.5 * (4 - clock), atol=0.25)
