"""At the end of a run, teach the rules on many more states than training visited.

During training the guard covers what the network gets wrong, so only visited states are worth an update's
time. The saved network may have to do without the guard, on states that it has not seen.
"""

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.projection import project
from rllib_ntk.learning.lessons import lessons, neighbours
from rllib_ntk.learning.teacher import Memory, Teacher, point_rows
from rllib_ntk.policy.distributions import Gaussian
from rllib_ntk.policy.policy import Policy

MAX_STEPS, MINIBATCH, LR = 2000, 256, 1e-2
ENV_STEPS_PER_STEP = 16  # so that a short run has a short ending
POOL = 16  # perturbed copies of each recent state
WEIGHT = 8.0  # of a shortfall in log-odds, against the KL divergence
MEAN_DRAWS = 16
EXTRA_MARGIN = 2.0  # in log-odds. It costs no exploration now.


def consolidate(
    policy: Policy, memory: Memory, margin: float, env_steps: int, rng: np.random.Generator
) -> None:
    """Minimise the shortfalls near visited states plus the KL divergence from the trained policy.

    The points are then restored. If they cannot be, or nothing was gained, the policy stays as it was.
    """
    if not (len(memory) and len(memory.recent)):
        return
    teacher, network = Teacher(policy, margin + EXTRA_MARGIN), policy.network.mlp
    trained, points, tensor = policy.weights(), point_rows(policy), policy.tensor
    states, kept = lessons(
        teacher, neighbours(policy, np.repeat(memory.recent, POOL, axis=0), rng), memory, rng
    )

    anchors, wanted = _behaviour(policy, memory.recent, points.inputs)

    def loss(draws: np.random.Generator, count: int) -> Tensor:
        rows, others = (
            draws.integers(len(states), size=count),
            tensor(draws.integers(len(anchors), size=count)),
        )
        outputs = network(torch.cat([policy.network.encoder(tensor(states[rows])), anchors[others]]))
        shortfall = teacher.misses(outputs[:count]).relu() * tensor(kept[rows])
        return (
            WEIGHT * shortfall.sum() + policy.head.divergence(wanted[others], outputs[count:]).sum()
        ) / count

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
        policy.load_weights(trained)


@torch.no_grad()
def _behaviour(policy: Policy, visited: np.ndarray, points: Tensor) -> tuple[Tensor, Tensor]:
    """Inputs at the visited states and the points, and outputs that act there as the policy does, guard included."""
    inputs = torch.cat([policy.network.encoder(policy.tensor(visited)), points[: len(visited)]])
    outputs, rng = policy.network.mlp(inputs), np.random.default_rng(0)
    if isinstance(policy.head, Gaussian):
        acted = np.flatnonzero(policy.decide(visited, rng).acted)
        if len(acted):
            mean = np.mean(
                [policy.decide(visited[acted], rng).draw.actions for _ in range(MEAN_DRAWS)], axis=0
            )
            outputs[acted] = policy.tensor((mean - policy.head.centre) / policy.head.half_width).to(
                outputs.dtype
            )
    else:
        outputs[: len(visited)] = policy.tensor(np.log(policy.cell_probabilities(visited) + 1e-12))
    return inputs, outputs
