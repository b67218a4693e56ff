"""Starting Ray for a local run: on loopback only, contacting nobody."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import ray
from ray._private import ray_constants


@contextmanager
def without_address_lookup() -> Iterator[None]:
    """Where Ray is not running, it finds this machine's address by aiming a socket at a public one."""
    with mock.patch.object(
        ray_constants, "ENABLE_RAY_CLUSTER", ray.is_initialized() and ray_constants.ENABLE_RAY_CLUSTER
    ):
        yield


def ensure_ray() -> None:
    if not ray.is_initialized():
        ray.init(address="local", include_dashboard=False)
