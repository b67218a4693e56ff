"""Every private name of Ray's that this package calls. To move to another minor version, start here.

Apart from these, `rllib/` only overrides hooks of the classes that it extends, and reads their attributes.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import ray
import torch
from ray._private import ray_constants
from ray._private.node import Node
from ray._private.utils import get_num_cpus
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.rllib.algorithms import utils
from ray.rllib.core.learner import learner_group
from ray.rllib.core.learner.torch import torch_learner
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.train.backend import BackendConfig
from ray.tune.registry import ENV_CREATOR, _global_registry

CLUSTERS_VARIABLE = ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR
_CLUSTERS_ENABLED = ray_constants.ENABLE_RAY_CLUSTER

runner_bundles, learner_bundles = utils._get_env_runner_bundles, utils._get_learner_bundles


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def address_lookup(allowed: bool) -> AbstractContextManager[None]:
    """Ray finds this machine's address by aiming a socket at a public one. Unless `allowed`, it takes loopback."""
    return _replaced(ray_constants, "ENABLE_RAY_CLUSTER", allowed and _CLUSTERS_ENABLED)


def around_api_server(context: Callable[[], AbstractContextManager[None]]) -> AbstractContextManager[None]:
    """While this is open, a new head starts its API server inside `context()`."""
    start = Node.start_api_server

    def start_inside(*args: Any, **kwargs: Any) -> None:
        with context():
            start(*args, **kwargs)

    return _replaced(Node, "start_api_server", start_inside)


def this_node() -> Any:
    """The Ray node that this process belongs to, or None."""
    return ray._private.worker._global_node


def usable_cpus() -> int:
    """With a container's limit taken into account."""
    return int(get_num_cpus(override_docker_cpu_warning=True))


def forget_token() -> None:
    """So that Ray reads its token again."""
    AuthenticationTokenLoader.instance().reset_cache()


def registered_env(name: str) -> Callable[..., Any] | None:
    """What `tune.register_env` was given under this name."""
    return _global_registry.get(ENV_CREATOR, name) if _global_registry.contains(ENV_CREATOR, name) else None


def start_runners(config: Any) -> tuple[EnvRunnerGroup, dict[int, Any]]:
    """The group, and its actors by index. Left alone, it would start Ray even for no remote runners."""
    with _replaced(ray, "put", lambda value: value):
        group = EnvRunnerGroup(config=config, local_env_runner=True)
    return group, dict(group._worker_manager.actors())


def start_learners(config: Any, module_spec: Any) -> tuple[Any, Any, list[Any]]:
    """The group, its local learner and its actors. RLlib's own process group would listen on every interface."""
    is_local = (
        config.num_gpus_per_learner and not config.num_learners
    )  # asked for its device, Ray would start itself
    get_device = (
        (lambda *_: torch.device("cuda", config.local_gpu_idx)) if is_local else torch_learner.get_device
    )
    with (
        _replaced(learner_group, "_get_backend_config", lambda *_: BackendConfig()),
        _replaced(torch_learner, "get_device", get_device),
    ):
        group = config.build_learner_group(rl_module_spec=module_spec)
    group._is_shut_down = True  # or its destructor could start a new Ray after this one has ended
    return group, group._learner, list(group._workers or [])
