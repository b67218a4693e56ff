"""A run's EnvRunners, local or remote. One that dies or hangs is restarted and asked again."""

import logging
from collections.abc import Callable
from time import monotonic
from typing import Any

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError

from rllib_ntk.cluster import internals, remote
from rllib_ntk.errors import EnvironmentFault

CLOSING_SECONDS = 3
HANG_VARIABLE, HANG_SECONDS = "RLLIB_NTK_HANG_SECONDS", 120  # the least wait for an answer
HANG_FACTOR = 10  # of the longest that such a call has taken

logger = logging.getLogger("rllib_ntk")


class RunnerPool:
    """The group's own `foreach_env_runner` is not used: it restarts a runner that raises, and drops its answer."""

    def __init__(self, config: Any) -> None:
        self.group, self.actors = internals.start_runners(config)
        self.restarts, self.on_restart = 0, lambda index: None
        self.local = self.group.local_env_runner
        self.indices: list[int] = list(self.actors) or [0]  # of those that sample
        self.seconds: dict[int, float] = {}  # that each remote runner took over its last answer
        self._longest: dict[str, float] = {}  # by method

    def call(
        self,
        method: str,
        own: dict[int, dict[str, Any]],
        meanwhile: Callable[[], None] = lambda: None,
        **shared: Any,
    ) -> dict[int, Any]:
        """The answer of each runner in `own`, which holds the keywords that are for it alone.

        `meanwhile` is called while remote runners work, and after a local one has.
        """
        if not self.actors:
            answer = getattr(self.local, method)(**shared, **own[0])
            meanwhile()
            return {0: answer}
        stored, answers, deaths = ray.put(shared), {}, dict.fromkeys(own, 0)
        pending: dict[ray.ObjectRef, tuple[int, float]] = {}  # the runner, and when it was asked

        def ask(index: int) -> None:
            pending[remote.submit(self.actors[index], method, stored, **own[index])] = index, monotonic()

        for index in own:
            ask(index)
        meanwhile()
        while pending:
            if not (ready := ray.wait(list(pending), timeout=1)[0]):
                if hung := self._hung(method, pending):
                    ask(self._restart_hung(method, *pending.pop(hung)))
                continue
            index, _ = pending.pop(ready[0])
            try:
                answers[index], self.seconds[index] = remote.result(ready[0])
                self._longest[method] = max(self._longest.get(method, 0), self.seconds[index])
            except (RayActorError, ObjectLostError, OutOfMemoryError) as error:
                deaths[index] += 1
                if deaths[index] > remote.MAX_RESTARTS:
                    raise EnvironmentFault(
                        f"runner {index} died {deaths[index]} times in a row. The environment may be crashing "
                        "its process, or running out of memory."
                    ) from error
                self._await_restart(index, "died")
                ask(index)
        return {index: answers[index] for index in own}

    def call_all(self, method: str) -> dict[int, Any]:
        return self.call(method, {index: {} for index in self.indices})

    def _hung(self, method: str, pending: dict[ray.ObjectRef, tuple[int, float]]) -> ray.ObjectRef | None:
        """A runner that has never answered may still be starting, and a first call may take any time."""
        least = remote.wait_seconds(HANG_VARIABLE, HANG_SECONDS)
        due = monotonic() - max(least, HANG_FACTOR * self._longest.get(method, float("inf")))
        return next(
            (each for each, (index, at) in pending.items() if at < due and index in self.seconds), None
        )

    def _restart_hung(self, method: str, index: int, asked: float) -> int:
        """It may only have been slow, so the next try gets far longer."""
        self._longest[method] = waited = monotonic() - asked
        ray.kill(self.actors[index], no_restart=False)
        self._await_restart(index, f"gave no answer for {waited:.0f} s")
        return index

    def _await_restart(self, index: int, what: str) -> None:
        remote.await_restart(self.actors[index], f"runner {index}")
        logger.warning("Runner %d %s, and has been restarted.", index, what)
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
