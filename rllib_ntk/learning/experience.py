"""A batch made ready for gradient steps, and the losses on it."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.core.advantages import discounted_sums, generalised_advantages
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.learning.batch import Batch


class Experience(NamedTuple):
    """Per step. Without a penalty loss the lessons have no columns."""

    inputs: Tensor
    actions: Tensor
    cells: Tensor
    logp: Tensor
    advantages: Tensor
    lesson_inputs: Tensor  # other states, for the penalty loss
    lesson_kept: Tensor  # [n, conditions]: which are taught there

    def rows(self, index: Tensor | slice) -> "Experience":
        return Experience(*(field[index] for field in self))


def advantages_and_targets(
    batch: Batch, values: np.ndarray, reached_values: np.ndarray, problem: Problem, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Both [n, signals], from the critics' values at the batch's states and at the ends of its stretches.

    The reward goes on past a time limit, so its critic is asked there. A budget's sum ends with the episode,
    however that ends. Where the batch cuts an episode every critic is asked. The Monte Carlo losses never ask.
    """
    gammas = np.array([settings.gamma, *(limit.gamma for limit in problem.limits)])
    exits = (batch.signals[:, 1:] != 0) & np.array([limit.once for limit in problem.limits], bool)
    ends = np.column_stack(
        [batch.terminated, (batch.terminated | batch.truncated)[:, None] | exits | batch.settled]
    )
    discounts = gammas * ~ends
    # A step helps a mean only if it costs less than the limit; otherwise ending early would always look cheap.
    signals = batch.signals - [0, *(limit.limit if limit.over == "mean" else 0 for limit in problem.limits)]
    if settings.loss == "ppo":
        next_values = np.roll(values, -1, axis=0)
        next_values[batch.last] = reached_values
        advantages = generalised_advantages(
            signals, values, next_values, discounts, batch.last, settings.gae_lambda
        )
    else:
        advantages = discounted_sums(signals, discounts * ~batch.last[:, None]) - values
    targets = advantages + values
    advantages[:, 1:] *= ~batch.settled
    # A budget that discounts faster than the reward cares that much less about late steps.
    advantages[:, 1:] *= (gammas[1:] / np.maximum(gammas[1:], gammas[0])) ** batch.clock[:, None]
    return advantages, targets


def loss_slopes(logp: Tensor, steps: Experience, settings: Settings, pace: float) -> Tensor:
    """The derivative of each step's loss in its log-probability. PPO's is 0 where the ratio is clipped."""
    if settings.loss != "ppo":
        return -steps.advantages
    ratio = (logp - steps.logp).clamp_(max=20).exp_()
    clipped = (ratio - 1).mul_(steps.advantages.sign()) > pace * settings.clip
    return ratio.mul_(steps.advantages).neg_().masked_fill_(clipped, 0)
