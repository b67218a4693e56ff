"""Budgets: estimate each cost, move its multiplier, and weigh the signals' advantages into one."""

from typing import Any

import numpy as np

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.core.multipliers import Controller, ascent, scheduled
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.learning.batch import Batch

MEMORY = 0.9  # of the running deviations, per update
STANDARD_ERRORS_INSIDE = 3.0
JUDGING_SHARE = 0.5  # of the training's episodes
JUDGING_RANGE = (100, 20_000)


def episodes_to_judge(settings: Settings, episodes: int) -> int:
    """How many fresh episodes a run that has come this far can afford for its verdict."""
    return settings.judge_episodes or int(np.clip(JUDGING_SHARE * episodes, *JUDGING_RANGE))


class Lagrangian:
    """A = A_reward − Σ λ_i · sign_i · A_i, with λ ≥ 0 in reward per unit of cost.

    The default controller works without units: its error is the violation over the cost's own scale, and
    its multiplier weighs advantages that are each divided by a slowly running deviation.
    """

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.settings, self.limits, count = settings, problem.limits, len(problem.limits)
        self.signs = np.array([limit.sign for limit in self.limits], float)
        self.bounds = np.array([limit.limit for limit in self.limits], float)
        initial = settings.dual.initial
        if isinstance(initial, list) and len(initial) != count:
            raise InputError(
                f"algorithm.dual.initial: {len(initial)} numbers for {count} budgets. Give one, or one each."
            )
        self.multipliers = np.zeros(count) + initial
        self.controller = Controller(np.zeros(count), np.zeros(count))
        self.costs = np.zeros(count)  # the latest estimate
        self.cost_variance = np.zeros(count)  # from episode to episode
        self.advantage_variance = np.zeros(1 + count)
        self.updates = self.env_steps = self.episodes = 0
        self.length = 0.0  # of an episode, lately

    def observe(self, batch: Batch) -> None:
        """One dual step, on the costs of the policy that sampled `batch`."""
        self.env_steps += len(batch)
        self.episodes += len(batch.episodes)
        if not self.limits:
            return
        self._estimate(batch)
        dual = self.settings.dual
        if dual.method == "pid" and self.env_steps <= dual.patience and _is_lost(batch):
            return
        step = scheduled(dual.step, dual.schedule, dual.half_life, self.updates)
        self.updates += 1
        if dual.method == "ascent":
            self.multipliers = ascent(self.multipliers, self.signs * (self.costs - self.bounds), step)
        elif dual.method == "pid":
            self.controller = self.controller.moved(self._errors(), step)

    @property
    def exceeded(self) -> bool:
        """Whether a budget is over its limit, or of late over the limit that `pid` aims at, a little inside it.

        The guard holds the rules meanwhile, and teaching them would fight the budget.
        """
        return bool((self.controller.recent > 0).any() or (self.signs * (self.costs - self.bounds) > 0).any())

    def _estimate(self, batch: Batch) -> None:
        if batch.episodes:
            costs = np.array([episode.costs for episode in batch.episodes])
            centre = costs.mean(0) if len(costs) > 1 else self.costs
            self.cost_variance = _running(self.cost_variance, ((costs - centre) ** 2).mean(0))
            self.costs = costs.mean(0)
            self.length = float(
                _running(np.array(self.length), np.mean([each.length for each in batch.episodes]))
            )
            return
        # No episode ended, so extend the batch's cost per step over the length that episodes are known to reach.
        so_far = np.mean([episode.costs for episode in batch.unfinished], axis=0)
        length = max(self.env_steps / (self.episodes + len(batch.unfinished)), batch.clock.max() + 1)
        rate = batch.signals[:, 1:].mean(0)
        for i, limit in enumerate(self.limits):
            steps = length if limit.gamma == 1 else (1 - limit.gamma**length) / (1 - limit.gamma)
            self.costs[i] = so_far[i] if limit.once else rate[i] * (1 if limit.over == "mean" else steps)

    def _errors(self) -> np.ndarray:
        """The violation of a limit drawn a little inside, far enough for fresh episodes to show it met."""
        size, deviation = np.abs(self.bounds), np.sqrt(self.cost_variance)
        judged = episodes_to_judge(self.settings, self.episodes)
        inside = np.minimum(STANDARD_ERRORS_INSIDE * deviation / np.sqrt(judged), size / 2)
        violation = self.signs * (self.costs - self.bounds) + inside
        scale = np.where(
            (size > 0) & (deviation > 0), np.minimum(size, deviation), np.maximum(size, deviation)
        )
        return np.divide(violation, scale, out=np.sign(violation), where=scale > 0)

    def combine(self, advantages: np.ndarray) -> np.ndarray:
        """[n, 1 + budgets] to [n], in running deviations of the reward's advantage."""
        self.advantage_variance = _running(self.advantage_variance, advantages.var(0))
        deviation = np.sqrt(np.where(self.advantage_variance > 0, self.advantage_variance, 1))
        if self.settings.dual.method == "pid":
            self.multipliers = (
                self.controller.multipliers(self.settings.dual.proportional) * deviation[0] / deviation[1:]
            )
        return advantages @ np.append(1, -self.signs * self.multipliers) / deviation[0]

    def state(self) -> dict[str, Any]:
        names = (
            "multipliers",
            "costs",
            "cost_variance",
            "advantage_variance",
            "updates",
            "env_steps",
            "episodes",
            "length",
        )
        return {name: np.array(getattr(self, name)) for name in names} | {
            "controller": np.array(self.controller)
        }

    def load_state(self, state: dict[str, Any]) -> None:
        fixed = self.multipliers
        vars(self).update({name: np.array(value)[()] for name, value in state.items()})
        self.controller = Controller(*np.array(state["controller"]))
        if self.settings.dual.method == "fixed":  # a hyperparameter, which a tuner may have changed
            self.multipliers = fixed


def _is_lost(batch: Batch) -> bool:
    """Every step costs the same, and most episodes run out of time.

    Only the budgets have anything to say then, and the policy would learn to stand still before it found the goal.
    """
    rewards = batch.signals[:, 0]
    return rewards.min() == rewards.max() < 0 and 2 * batch.terminated.sum() <= len(batch.episodes)


def _running(old: np.ndarray, new: Any) -> np.ndarray:
    return np.where(old > 0, MEMORY * old + (1 - MEMORY) * new, new)
