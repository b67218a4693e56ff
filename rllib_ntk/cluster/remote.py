"""Calling actors so that an error arrives with its message, and nothing waits for ever."""

import logging
import os
import time
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import ActorDiedError, ActorUnavailableError, GetTimeoutError, RayTaskError

from rllib_ntk.cluster import internals
from rllib_ntk.errors import EnvironmentFault, InputError

MAX_RESTARTS = 3  # in a row; what dies more often than that will die again
WAIT_VARIABLE, WAIT_SECONDS = "RLLIB_NTK_WAIT_SECONDS", 600  # for a cluster to grow, or to have room
BRIEF_WAIT_SECONDS = 15  # for actors that are on their way out

type Bundle = dict[str, float]

logger = logging.getLogger("rllib_ntk")


def submit(actor: ActorHandle, method: str, shared: ray.ObjectRef, **own: Any) -> ray.ObjectRef:
    """Call `method` with the keywords in `shared`, which was put in the object store once for all actors."""
    return actor.__ray_call__.options(name=method).remote(_invoke, method, shared, own)


def _invoke(worker: Any, method: str, shared: dict[str, Any], own: dict[str, Any]) -> tuple[Any, float]:
    started = time.monotonic()
    answer = getattr(worker, method)(**deepcopy(shared | own))  # arrays in the object store are read-only
    return answer, time.monotonic() - started


def result(reference: ray.ObjectRef) -> tuple[Any, float]:
    """The answer, and the seconds that the actor took. Errors that are the user's to fix lose Ray's wrapping."""
    try:
        return deepcopy(ray.get(reference))
    except RayTaskError as error:
        if isinstance(error.cause, InputError | EnvironmentFault):
            raise error.cause from error
        raise


def await_restart(actor: ActorHandle, name: str) -> None:
    """Wait until an actor that died answers again."""
    deadline = time.monotonic() + wait_seconds()
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(1)
        try:
            ray.get(actor.ping.remote(), timeout=left)
        except ActorUnavailableError, GetTimeoutError:
            continue
        except ActorDiedError as error:
            reason = str(error).strip().splitlines()[-1]
            raise EnvironmentFault(f"{name} cannot start: {reason}") from error
        return
    raise EnvironmentFault(f"{name} died, and did not come back within {wait_seconds():g} s.")


def wait_seconds(variable: str = WAIT_VARIABLE, otherwise: int = WAIT_SECONDS) -> float:
    """How long to wait, by default for the cluster's resources."""
    given = os.environ.get(variable, str(otherwise))
    if not given.isdecimal():
        raise InputError(f"{variable}: {given!r} must be a whole number of seconds.")
    return int(given)


def refuse_impossible(bundles: Sequence[Bundle]) -> None:
    """A Ray that this process started will never be larger than it is."""
    if ray.is_initialized() and _is_private():
        total = ray.cluster_resources()
        if any(amount > total.get(name, 0) for name, amount in _sum(bundles).items()):
            raise _shortage(bundles, "this machine's Ray has", total)


def require(bundles: Sequence[Bundle]) -> None:
    """Return once there is room for an actor in each bundle. Asking also prompts an autoscaler."""
    bundles = [needs for bundle in bundles if (needs := _sum([bundle]))]
    if not bundles or ray.util.get_current_placement_group():
        return  # Tune has reserved the room
    refuse_impossible(bundles)
    group, patience = ray.util.placement_group(bundles), wait_seconds()
    try:
        if group.wait(min(patience, BRIEF_WAIT_SECONDS)):
            return
        if not _is_private() and patience > BRIEF_WAIT_SECONDS:
            logger.warning("Waiting up to %d s for %s (%s).", patience, _words(_sum(bundles)), WAIT_VARIABLE)
            if group.wait(patience - BRIEF_WAIT_SECONDS):
                return
        raise _shortage(bundles, "what is free in the cluster is", ray.available_resources())
    finally:
        ray.util.remove_placement_group(group)


def _is_private() -> bool:
    node = internals.this_node()
    return node is not None and node.is_head()


def _sum(bundles: Sequence[Bundle]) -> Bundle:
    return dict(sum(map(Counter, bundles), Counter[str]()))


def _words(amounts: Bundle) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in amounts.items())


def _shortage(bundles: Sequence[Bundle], where: str, present: Bundle) -> InputError:
    needed = _sum(bundles)
    return InputError(
        f"resources: the run needs {_words(needed)}, and {where} "
        f"{_words({name: present.get(name, 0) for name in needed})}. Lower env_runners, learners or "
        "gpus_per_learner, or use a cluster that has them."
    )
