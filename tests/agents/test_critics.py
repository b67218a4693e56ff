import numpy as np
import pytest
import torch

from rllib_ntk import Budget
from rllib_ntk.agents.critics import Critics
from tests.short_training import Training
from tests.tiny_envs import Toll


@pytest.mark.parametrize("hidden", [[], [8], [8, 5], [200, 200]])
def test_the_critics_are_separate_networks(hidden):
    torch.manual_seed(0)
    critics, inputs = Critics(3, hidden, signals=2), torch.randn(20, 3)
    torch.nn.init.normal_(critics.weights[-1])
    for signal in range(2):
        outputs = inputs
        for depth, (weight, bias) in enumerate(zip(critics.weights, critics.biases, strict=True)):
            outputs = (outputs.relu() if depth else outputs) @ weight[signal].T + bias[signal]
        torch.testing.assert_close(critics(inputs)[signal], outputs[:, 0], rtol=1e-4, atol=1e-3)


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
    trainer = (
        Training(lambda: Toll(price), budgets=budgets, lr=1e-9, epochs=10).run(1, 8).run(20, 256).trainer
    )
    clock = np.arange(4)
    inputs = torch.tensor(np.column_stack([np.zeros((4, 2)), 2 * clock / 4 - 1])).float()
    values = trainer.agent.value_function
    left = values.critics.values(inputs)[:, 1].numpy() + values.centring.centre[1] * (4 - clock)
    np.testing.assert_allclose(left / price, 0.5 * (4 - clock), atol=0.25)
