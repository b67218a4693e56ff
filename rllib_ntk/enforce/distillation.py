"""At the end of a run, distil the guarded policy into the network, on many more states than training visited.

During training the guard covers what the network gets wrong. The saved network may have to do without it.
"""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.constraints.sampling import states_in
from rllib_ntk.core.optimiser import Optimiser
from rllib_ntk.core.projection import project
from rllib_ntk.core.weights import trainable
from rllib_ntk.enforce.samples import around
from rllib_ntk.enforce.teaching import Memory, Teacher, point_rows
from rllib_ntk.policy.policy import Policy

ROUNDS, MAX_STEPS, MINIBATCH = 4, 4000, 256
LR = 0.07  # for one hidden layer. A sharp switch takes large weights.
ENV_STEPS_PER_STEP = 12  # so that a short run has a short ending
COPIES, MAX_NUMBERS = 8, 30_000_000  # perturbed copies of each visited state, and of all their features
REGION_STATES = 1024
WEIGHT = 2.0  # of a shortfall in log-odds, against the KL divergence
EXTRA_MARGIN = 2.0  # in log-odds. It costs no exploration now.


def distil(
    policy: Policy,
    memory: Memory,
    margin: float,
    env_steps: int,
    explore: Callable[[int], np.ndarray],
    rng: np.random.Generator,
) -> bool:
    """Minimise the shortfalls where a condition fires, plus the KL divergence from the trained policy with its guard.

    As in DAgger (Ross et al., 2011), each round adds the states that `explore(round)` visits with the policy as it
    then is. The points are restored last. If that fails, or nothing was gained, the policy stays as it was, and this
    returns False.
    """
    for region in filter(lambda condition: condition.box, policy.problem.conditions):
        drawn = states_in(policy.problem, region, min(REGION_STATES, memory.capacity // 8 + 1), rng)
        memory.add(drawn, policy.guard.kept(policy.problem.fired(drawn)))
    steps = min(MAX_STEPS, env_steps // ENV_STEPS_PER_STEP) // ROUNDS
    if not (len(memory) and len(memory.recent) and steps):
        return False
    trained, network, visited = deepcopy(policy), policy.network.mlp, memory.recent
    depth = max(1, sum(weight.ndim > 1 for weight in trainable(network)) - 1)
    # Few large steps would leave noise that there is no time to undo.
    optimiser = Optimiser(trainable(network), "adam", LR * ROUNDS * steps / MAX_STEPS / depth**3, clips=False)
    for number in range(ROUNDS):
        visited = np.concatenate([visited, explore(number)]) if number else visited
        loss = _Loss(Teacher(policy, margin, extra=EXTRA_MARGIN), trained, visited, memory, rng)
        for step in range(number * steps, (number + 1) * steps):
            share = min(1 - step / (ROUNDS * steps), (step + 1) / 50)
            optimiser.step(optimiser.gradient(loss(rng, MINIBATCH)), share)
        if not optimiser.flat.isfinite().all():
            break
    else:
        restored = project(network, policy.head.cell_logits, point_rows(policy)).converged
        taught, after = policy.weights(), loss(np.random.default_rng(0), 8 * MINIBATCH).item()
        policy.load_weights(trained.weights())
        if restored and after < loss(np.random.default_rng(0), 8 * MINIBATCH).item():
            policy.load_weights(taught)
            return True
    policy.load_weights(trained.weights())
    return False


class _Loss:
    """On the `visited` states and their neighbours."""

    def __init__(
        self, teacher: Teacher, trained: Policy, visited: np.ndarray, memory: Memory, rng: np.random.Generator
    ) -> None:
        self.teacher, self.policy = teacher, teacher.policy
        visited = rng.permutation(visited)[
            : max(1, MAX_NUMBERS // (COPIES + 2) // trained.network.encoder.size)
        ]
        states = around(trained, visited, COPIES, memory, rng)
        kept = teacher.kept(states)
        flagged, free = np.flatnonzero(kept.any(1)), states
        with torch.no_grad():
            encode, tensor = trained.network.encoder, trained.tensor
            self.flagged, self.kept, self.free = (
                encode(tensor(states[flagged])),
                tensor(kept[flagged]),
                encode(tensor(free)),
            )
            self.wanted = trained.head.imitation(
                trained.network.mlp(self.free), trained.cell_probabilities(free)
            )

    def __call__(self, rng: np.random.Generator, count: int) -> Tensor:
        rows, others = (
            self.policy.tensor(rng.integers(len(pool), size=count)) for pool in (self.flagged, self.free)
        )
        taught, imitating = self.policy.network.mlp(torch.cat([self.flagged[rows], self.free[others]])).chunk(
            2
        )
        shortfall = (
            self.teacher.shortfall(taught, self.kept[rows]) / count + self.teacher.shortfall_at_points()
        )
        return WEIGHT * shortfall + self.policy.head.divergence(self.wanted[others], imitating).mean()
