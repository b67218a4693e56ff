"""How much to sample for an update, and in what pieces to learn from it.

Nothing here looks at the run's stops, so a run that is extended equals one that was longer from the start.
"""

from typing import NamedTuple

import numpy as np

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.experiment.settings import Settings

ENVS = 8
FIRST_BATCH, FIRST_BATCH_WITH_BUDGETS, LARGEST_BATCH = 512, 2048, 8192
GROWTH = 1 / 50  # of the steps so far
# A policy that is told nothing has far more to learn. Settling as early as the others, it stalls halfway.
UNTOLD_GROWTH, UNTOLD_FULL_PACE = 1 / 200, 0.5
MINIBATCHES = 4
SLOWEST, POWER = 0.1, 0.75  # the pace is the advantages' relative size to this power
SETTLING_STEPS = 300_000  # with budgets, it falls as 1 / steps from here


class Request(NamedTuple):
    """The arguments of `Sampler.sample`."""

    steps: int | None
    episodes: int | None


def envs_per_runner(settings: Settings, given: int | None) -> int:
    return given or (ENVS if settings.loss == "ppo" else 1)


def is_untold(problem: Problem) -> bool:
    return not (len(problem.points.target) or problem.conditions or problem.limits)


def request(settings: Settings, problem: Problem, env_steps: int, envs: int) -> Request:
    """Small batches learn the most per step at first; larger ones later average out noise, as a falling rate would."""
    if settings.loss != "ppo":
        return Request(settings.batch_steps, envs)
    growth = UNTOLD_GROWTH if is_untold(problem) else GROWTH
    grown = min(int(growth * env_steps) // 256 * 256, LARGEST_BATCH)
    return Request(
        settings.batch_steps or max(grown, FIRST_BATCH_WITH_BUDGETS if problem.limits else FIRST_BATCH), None
    )


def minibatch_size(settings: Settings, steps: int) -> int:
    return settings.minibatch or (-(-steps // MINIBATCHES) if settings.loss == "ppo" else steps)


class Pace:
    """The share of the learning rate and the clip range that an update may use.

    Standardised advantages and Adam make every update equally large, even where nothing is left to learn
    but noise: a solved task is then unlearned, and a policy under budgets keeps swinging around them.
    """

    def __init__(self, settings: Settings, untold: bool = False) -> None:
        self.adapts, self.share = settings.adaptive_pace, 1.0
        self.full_from = UNTOLD_FULL_PACE if untold else 1.0  # of the advantages' mean size
        self.updates, self.deviations = 0, 0.0

    def observe(self, advantages: np.ndarray, env_steps: int, budgets: bool) -> None:
        deviation = float(advantages.std())
        self.updates, self.deviations = self.updates + 1, self.deviations + deviation
        if self.adapts and budgets:
            self.share = max(SLOWEST, min(1, SETTLING_STEPS / env_steps))
        elif self.adapts and self.deviations:
            size = deviation * self.updates / self.deviations / self.full_from
            self.share = float(np.clip(size**POWER, SLOWEST, 1))

    def state(self) -> list[float]:
        return [self.updates, self.deviations]

    def load_state(self, state: list) -> None:
        self.updates, self.deviations = state
