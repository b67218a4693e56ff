"""A run's Learners, local or remote. They stand or fall together."""

from typing import Any

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayError

from rllib_ntk.cluster import internals, remote
from rllib_ntk.errors import EnvironmentFault, InputError

GRACE_SECONDS = 3
_DEATHS = (RayActorError, ObjectLostError, OutOfMemoryError)  # the last is from Ray's memory monitor


class LearnerLost(RuntimeError):
    """A learner's process or node went away, through no error of its own."""


class LearnerPool:
    """A run's learners, local or remote, called as one."""

    def __init__(self, config: Any, module_spec: Any) -> None:
        self.config, self.module_spec = config, module_spec
        self.group: Any = None
        self.actors: list[Any] = []

    def start(self) -> None:
        """Build the learners, unless they are up."""
        if self.actors or (self.group is not None and not self.config.num_learners):
            return
        if self.group is not None:
            remote.require(internals.learner_bundles(self.config))
        self.group, self.local, self.actors = internals.start_learners(self.config, self.module_spec)
        if len(self.actors) > 1:
            self.call("join_group", address=self.call_first("open_group"))

    def call(self, method: str, **shared: Any) -> Any:
        """Call every learner, and return the first one's answer."""
        return self._call(self.actors, method, shared)

    def call_first(self, method: str, **keywords: Any) -> Any:
        return self._call(self.actors[:1], method, keywords)

    def _call(self, actors: list[Any], method: str, shared: dict[str, Any]) -> Any:
        if not self.config.num_learners:
            return getattr(self.local, method)(**shared)
        stored = ray.put(shared)
        answers = dict.fromkeys(remote.submit(actor, method, stored) for actor in actors)
        pending = list(answers)
        try:
            while pending:
                (ready,), pending = ray.wait(pending)
                answers[ready], _ = remote.result(ready)
        except BaseException as error:
            lost = _is_a_death(error, pending)
            self.close()  # the others are waiting for that one's gradient, and would do so for half an hour
            if lost:
                raise LearnerLost("A learner died.") from error
            raise
        return next(iter(answers.values()))

    def close(self) -> None:
        actors, self.actors = self.actors, []
        for actor in actors if ray.is_initialized() else ():
            ray.kill(actor)


def _is_a_death(error: BaseException, others: list[ray.ObjectRef]) -> bool:
    """The first sign of a death may be a broken connection at one of the survivors."""
    if isinstance(error, _DEATHS):
        return True
    if not others or isinstance(error, InputError | EnvironmentFault | KeyboardInterrupt):
        return False
    for reference in ray.wait(others, num_returns=len(others), timeout=GRACE_SECONDS)[0]:
        try:
            ray.get(reference)
        except RayError as other:
            if isinstance(other, _DEATHS):
                return True
    return False
