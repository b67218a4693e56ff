"""At the end of a run, teach the rules on many more states than training visited.

During training the guard covers what the network gets wrong, so only visited states are worth an update's
time. The saved network may have to do without the guard, on states that it has not seen.
"""

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.gradient import Gradient, Loss
from rllib_ntk.core.projection import project
from rllib_ntk.core.rows import log_odds
from rllib_ntk.learning.lessons import lessons, neighbours
from rllib_ntk.learning.optimiser import Optimiser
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

    def minibatch(draws: np.random.Generator, count: int) -> tuple[Loss, Tensor]:
        """A minibatch's loss, and its inputs."""
        rows = draws.integers(len(states), size=count)
        others = tensor(draws.integers(len(anchors), size=count))
        some = points[tensor(draws.permutation(len(points))[:count])]

        def loss(outputs: Tensor, _: slice) -> Tensor:
            taught, anchored, at_points = outputs.split([count, count, len(some)])
            shortfall = (teacher.misses(taught).relu() * tensor(kept[rows])).sum() / count
            if len(some):
                odds = log_odds(policy.head.cell_logits(at_points), some.cells)
                shortfall = shortfall + some.miss(odds).relu().mean()
            return WEIGHT * shortfall + policy.head.divergence(wanted[others], anchored).mean()

        return loss, torch.cat([policy.network.encoder(tensor(states[rows])), anchors[others], some.inputs])

    def standing() -> float:
        loss, inputs = minibatch(np.random.default_rng(0), 8 * MINIBATCH)
        return loss(network(inputs), slice(None)).item()

    steps, at_first = min(MAX_STEPS, env_steps // ENV_STEPS_PER_STEP), standing()
    peak = LR * steps / MAX_STEPS  # few large steps would leave noise that there is no time to undo
    gradient = Gradient(network)
    optimiser = Optimiser(gradient.weights, "adam", peak, clips=False)
    for step in range(steps):
        descent = gradient.of(*minibatch(rng, MINIBATCH), whole=True)
        optimiser.step(descent, min(1 - step / steps, (step + 1) / 50))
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
