"""At the end of a run, teach the rules on many more states than training visited.

During training the guard covers what the network gets wrong, so only visited states are worth an update's
time. The saved network may have to do without the guard, on states that it has not seen.
"""

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.projection import project
from rllib_ntk.core.rows import log_odds
from rllib_ntk.learning.lessons import lessons, neighbours
from rllib_ntk.learning.teacher import Memory, Teacher, point_rows
from rllib_ntk.policy.distributions import Gaussian
from rllib_ntk.policy.policy import Policy

MAX_STEPS, MINIBATCH, LR = 2000, 256, 1e-2
ENV_STEPS_PER_STEP = 16  # so that a short run has a short ending
POOL = 16  # perturbed copies of each recent state
WEIGHT = 8.0  # of a shortfall in log-odds, against the KL divergence
MEAN_DRAWS = 16  # for the mean of a guarded Gaussian
EXTRA_MARGIN = 2.0  # in log-odds. It costs no exploration now.


def consolidate(
    policy: Policy, memory: Memory, margin: float, env_steps: int, rng: np.random.Generator
) -> bool:
    """Minimise the shortfalls near visited states plus the KL divergence from the trained policy.

    The points are then restored. If they cannot be, or nothing was gained, the policy stays as it was,
    and this returns False.
    """
    if not (len(memory) and len(memory.recent)):
        return False
    teacher, network = Teacher(policy, margin, extra=EXTRA_MARGIN), policy.network.mlp
    trained, points, tensor = policy.weights(), point_rows(policy), policy.tensor
    states, kept = lessons(
        teacher, neighbours(policy, np.repeat(memory.recent, POOL, axis=0), rng), memory, rng
    )
    anchors, wanted = _behaviour(policy, memory.recent)

    def loss(draws: np.random.Generator, count: int) -> Tensor:
        rows = draws.integers(len(states), size=count)
        others = tensor(draws.integers(len(anchors), size=count))
        some = points[tensor(draws.permutation(len(points))[:count])]
        inputs = [policy.network.encoder(tensor(states[rows])), anchors[others], some.inputs]
        taught, anchored, at_points = network(torch.cat(inputs)).split(list(map(len, inputs)))
        shortfall = (teacher.misses(taught).relu() * tensor(kept[rows])).sum() / count
        if len(some):
            shortfall = (
                shortfall + some.miss(log_odds(policy.head.cell_logits(at_points), some.cells)).relu().mean()
            )
        return WEIGHT * shortfall + policy.head.divergence(wanted[others], anchored).mean()

    def standing() -> float:
        return loss(np.random.default_rng(0), 8 * MINIBATCH).item()

    steps, at_first = min(MAX_STEPS, env_steps // ENV_STEPS_PER_STEP), standing()
    peak = LR * steps / MAX_STEPS  # few large steps would leave noise that there is no time to undo
    optimiser = torch.optim.Adam(network.parameters(), LR, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = peak * min(1 - step / steps, (step + 1) / 50)
        optimiser.zero_grad()
        loss(rng, MINIBATCH).backward()
        optimiser.step()
    changed = project(network, policy.head.cell_logits, points).converged and standing() < at_first
    if not changed:
        policy.load_weights(trained)
    return changed


@torch.no_grad()
def _behaviour(policy: Policy, visited: np.ndarray) -> tuple[Tensor, Tensor]:
    """Inputs at the visited states, and outputs that act there as the policy does, guard included."""
    inputs = policy.network.encoder(policy.tensor(visited))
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
        outputs[:] = policy.tensor(np.log(policy.cell_probabilities(visited) + 1e-12))
    return inputs, outputs
