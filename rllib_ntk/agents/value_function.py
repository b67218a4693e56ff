"""Advantages from the critics, and the critics' own training."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from rllib_ntk.agents.advantages import advantages_and_targets
from rllib_ntk.agents.centring import Centring
from rllib_ntk.agents.critics import Critics
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.core.optimiser import Optimiser, piece_rows
from rllib_ntk.core.process_group import ProcessGroup
from rllib_ntk.core.returns import explained_variance
from rllib_ntk.core.weights import arrays_of, load_arrays, trainable
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.policy.policy import Policy

REPLAY_STEPS = 4096
REPLAY_NUMBERS = 2_000_000  # so that images are not replayed at a hundred times the cost


class ValueFunction:
    """The critics learn from the last few rollouts, with targets that are worked out afresh.

    One small rollout holds few episode ends, and a critic fitted to it alone forgets what the others taught it.
    """

    def __init__(self, policy: Policy, settings: Settings, bootstraps: bool, group: ProcessGroup) -> None:
        self.policy, self.settings, self.bootstraps, self.group = policy, settings, bootstraps, group
        encoder, budgets = policy.network.encoder, len(policy.problem.limits)
        self.critics = Critics(
            encoder.size + bool(budgets), settings.critic_hidden or [], 1 + budgets, encoder.images
        )
        self.optimiser = Optimiser(
            trainable(self.critics.to(self.policy.device)), "adam", settings.critic_lr or 0
        )
        self.recent: list[Rollout] = []
        self.longest_episode = 1
        self.centring = Centring(policy.problem)

    def learn(
        self, rollout: Rollout, length: float, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, float]]:
        """The rollout's advantages [n, 1 + budgets] under the critics as they were, and metrics.

        `length` is an episode's usual one, and `size` that of a minibatch.
        """
        room = min(REPLAY_STEPS, REPLAY_NUMBERS // self.policy.network.encoder.size)
        self.recent.append(rollout)
        while len(self.recent) > 1 and sum(map(len, self.recent)) > room:
            del self.recent[0]
        steps, count, size = Rollout.join(self.recent), len(rollout), min(size, len(rollout))
        inputs, total = self._inputs(steps), len(steps) + len(steps.reached)
        own = torch.arange(total, device=self.policy.device)[self.group.shard(total)]
        piece = piece_rows([self.policy.network.encoder.size], self.policy.device)
        mine = torch.cat(
            [self.critics.values(inputs(rows)) for rows in own.split(min(piece, max(size, room)))]
        )
        values, reached = np.split(self.group.gather(mine, total).cpu().numpy(), [len(steps)])
        after, trace = (reached, self.settings.gae_lambda) if self.bootstraps else (0.0, 1.0)
        advantages, returns = advantages_and_targets(
            steps,
            self.policy.problem,
            self.settings.gamma,
            length,
            values,
            after,
            trace,
            self.centring.after(rollout),
        )
        targets = self.critics.standardise(self.policy.tensor(returns)).float()
        at_stake = self.policy.tensor(np.column_stack([np.ones(len(steps), bool), ~steps.settled])).float()
        draws = rng.integers(len(steps), size=((self.settings.epochs or 1) * -(-count // size), size))
        rows = self.policy.tensor(draws[:, self.group.shard(size)])
        for chosen, wanted, counted in zip(rows, targets[rows].mT, at_stake[rows].mT / size, strict=True):
            gradient: Any = 0
            loss = wanted.new_zeros(())
            for some in (slice(at, at + piece) for at in range(0, len(chosen) or 1, piece)):
                errors = mse_loss(
                    self.critics.forward(inputs(chosen[some])), wanted[:, some], reduction="none"
                )
                part = (counted[:, some] * errors).sum()
                gradient, loss = self.optimiser.gradient(part).add_(gradient), loss + part.detach()
            self.optimiser.step(self.group.sum(gradient))
        if count > room / 2:
            self.recent.clear()  # the next rollout would push it out, so it need not be checkpointed
        return advantages[-count:], {
            "critic_loss": self.group.sum(loss).item(),
            "explained_variance": explained_variance(values[-count:, 0], returns[-count:, 0]),
        }

    def _inputs(self, steps: Rollout) -> Callable[[Tensor], Tensor]:
        """By row: the steps, then the ends of their segments. A cost's sum ends at the time limit, so time counts."""
        states, encode = self.policy.network.encoder.when_needed(
            self.policy.tensor(np.concatenate([steps.observations, steps.reached]))
        )
        if not self.policy.problem.limits:
            return lambda rows: encode(states.index_select(0, rows)).float()
        times = np.append(steps.timesteps, steps.timesteps[steps.last] + 1)
        self.longest_episode = max(self.longest_episode, int(times.max()))
        clock = self.policy.tensor(2 * times[:, None] / self.longest_episode - 1).float()
        return lambda rows: torch.cat(
            [encode(states.index_select(0, rows)).float(), clock.index_select(0, rows)], 1
        )

    def state(self) -> dict[str, Any]:
        return self.centring.state() | {
            "critics": arrays_of(self.critics),
            "optimiser": self.optimiser.state(),
            "replay": [rollout.arrays() for rollout in self.recent],
            "longest_episode": self.longest_episode,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        load_arrays(self.critics, state["critics"])
        self.optimiser.load_state(state["optimiser"])
        self.centring.load_state(state)
        self.recent = [Rollout(**arrays) for arrays in state["replay"]]
        self.longest_episode = state["longest_episode"]
