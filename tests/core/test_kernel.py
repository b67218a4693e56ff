from functools import partial

import pytest
import torch
from torch import nn

from rllib_ntk.core.kernel import linearise
from rllib_ntk.core.passes import linear_stack
from rllib_ntk.core.rows import log_odds
from rllib_ntk.core.weights import flat_weights, move_weights, set_weights
from tests import networks
from tests.networks import jacobian, stack

FACTORED = {
    "linear": lambda: nn.Linear(5, 3),
    "wide": lambda: stack(5, 700, 3),
    "deep": lambda: stack(5, 16, 8, 16, 8, 3),
    "no bias": lambda: stack(5, 16, 3, bias=False),
    "nested": lambda: nn.Sequential(stack(5, 8, 8), nn.Tanh(), nn.Sequential(nn.Identity(), stack(8, 3))),
    "activations at both ends": lambda: nn.Sequential(nn.Tanh(), stack(5, 8, 3), nn.ReLU()),
    "two activations in a row": lambda: nn.Sequential(stack(5, 8), nn.ReLU(), nn.Tanh(), stack(8, 3)),
    "two linear layers in a row": lambda: nn.Sequential(stack(5, 8), stack(8, 8), nn.ReLU(), stack(8, 3)),
    **{
        kind.__name__: partial(stack, 5, 16, 16, 3, activation=kind)
        for kind in (nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU, nn.ELU, nn.LeakyReLU, nn.Softplus)
    },
}
GENERAL = {
    name: partial(getattr(networks, name), 5, 3)
    for name in ("convolutional", "normalised", "shared", "frozen", "in_place", "Residual")
}
close = partial(torch.testing.assert_close, rtol=1e-10, atol=1e-10)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=[*FACTORED, *GENERAL])
def network(request):
    return (FACTORED | GENERAL)[request.param]().double().eval()


def tangent_and_jacobian(network, count):
    inputs = torch.randn(count, 5, dtype=torch.float64)
    scalar = partial(log_odds, cells=torch.eye(3, dtype=torch.bool)[torch.randint(3, (count,))])
    tangent = linearise(network, inputs, scalar)
    close(tangent.values, scalar(network(inputs)).detach())
    return tangent, jacobian(network, inputs, scalar)


def test_every_product_equals_the_jacobians(network):
    (tangent, j), (other, other_j) = tangent_and_jacobian(network, 7), tangent_and_jacobian(network, 4)
    coefficients, direction = torch.randn_like(j[:, 0]), torch.randn_like(j[0])

    close(tangent.kernel(), j @ j.T)
    close(tangent.kernel(other), j @ other_j.T)
    close(tangent.diagonal(), j.square().sum(1))
    close(tangent.weight_change(coefficients), j.T @ coefficients)
    close(tangent.along(direction), j @ direction)


@pytest.mark.parametrize("count", [4, 6, 7])
def test_a_kernel_in_blocks_equals_the_whole(network, count, monkeypatch):
    monkeypatch.setattr("rllib_ntk.core.kernel._BLOCK", 3)
    tangent, j = tangent_and_jacobian(network, count)
    close(tangent.kernel(), j @ j.T)


def test_only_plain_stacks_are_factored():
    assert [name for name, build in (FACTORED | GENERAL).items() if linear_stack(build())] == list(FACTORED)


@pytest.mark.parametrize("count", [128, 203])
def test_large_symmetric_products_equal_the_plain_ones(count):
    tangent, j = tangent_and_jacobian(stack(5, 300, 3).double(), count)
    close(tangent.kernel(), j @ j.T)


def test_float32_is_close_to_float64():
    network, inputs = stack(5, 300, 3), torch.randn(150, 5)
    single = linearise(network, inputs, lambda outputs: outputs.log_softmax(1)[:, 0]).kernel()
    j = jacobian(network.double(), inputs.double(), lambda outputs: outputs.log_softmax(1)[:, 0])
    torch.testing.assert_close(single.double(), j @ j.T, rtol=1e-4, atol=1e-3)


def test_a_learner_with_no_rows_contributes_nothing(network):
    empty = linearise(network, torch.zeros(0, 5, dtype=torch.float64), lambda outputs: outputs.sum(1))
    assert empty.kernel().shape == (0, 0)
    close(empty.weight_change(empty.values), torch.zeros_like(flat_weights(network)))


def test_linearising_changes_neither_the_inputs_nor_the_network(network):
    inputs, weights = torch.randn(4, 5, dtype=torch.float64), flat_weights(network)
    copy = inputs.clone()
    with torch.no_grad():
        linearise(network, inputs, lambda outputs: outputs[:, 0]).kernel()
    assert torch.equal(inputs, copy) and torch.equal(flat_weights(network), weights)
    assert all(weight.grad is None for weight in network.parameters())


def test_flat_weights_can_be_moved_and_set(network):
    start = flat_weights(network)
    change = torch.randn_like(start)
    move_weights(network, change)
    close(flat_weights(network), start + change)
    set_weights(network, start)
    assert torch.equal(flat_weights(network), start)
