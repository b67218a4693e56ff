import pytest
import torch
from torch import nn

from rllib_ntk.core.wide_layers import is_wide, through
from rllib_ntk.policy.threads import threads_for


@pytest.mark.parametrize("rows", [0, 1, 300])
@pytest.mark.parametrize("inputs", [5, 140])
def test_outputs_and_gradients_are_autograds(rows, inputs):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(inputs, 130), nn.Tanh(), nn.Linear(130, 200), nn.ReLU(), nn.Linear(200, 3)
    )
    network, states = network.double(), torch.randn(rows, inputs).double()
    assert sum(map(is_wide, network)) == 1 + (inputs == 140)
    with threads_for(network):
        found = [
            (outputs, *torch.autograd.grad(outputs.sin().sum(), list(network.parameters())))
            for outputs in (through(list(network), states), network(states))
        ]
    torch.testing.assert_close(*found)
