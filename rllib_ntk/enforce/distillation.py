"""At the end of a run, distil the guarded policy into the network, on many more states than training visited.

During training the guard covers what the network gets wrong. The saved network may have to do without it.
"""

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
LARGE, MET, HASTE = 50_000, 0.05, 6  # weights; a mean shortfall in log-odds; how much shorter a round then is
COPIES, MAX_NUMBERS = 8, 30_000_000  # perturbed copies of each visited state, and of all their features
REGION_STATES = 1024
STATES_PER_POINT = 4  # in a minibatch. Of more points than that it takes a sample.
WEIGHT = 2.0  # of a shortfall in log-odds, against the KL divergence
EXTRA_MARGIN = 2.0  # in log-odds. It costs no exploration now.


class Distillation:
    """Minimises the shortfalls where a condition fires, plus the KL divergence from the trained policy with its guard.

    Call `round` ROUNDS times, unless `steps` is 0. As in DAgger (Ross et al., 2011), each round after the first adds
    states that the policy visits as it then is. A round that finds a large network obeying is short.
    """

    def __init__(
        self, policy: Policy, memory: Memory, margin: float, env_steps: int, rng: np.random.Generator
    ) -> None:
        for region in filter(lambda condition: condition.box, policy.problem.conditions):
            drawn = states_in(policy.problem, region, min(REGION_STATES, memory.capacity // 8 + 1), rng)
            memory.add(drawn, policy.guard.kept(policy.problem.fired(drawn)))
        self.policy, self.memory, self.rng, self.visited, self.done = policy, memory, rng, memory.recent, 0
        self.steps = min(MAX_STEPS, env_steps // ENV_STEPS_PER_STEP) // ROUNDS  # in each round
        self.steps *= bool(len(memory) and len(memory.recent))
        self.trained, self.teacher = deepcopy(policy), Teacher(policy, margin, extra=EXTRA_MARGIN)
        weights = trainable(policy.network.mlp)
        depth = max(1, sum(weight.ndim > 1 for weight in weights) - 1)
        # Few large steps would leave noise that there is no time to undo.
        self.optimiser = Optimiser(
            weights, "adam", LR * ROUNDS * self.steps / MAX_STEPS / depth**3, clips=False
        )

    def round(self, explored: np.ndarray | None = None) -> bool:
        """The last one restores the points. If that fails, or nothing was gained, all is undone and this is False."""
        if explored is not None:
            self.visited = np.concatenate([self.visited, explored])
        loss = _Loss(self.teacher, self.trained, self.visited, self.memory, self.rng)
        hurries = self.done and len(self.optimiser.flat) >= LARGE and loss.usual_shortfall() < MET
        total = ROUNDS * self.steps
        for step in range(self.done, self.done + self.steps, HASTE if hurries else 1):
            share = min(1 - step / total, (step + 1) / 50)
            self.optimiser.step(self.optimiser.gradient(loss(self.rng, MINIBATCH)), share)
        self.done += self.steps
        if self.optimiser.flat.isfinite().all() and (self.done < total or self._has_gained(loss)):
            return True
        self.policy.load_weights(self.trained.weights())
        return False

    def _has_gained(self, loss: _Loss) -> bool:
        policy, losses = self.policy, []
        if not project(policy.network.mlp, policy.head.cell_logits, point_rows(policy)).converged:
            return False
        for weights in self.trained.weights(), policy.weights():
            policy.load_weights(weights)
            losses.append(loss(np.random.default_rng(0), 8 * MINIBATCH).item())
        return losses[1] < losses[0]


class _Loss:
    """On the `visited` states and their neighbours."""

    def __init__(
        self, teacher: Teacher, trained: Policy, visited: np.ndarray, memory: Memory, rng: np.random.Generator
    ) -> None:
        self.teacher, self.policy, self.points = teacher, teacher.policy, point_rows(teacher.policy)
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

    @torch.no_grad()
    def usual_shortfall(self) -> float:
        """The mean, over some of the states where a condition fires."""
        some = slice(None, None, max(1, len(self.flagged) // (8 * MINIBATCH)))
        outputs = self.policy.network.mlp(self.flagged[some])
        return self.teacher.shortfall(outputs, self.kept[some]).item() / len(outputs)

    def __call__(self, rng: np.random.Generator, count: int) -> Tensor:
        rows, others = (
            self.policy.tensor(rng.integers(len(pool), size=count)) for pool in (self.flagged, self.free)
        )
        inputs = torch.cat([self.flagged[rows], self.free[others]])
        taught, imitating = self.policy.network.in_training(inputs).chunk(2)
        points, most = self.points, count // STATES_PER_POINT
        if len(points) > most:
            points = points[self.policy.tensor(rng.integers(len(points), size=most))]
        shortfall = self.teacher.shortfall(
            taught, self.kept[rows]
        ) / count + self.teacher.shortfall_at_points(points)
        return WEIGHT * shortfall + self.policy.head.divergence(self.wanted[others], imitating).mean()
