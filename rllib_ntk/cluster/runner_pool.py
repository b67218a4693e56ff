"""A run's EnvRunners, local or remote. One that dies is restarted and asked again."""

import logging
from typing import Any

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError

from rllib_ntk.cluster import internals, remote
from rllib_ntk.errors import EnvironmentFault

CLOSING_SECONDS = 3

logger = logging.getLogger("rllib_ntk")


class RunnerPool:
    """The group's own `foreach_env_runner` is not used: it restarts a runner that raises, and drops its answer."""

    def __init__(self, config: Any) -> None:
        self.group, self.actors = internals.start_runners(config)
        self.restarts, self.on_restart = 0, lambda index: None
        self.local = self.group.local_env_runner
        self.indices: list[int] = list(self.actors) or [0]  # of those that sample

    def call(self, method: str, own: dict[int, dict[str, Any]], **shared: Any) -> dict[int, Any]:
        """The answer of each runner in `own`, which holds the keywords that are for it alone."""
        if not self.actors:
            return {0: getattr(self.local, method)(**shared, **own[0])}
        stored, answers, deaths = ray.put(shared), {}, dict.fromkeys(own, 0)
        pending = {remote.submit(self.actors[index], method, stored, **own[index]): index for index in own}
        while pending:
            (ready,), _ = ray.wait(list(pending))
            index = pending.pop(ready)
            try:
                answers[index] = remote.result(ready)
            except (RayActorError, ObjectLostError, OutOfMemoryError) as error:
                deaths[index] += 1
                self._revive(index, deaths[index], error)
                pending[remote.submit(self.actors[index], method, stored, **own[index])] = index
        return {index: answers[index] for index in own}

    def call_all(self, method: str) -> dict[int, Any]:
        return self.call(method, {index: {} for index in self.indices})

    def _revive(self, index: int, deaths: int, error: Exception) -> None:
        if deaths > remote.MAX_RESTARTS:
            raise EnvironmentFault(
                f"runner {index} died {deaths} times in a row. The environment may be crashing its process, "
                "or running out of memory."
            ) from error
        remote.await_restart(self.actors[index], f"runner {index}")
        logger.warning("Runner %d died, and has been restarted.", index)
        self.restarts += 1
        self.on_restart(index)

    def close(self) -> None:
        actors, self.actors = list(self.actors.values()), {}
        if actors and ray.is_initialized():
            closing = [actor.stop.remote() for actor in actors]
            ray.wait(closing, num_returns=len(closing), timeout=CLOSING_SECONDS)
            for actor in actors:
                ray.kill(actor)
        self.local.stop()
