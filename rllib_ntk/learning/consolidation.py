"""At the end of a run, teach the rules on many more states than training visited.

During training the guard covers what the network gets wrong, so only visited states are worth an update's
time. The saved network may have to do without the guard, on states that it has not seen.
"""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.projection import project
from rllib_ntk.learning.lessons import lessons, neighbours
from rllib_ntk.learning.teacher import Memory, Teacher, point_rows
from rllib_ntk.policy.policy import Policy

MAX_STEPS, MINIBATCH, LR = 2000, 256, 1e-2
ENV_STEPS_PER_STEP = 16  # so that a short run has a short ending
POOL = 16  # perturbed copies of each recent state
EXTRA_MARGIN = 1.0  # in log-odds. It costs no exploration now.


def consolidate(
    policy: Policy, memory: Memory, margin: float, env_steps: int, rng: np.random.Generator
) -> None:
    """Minimise the shortfalls near visited states plus the KL divergence from the trained policy.

    The points are then restored. If they cannot be, or nothing was gained, the policy stays as it was.
    """
    if not len(memory):
        return
    teacher, network = Teacher(policy, margin + EXTRA_MARGIN), policy.network.mlp
    trained, points, tensor = deepcopy(network), point_rows(policy), policy.tensor
    states, kept = lessons(
        teacher, neighbours(policy, np.repeat(memory.recent, POOL, axis=0), rng), memory, rng
    )

    def loss(draws: np.random.Generator, count: int) -> Tensor:
        rows = draws.integers(len(states), size=count)
        anchors = memory.recent[draws.integers(len(memory.recent), size=count)]
        inputs = torch.cat(
            [policy.network.encoder(tensor(np.concatenate([states[rows], anchors]))), points.inputs[:count]]
        )
        outputs = network(inputs)
        with torch.no_grad():
            before = trained(inputs[count:])
        shortfall = teacher.misses(outputs[:count]).relu() * tensor(kept[rows])
        return (shortfall.sum() + policy.head.divergence(before, outputs[count:]).sum()) / count

    def standing() -> float:
        return loss(np.random.default_rng(0), 8 * MINIBATCH).item()

    steps, at_first = min(MAX_STEPS, env_steps // ENV_STEPS_PER_STEP), standing()
    optimiser = torch.optim.Adam(network.parameters(), LR, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = LR * min(1 - step / steps, (step + 1) / 50)
        optimiser.zero_grad()
        loss(rng, MINIBATCH).backward()
        optimiser.step()
    if not (project(network, policy.head.cell_logits, points).converged and standing() < at_first):
        network.load_state_dict(trained.state_dict())
