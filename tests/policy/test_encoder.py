import numpy as np
import pytest
import torch
from gymnasium import spaces

from rllib_ntk import InputError
from rllib_ntk.policy.encoder import Encoder
from rllib_ntk.spaces.observations import ObservationLayout
from tests.tiny_envs import SQUARE


def encoder_for(space, rbf=None):
    return Encoder(ObservationLayout.from_space(space), rbf, torch.float64)


def test_continuous_features_come_first_and_then_a_code_per_category():
    encoder = encoder_for(spaces.Tuple([spaces.Discrete(3, start=-1), SQUARE, spaces.Discrete(2)]))
    assert encoder(torch.tensor([[-1, 0.5, 0.25, 1]])).tolist() == [[0.5, 0.25, 1, 0, 0, 0, 1]]


def test_radial_basis_functions_sit_on_a_grid_over_the_space():
    centres = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
    expected = np.exp(-0.5 * ((centres - [0.5, -1]) ** 2).sum(1))
    np.testing.assert_allclose(encoder_for(SQUARE, rbf=3)(torch.tensor([[0.5, -1]]))[0], expected)


def test_folding_new_statistics_leaves_the_first_layers_output_alone():
    torch.manual_seed(0)
    encoder = encoder_for(spaces.Tuple([spaces.Discrete(2), SQUARE]))
    layer, flat = torch.nn.Linear(4, 5).double(), torch.tensor([[0, 0.3, -0.2], [1, -1, 0.9]])
    before = layer(encoder(flat))
    for mean, scale in torch.tensor([[[500, 0.1], [30, 0.01]], [[-2, 0], [1, 4]]], dtype=torch.float64):
        encoder.rescale(mean, scale, [(layer.weight, layer.bias)])
        torch.testing.assert_close(encoder(flat)[:, :2], (flat[:, 1:] - mean) / scale)
        torch.testing.assert_close(layer(encoder(flat)), before)


@pytest.mark.parametrize(
    ("space", "rbf", "message"),
    [
        (spaces.Box(0, np.inf, (2,)), 5, r"obs\[0\] is unbounded"),
        (spaces.Discrete(3), 5, "no continuous feature"),
        (spaces.Box(0, 1, (10,)), 21, "21 along each of 10 features"),
        (spaces.Discrete(10**7), None, "discrete observations"),
    ],
)
def test_inputs_that_cannot_be_built_are_refused(space, rbf, message):
    with pytest.raises(InputError, match=message):
        encoder_for(space, rbf)
