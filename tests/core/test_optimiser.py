from copy import deepcopy

import numpy as np
import pytest
import torch

from rllib_ntk.core.optimiser import EPSILON, MAX_GRADIENT_NORM, Optimiser
from rllib_ntk.core.weights import flat_weights, trainable
from tests.networks import stack

TORCHS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "rmsprop": torch.optim.RMSprop}


@pytest.mark.parametrize("kind", [*TORCHS, "sgd"])
def test_it_steps_as_torchs_class_does_and_keeps_the_same_state(kind):
    torch.manual_seed(0)
    network = stack(3, 5, 2).double()
    flat = torch.nn.Parameter(flat_weights(network))
    ours = Optimiser(trainable(network), kind, 0.2)
    theirs = TORCHS[kind]([flat], 0.1, eps=EPSILON) if kind in TORCHS else torch.optim.SGD([flat], 0.1)

    for size in 1, 1e-3, 0, 10:
        flat.grad = size * torch.randn_like(flat)
        ours.step(flat.grad.clone(), share=0.5)
        if kind != "sgd":
            torch.nn.utils.clip_grad_norm_([flat], MAX_GRADIENT_NORM)
        theirs.step()

    torch.testing.assert_close(flat_weights(network), flat.detach(), rtol=0, atol=1e-6)
    torch.testing.assert_close(
        {name: torch.tensor(value) for name, value in ours.state().items()},
        dict(theirs.state[flat]),
        rtol=1e-5,
        atol=1e-7,
    )


def test_an_empty_state_is_that_before_the_first_step():
    optimiser = Optimiser(trainable(stack(3, 2)), "adam", 0.1)
    fresh = deepcopy(optimiser.state())
    optimiser.step(torch.ones(8))

    optimiser.load_state({})

    np.testing.assert_equal(optimiser.state(), fresh)
