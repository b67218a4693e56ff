"""Advantages from the critics, and the critics' own training."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.team import Team
from rllib_ntk.core.weights import flat_zeros, trainable
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.learning.batch import Batch
from rllib_ntk.learning.critics import Critics
from rllib_ntk.learning.experience import advantages_and_targets
from rllib_ntk.learning.optimiser import Optimiser
from rllib_ntk.learning.schedule import minibatch_size
from rllib_ntk.policy.policy import Policy

REPLAY_STEPS = 4096
REPLAY_NUMBERS = 2_000_000  # so that images are not replayed at a hundred times the cost


class Valuation:
    """The critics learn from the last few batches, with targets that are worked out afresh.

    One small batch holds few episode ends, and a critic fitted to it alone forgets what the others taught it.
    """

    def __init__(self, policy: Policy, settings: Settings, seed: int, team: Team) -> None:
        self.policy, self.settings, self.team = policy, settings, team
        encoder, budgets = policy.network.encoder, len(policy.problem.limits)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.critics = Critics(encoder.size + bool(budgets), settings.critic_hidden, 1 + budgets)
        weights = trainable(self.critics.to(encoder.mean.device))
        self.optimiser = Optimiser(weights, "adam", settings.critic_lr)
        self._gradient, self._parts = flat_zeros(weights)
        self.recent: list[Batch] = []
        self.longest_episode = 1

    def learn(self, batch: Batch, length: float, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """The batch's advantages [n, signals] under the critics as they were, and their loss after learning."""
        room = min(REPLAY_STEPS, REPLAY_NUMBERS // self.policy.network.encoder.size)
        self.recent.append(batch)
        while len(self.recent) > 1 and sum(map(len, self.recent)) > room:
            del self.recent[0]
        steps = Batch.join(self.recent)
        inputs = self._inputs(steps)
        advantages, returns = self._assess(steps, inputs, length)
        targets = self.critics.standardise(self.policy.tensor(returns)).float()
        at_stake = self.policy.tensor(np.column_stack([np.ones(len(steps), bool), ~steps.settled])).float()
        size = min(minibatch_size(self.settings, len(batch)), len(batch))
        draws = rng.integers(len(steps), size=((self.settings.epochs or 1) * -(-len(batch) // size), size))
        lessons = torch.stack([targets.T, at_stake.T])[..., None]
        for rows in self.policy.tensor(draws[:, self.team.share(size)]):
            wanted, counted = lessons.index_select(2, rows)
            errors = self.critics.differentiate(inputs.index_select(0, rows), wanted, counted, self._parts)
            self.optimiser.step(self.team.sum(self._gradient).mul_(2 / size))
        if len(batch) > room / 2:
            self.recent.clear()  # the next batch would push it out, so it need not be checkpointed
        return advantages[-len(batch) :], self.team.sum(errors.square().sum()).item() / size

    def _inputs(self, steps: Batch) -> Tensor:
        """For the steps, then the ends of their stretches. A cost's sum ends at the time limit, so time counts."""
        inputs = self.policy.network.encoder(
            self.policy.tensor(np.concatenate([steps.observations, steps.reached]))
        ).float()
        if not self.policy.problem.limits:
            return inputs
        clock = np.append(steps.clock, steps.clock[steps.last] + 1)
        self.longest_episode = max(self.longest_episode, int(clock.max()))
        return torch.column_stack([inputs, self.policy.tensor(2 * clock / self.longest_episode - 1).float()])

    def _assess(self, steps: Batch, inputs: Tensor, length: float) -> tuple[np.ndarray, np.ndarray]:
        mine = self.critics.values(inputs[self.team.share(len(inputs))])
        values, reached = np.split(self.team.gather(mine, len(inputs)).cpu().numpy(), [len(steps)])
        return advantages_and_targets(steps, values, reached, self.policy.problem, self.settings, length)

    def state(self) -> dict[str, Any]:
        return {
            "critics": {
                name: value.cpu().numpy().copy() for name, value in self.critics.state_dict().items()
            },
            "replay": [batch.arrays() for batch in self.recent],
            "longest_episode": self.longest_episode,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.critics.load_state_dict({name: torch.tensor(value) for name, value in state["critics"].items()})
        self.recent = [Batch(**arrays) for arrays in state["replay"]]
        self.longest_episode = state["longest_episode"]
