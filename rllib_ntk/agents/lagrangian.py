"""Budgets: estimate each cost, move its multiplier, and say how to weigh the costs against the reward."""

from typing import Any

import numpy as np

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.core.dual import Controller, ascent, scheduled
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.settings import Settings

MEMORY = 0.98  # of the running deviations, per update
FEW, WINDOW = 5, 50  # of the latest episodes, which say how costs and returns vary
STANDARD_STEPS = 2048  # the rollout for which the controller's gains are stated
SMOOTHING = 10  # episodes, in the moving average of the error
STANDARD_ERRORS_INSIDE = 3.0
JUDGING_SHARE, JUDGING_RANGE = 2, (100, 20_000)  # of the training's episodes
AGREEING, LEAST_URGENCY = (
    -0.3,
    0.2,
)  # a correlation of return and cost, and the share of a violation that counts there
REWARDED = 0.25, 0.75  # the shares of episodes with some reward, between which violations begin to count
REPAID_IN = 20  # episodes
LONGEST_WAIT = 100_000  # steps, for that


def episodes_to_judge(settings: Settings, episodes: int) -> int:
    """How many fresh episodes a run that has come this far can count on for its verdict."""
    return settings.judge_episodes or int(np.clip(JUDGING_SHARE * episodes, *JUDGING_RANGE))


class Lagrangian:
    """The objective is reward − Σ λ_i · sign_i · cost_i, with λ ≥ 0 in reward per unit of cost.

    The default controller works without units: its error is the violation over the cost's own scale, and its
    multiplier weighs advantages that are each divided by a slowly running deviation.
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
        self.controller = Controller(*np.zeros((3, count)))
        self.costs = np.zeros(count)  # the latest estimate
        self.window = np.zeros((0, 2 + count))  # each episode's length, return and costs
        self.repays, self.overspent = settings.agent.replays, np.zeros(count)  # summed over all episodes
        self.advantage_variance, self.lowest_return = np.zeros(1 + count), np.inf
        self.updates = self.env_steps = self.episodes = 0

    @property
    def length(self) -> float:
        """That of an episode, lately."""
        return float(self.window[:, 0].mean()) if len(self.window) else 0.0

    def observe(self, rollout: Rollout) -> None:
        """One dual step, on the costs of the policy that sampled `rollout`."""
        self.env_steps += len(rollout)
        self.episodes += len(rollout.episodes)
        if not self.limits:
            return
        self._estimate(rollout)
        dual = self.settings.dual
        step = scheduled(dual.step, dual.schedule, dual.half_life, self.updates)
        self.updates += 1
        if dual.method == "ascent":
            self.multipliers = ascent(self.multipliers, self.signs * (self.costs - self.bounds), step)
        elif dual.method == "pid":
            size = len(rollout) / STANDARD_STEPS
            weight = min(1, max(size / 2, len(rollout.episodes) / (len(rollout.episodes) + SMOOTHING)))
            self.controller = self.controller.moved(
                self._errors(),
                self._urgency(rollout),
                step * size**0.5,
                weight,
                self.repays & self._fails_too_often(),
            )

    def weights(self, variances: np.ndarray) -> np.ndarray:
        """[1 + budgets]: those that sum the reward's and the costs' advantages, whose `variances` these are.

        The sum is in running deviations of the reward's advantage.
        """
        running = self.advantage_variance
        self.advantage_variance = running = np.where(
            running > 0, MEMORY * running + (1 - MEMORY) * variances, variances
        )
        deviation = np.sqrt(np.where(running > 0, running, 1))
        if self.settings.dual.method == "pid":
            self.multipliers = (
                self.controller.multipliers(self.settings.dual.proportional) * deviation[0] / deviation[1:]
            )
        return np.append(1, -self.signs * self.multipliers) / deviation[0]

    def _estimate(self, rollout: Rollout) -> None:
        if rollout.episodes:
            rows = np.array(
                [(episode.length, episode.total_reward, *episode.costs) for episode in rollout.episodes]
            )
            self.overspent = self.overspent + self.signs * (rows[:, 2:] - self.bounds).sum(0)
            self.window = np.vstack([self.window, rows])[-max(WINDOW, len(rows)) :]
            self.costs, self.lowest_return = rows[:, 2:].mean(0), min(self.lowest_return, rows[:, 1].min())
            return
        # No episode ended, so extend the rollout's cost per step over the length that episodes are known to reach.
        length = max(self.length, rollout.timesteps.max() + 1)
        if length > 2 * self.length:
            so_far, rate = rollout.measured.mean(0), rollout.costs.mean(0)
            for i, limit in enumerate(self.limits):
                steps = length if limit.gamma == 1 else (1 - limit.gamma**length) / (1 - limit.gamma)
                self.costs[i] = so_far[i] if limit.once else rate[i] * (1 if limit.over == "mean" else steps)

    def _errors(self) -> np.ndarray:
        """The violation of a limit drawn a little inside, far enough for fresh episodes to show it met."""
        size = np.abs(self.bounds)
        deviation = self.window[:, 2:].std(0) if len(self.window) else 0 * size
        judged = episodes_to_judge(self.settings, self.episodes)
        inside = STANDARD_ERRORS_INSIDE * deviation / np.sqrt(judged)
        inside = np.minimum(inside + self.repays * np.maximum(self.overspent, 0) / REPAID_IN, size / 2)
        violation = self.signs * (self.costs - self.bounds) + inside
        scale = np.where(
            (size > 0) & (deviation > 0), np.minimum(size, deviation), np.maximum(size, deviation)
        )
        return np.divide(violation, scale, out=np.sign(violation), where=scale > 0)

    def _fails_too_often(self) -> np.ndarray:
        """Whether each cost is 0 or 1 for an episode, and the latest episodes together are over its limit."""
        costs = self.window[:, 2:]
        return np.isin(costs, (0, 1)).all(0) & (self.signs * (costs - self.bounds).sum(0) > 0)

    def _urgency(self, rollout: Rollout) -> np.ndarray:
        """The share of each violation that counts.

        A clumsy policy is costly too, and a multiplier that rose fast then would teach it to do nothing. So it is
        small where learning the task lowers that cost anyway, and 0 until some reward has been found.
        """
        waits, returns = self.env_steps < LONGEST_WAIT, self.window[:, 1]
        if len(returns) < FEW:
            return np.full(len(self.limits), np.ptp(rollout.rewards) > 0 or not waits)
        found = np.interp((returns > self.lowest_return).mean(), REWARDED, (0, 1)) if waits else 1
        harms = (self.window[:, 2:] - self.window[:, 2:].mean(0)) * self.signs
        rest = (returns - harms @ self.multipliers)[:, None] + harms * self.multipliers  # of the Lagrangian
        spread = rest.std(0) * harms.std(0)
        correlation = np.divide((rest * harms).mean(0), spread, out=-np.ones(len(spread)), where=spread > 0)
        return found * np.clip(1 - correlation / AGREEING, LEAST_URGENCY, 1)

    def state(self) -> dict[str, Any]:
        given = "settings", "limits", "signs", "bounds", "repays"
        return {name: np.array(value) for name, value in vars(self).items() if name not in given}

    def load_state(self, state: dict[str, Any]) -> None:
        fixed = self.multipliers
        vars(self).update({name: np.array(value)[()] for name, value in state.items()})
        self.controller = Controller(*np.array(state["controller"]))
        if self.settings.dual.method == "fixed":  # a hyperparameter, which a tuner may have changed
            self.multipliers = fixed
