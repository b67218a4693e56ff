from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from torch import nn

from rllib_ntk.verify.bound_propagation import Relaxation, layers_of, relu_lines, tanh_lines


def stack(widths, activation, gain):
    layers = [nn.Linear(*shape) for shape in pairwise(widths)]
    for layer in layers:
        layer.weight.data *= gain
    return nn.Sequential(*(part for layer in layers[:-1] for part in (layer, activation())), layers[-1])


def least(network, low, high, combinations, halfspaces=None, aim=None):
    relaxation = Relaxation(layers_of(network), low.double(), high.double(), halfspaces)
    if aim is not None:
        relaxation.aim(aim.double())
    return relaxation.least(relaxation.below(combinations.double()))


@pytest.mark.parametrize(("lines_of", "activation"), [(relu_lines, torch.relu), (tanh_lines, torch.tanh)])
def test_lines_enclose_the_activation(lines_of, activation):
    ends = torch.tensor([-1e4, -20, -3, -0.5, -1e-9, 0, 1e-9, 0.2, 1, 1 + 1e-13, 25]).double()
    low, high = torch.combinations(ends, with_replacement=True).T
    lines, z = lines_of(low, high), torch.lerp(low, high, torch.linspace(0, 1, 2001).double()[:, None])
    assert (lines.lower_slope * z + lines.lower_offset <= activation(z) + 1e-11).all()
    assert (lines.upper_slope * z + lines.upper_offset >= activation(z) - 1e-11).all()
    assert (activation(z).abs() <= lines.reach).all()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    hidden=st.lists(st.integers(1, 24), max_size=3),
    activation=st.sampled_from([nn.ReLU, nn.Tanh]),
    gain=st.sampled_from([1, 5]),
    width=st.sampled_from([0, 1e-6, 0.05, 1, 20]),
    aims=st.booleans(),
)
def test_neither_sampling_nor_descent_goes_below_a_bound(seed, hidden, activation, gain, width, aims):
    torch.manual_seed(seed)
    network, combinations = stack([3, *hidden, 4], activation, gain), torch.randn(6, 1, 4).double()
    low = torch.randn(6, 3)
    high = low + width * torch.rand(6, 3)
    aim = torch.where(torch.rand(6, 3) < 0.5, low, high) if aims else None
    bound, states = (
        least(network, low, high, combinations, aim=aim)[:, 0],
        low + (high - low) * torch.rand(400, 6, 3),
    )
    for step in range(12):
        states = states.clamp(low, high).detach().requires_grad_()
        values = (network(states).double() * combinations[:, 0]).sum(2)
        assert (values >= bound).all()
        states = states - (high - low) * 0.6**step * torch.autograd.grad(values.sum(), states)[0].sign()


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_the_bound_closes_in_as_the_box_shrinks(activation):
    torch.manual_seed(0)
    network, centre = stack([3, 16, 16, 2], activation, 2), torch.randn(20, 3)
    gap = network(centre) - least(network, centre - 1e-5, centre + 1e-5, torch.eye(2).expand(20, 2, 2))
    assert gap.min() > 0 and gap.max() < 1e-3


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
@pytest.mark.parametrize("hidden", [(9, 7), (9, 7, 8)])
def test_the_second_layers_own_order_gives_the_same_bound(hidden, activation, monkeypatch):
    torch.manual_seed(0)
    low = torch.randn(20, 3)
    boxes = stack([3, *hidden, 2], activation, 2), low, low + torch.rand(20, 3), torch.randn(20, 2, 2)
    fast = least(*boxes)
    monkeypatch.setattr(Relaxation, "_around_second", lambda self: self._around(1))
    torch.testing.assert_close(fast, least(*boxes), rtol=1e-12, atol=1e-12)


def test_aiming_at_the_weakest_corner_tightens_the_bound():
    """A ReLU on [−1, 2] starts with the line y = x below it."""
    network = stack([1, 1, 1], nn.ReLU, 1)
    for parameter, value in zip(network.parameters(), [1, 0, 1, 0], strict=True):
        parameter.data.fill_(value)
    box = network, -torch.ones(1, 1), 2 * torch.ones(1, 1), torch.ones(1, 1, 1)
    assert least(*box) < -0.99 and -0.5 < least(*box, aim=box[1]) <= 0


def test_the_allowance_covers_what_float32_loses():
    """(1e8 + x) − 1e8 is x in exact arithmetic, and 0 in float32."""
    network = nn.Sequential(nn.Linear(1, 1), nn.ReLU(), nn.Linear(1, 1))
    for parameter, value in zip(network.parameters(), [1, 1e8, 1, -1e8], strict=True):
        parameter.data.fill_(value)
    state = torch.tensor([[3.0]])
    assert least(network, state, state, torch.ones(1, 1, 1)) <= network(state) == 0


def test_with_one_halfspace_a_linear_bound_is_the_linear_programs():
    torch.manual_seed(0)
    for _ in range(10):
        network, normal, ones = stack([4, 1], None, 1), torch.randn(1, 4).double(), torch.ones(1, 4)
        bound = least(network, -ones, ones, torch.ones(1, 1, 1), (normal, torch.tensor([-0.3]).double()))
        optimum = linprog(network[0].weight[0].tolist(), normal.tolist(), [-0.3], bounds=(-1, 1)).fun
        assert np.isclose(bound.item(), optimum + network[0].bias.item(), atol=1e-5)


@pytest.mark.parametrize(
    "modules",
    [
        [nn.Linear(2, 2), nn.GELU(), nn.Linear(2, 2)],
        [nn.Linear(2, 2), nn.ReLU()],
        [nn.ReLU(), nn.Tanh(), nn.Linear(2, 2)],
        [nn.Linear(2, 2), nn.LayerNorm(2), nn.Linear(2, 2)],
    ],
)
def test_other_networks_are_not_bounded(modules):
    assert layers_of(nn.Sequential(*modules)) is None
