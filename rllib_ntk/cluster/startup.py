"""Reaching Ray: a private one on loopback that contacts nobody, or a cluster that the user names."""

import atexit
import logging
import os
import secrets
import shutil
import site
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import AuthenticationError, RuntimeEnvSetupError
from ray.job_config import JobConfig

from rllib_ntk.cluster import internals
from rllib_ntk.cluster.runtime_env import runtime_env
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.schema import Experiment

LEAST_CPUS = 5  # logical ones: a trial with two runners and two learners starts on any laptop
OBJECT_STORE_BYTES = 2**29  # it holds one batch and one set of weights at a time, and spills beyond that
CONNECT_SECONDS = 10


def start_ray(address: str | None = None, dashboard: bool = False) -> str | None:
    """Start Ray on loopback only, or join `address`. Call it before `tune.Tuner`, which would use Ray's defaults.

    With `dashboard`, returns a sentence that says where it is and how to log in.
    """
    return ensure_ray(address, dashboard)


def ensure_ray(
    address: str | None = None, dashboard: bool = False, experiment: Experiment | None = None
) -> str | None:
    """As `start_ray`, with room for `experiment` and with its code. A Ray that is up is left as it is."""
    if not ray.is_initialized():
        address = address or os.environ.get("RAY_ADDRESS")  # `ray job submit` sets it
        if address and address != "local":
            _join(address, experiment)
        else:
            _start_private(dashboard, experiment)
    return _dashboard_advice() if dashboard else None


def _start_private(dashboard: bool, experiment: Experiment | None) -> None:
    workers = experiment.resources.env_runners + experiment.resources.learners if experiment else 0
    loopback = socket.if_nameindex()[0][1]
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        internals.CLUSTERS_VARIABLE: "0",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        # An idle process for every logical CPU would only slow the start.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }
    if token_file := _token_file():
        variables["RAY_AUTH_TOKEN_PATH"] = str(token_file)
    with (
        environment(variables),
        internals.address_lookup(False),
        internals.around_api_server(_without_cloud_lookup),
    ):
        internals.forget_token()
        ray.init(
            address="local",
            num_cpus=max(internals.usable_cpus(), LEAST_CPUS, 1 + workers),
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=dashboard,
            **_job(experiment),
        )


def _without_cloud_lookup() -> AbstractContextManager[None]:
    """The head's API server asks cloud metadata addresses where it runs, unless its home has a launcher file.

    There is no switch for that, so this one process gets a home of its own.
    """
    (_scratch() / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(_scratch())
    return environment({"HOME": home, "USERPROFILE": home, "PYTHONUSERBASE": site.getuserbase()})


def _token_file() -> Path | None:
    """The user's own token if there is one, or else one that lasts as long as this process."""
    if os.environ.get("RAY_AUTH_TOKEN"):
        return None
    if given := os.environ.get("RAY_AUTH_TOKEN_PATH"):
        return Path(given)
    if (usual := Path.home() / ".ray" / "auth_token").is_file():
        return usual
    if not (own := _scratch() / "auth_token").exists():
        own.touch(mode=0o600)
        own.write_text(secrets.token_hex(32))
    return own


@cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="rllib-ntk-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these variables for a while. The others stay in place throughout, since Ray's threads read them."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})


def _job(experiment: Experiment | None) -> dict[str, Any]:
    name = f"rllib-ntk {experiment.env}" if experiment and isinstance(experiment.env, str) else "rllib-ntk"
    return {"job_config": JobConfig(metadata={"job_name": name}), "logging_level": logging.WARNING}


def _join(address: str, experiment: Experiment | None) -> None:
    if address != "auto":
        _require_listener(address)
    try:
        with internals.address_lookup(True):
            ray.init(address=address, runtime_env=runtime_env(experiment), **_job(experiment))
    except AuthenticationError as error:
        raise InputError(
            f"--address: the cluster at {address} needs its token. Set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH."
        ) from error
    except ConnectionError as error:
        raise InputError(
            f"--address: cannot join {address} ({error}). Run this on one of the cluster's nodes, "
            "or send it there with `ray job submit`."
        ) from error
    except RuntimeEnvSetupError as error:
        raise InputError(
            f"env: its folder cannot be sent to the cluster ({error}). List large files in a .rayignore there."
        ) from error


def _require_listener(address: str) -> None:
    """Ray itself retries a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(
            f"--address: {address!r} must be `auto`, or the head's HOST:PORT such as 10.0.0.1:6379. "
            "From outside the cluster, use `ray job submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(
            f"--address: nothing answers at {address} ({error}). Give the address that `ray start` printed."
        ) from None


def _dashboard_advice() -> str:
    node = internals.this_node()
    if not node.webui_url:
        return "This Ray was started without its dashboard."
    token = "the cluster's token, which `ray get-auth-token` prints"
    if node.is_head():
        file = _token_file()
        token = f"the token in {file}" if file else "the token in $RAY_AUTH_TOKEN"
    return f"Ray dashboard: http://{node.webui_url.removeprefix('http://')} (log in with {token})"
