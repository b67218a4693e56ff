"""How much to sample for an update, and in what pieces to learn from it.

Nothing here looks at the run's stops, so a run that is extended equals one that was longer from the start.
"""

from typing import NamedTuple

from rllib_ntk.experiment.settings import Settings

ENVS = 16
FIRST_BATCH, FIRST_BATCH_WITH_BUDGETS, LARGEST_BATCH = 512, 2048, 8192
GROWTH = 1 / 50  # of the steps so far
MINIBATCHES = 4


class Request(NamedTuple):
    """The arguments of `Sampler.sample`."""

    steps: int | None
    episodes: int | None


def envs_per_runner(settings: Settings, given: int | None) -> int:
    return given or (ENVS if settings.loss == "ppo" else 1)


def request(settings: Settings, budgets: bool, env_steps: int, envs: int) -> Request:
    """Small batches learn the most per step at first; larger ones later average out noise, as a falling rate would."""
    if settings.loss != "ppo":
        return Request(settings.batch_steps, envs)
    grown = min(int(GROWTH * env_steps) // 256 * 256, LARGEST_BATCH)
    return Request(
        settings.batch_steps or max(grown, FIRST_BATCH_WITH_BUDGETS if budgets else FIRST_BATCH), None
    )


def minibatch_size(settings: Settings, steps: int) -> int:
    return settings.minibatch or (-(-steps // MINIBATCHES) if settings.loss == "ppo" else steps)
