"""A policy as one safetensors file: the weights, with the problem and the architecture as JSON metadata."""

import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path

import safetensors
import safetensors.numpy
import torch

from rllib_ntk import __version__
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.errors import InputError
from rllib_ntk.policy.network import Architecture
from rllib_ntk.policy.policy import Policy

FORMAT = 1
POLICY_FILE = "policy.safetensors"


class DamagedFile(InputError):
    """A stored file was cut short or corrupted."""


def policy_bytes(policy: Policy) -> bytes:
    description = {
        "format": FORMAT,
        "version": __version__,
        "problem": policy.problem.to_json(),
        "architecture": asdict(policy.architecture),
        "guarded": policy.guarded,
    }
    return safetensors.numpy.save(policy.weights(), {"rllib_ntk": json.dumps(description)})


def read_stored(path: Path, newest_format: int) -> tuple[dict, dict]:
    """The description and the arrays of one of our safetensors files."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = json.loads(file.metadata()["rllib_ntk"])
            stored_format, names = description["format"], file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedFile(
            f"{path} is truncated or damaged ({error}). Copy it again from where it was made."
        ) from None
    if stored_format > newest_format:
        raise InputError(
            f"{path} is from a newer version of rllib-ntk (format {stored_format}; this one reads up to "
            f"{newest_format}). Upgrade rllib-ntk."
        )
    return description, arrays


def load_policy(run: str | PathLike[str], allow_code: bool = False) -> Policy:
    """The policy that a run folder saved, or a policy file. Imports no Ray and unpickles nothing.

    A policy whose network or rules are Python callables needs `allow_code=True`, which imports them.
    """
    path = Path(run).expanduser()
    if path.is_dir():
        path /= POLICY_FILE
    if not path.is_file():
        raise InputError(f"there is no policy at {path}. Give a run folder that training has written one to.")
    description, weights = read_stored(path, FORMAT)
    architecture = Architecture(**description["architecture"])
    if architecture.network and not allow_code:
        raise InputError(
            f"{path} builds its network with {architecture.network}, which would be imported. "
            "If you trust it, pass allow_code=True."
        )
    problem = Problem.from_json(description["problem"], allow_code=allow_code, budgets=False)
    with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
        policy = Policy(problem, architecture, description["guarded"])
    policy.load_weights(weights)
    return policy
