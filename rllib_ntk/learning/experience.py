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


def learning_signals(batch: Batch, problem: Problem, length: float) -> np.ndarray:
    """[n, signals], such that each budget's signal sums over an episode to a rising function of its cost.

    For a mean m over T steps with limit d, each step is charged c − d, which sums to T (m − d). That would weigh
    long episodes more than the verdict does, so the last step adds (`length` − T) (m − d), for any fixed `length`.
    """
    signals, ends = batch.signals.copy(), np.flatnonzero(batch.last)
    over = (batch.terminated | batch.truncated)[ends]
    for column, limit in enumerate(problem.limits, 1):
        if limit.over == "mean":
            signals[:, column] -= limit.limit
            excess = batch.measured[:, column - 1] - limit.limit
            signals[ends, column] += over * (length - batch.clock[ends] - 1) * excess
    return signals


def advantages_and_targets(
    batch: Batch,
    values: np.ndarray,
    reached_values: np.ndarray,
    problem: Problem,
    settings: Settings,
    length: float,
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
    signals = learning_signals(batch, problem, length)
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
