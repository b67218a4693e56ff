"""A policy as one safetensors file: the weights, with the problem and the architecture as JSON metadata."""

import hashlib
import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
import torch

from rllib_ntk import __version__
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.errors import InputError
from rllib_ntk.policy.network import Architecture
from rllib_ntk.policy.policy import Policy

FORMAT = 2
POLICY_FILE = "policy.safetensors"
_UNSIGNED = "0" * 64


class DamagedFile(InputError):
    """A stored file was cut short or corrupted."""


def policy_bytes(policy: Policy) -> bytes:
    """The content of `policy.safetensors`."""
    description = {
        "format": FORMAT,
        "version": __version__,
        "problem": policy.problem.to_json(),
        "architecture": asdict(policy.architecture),
        "guarded": policy.guarded,
        "beyond": policy.beyond,
    }
    return stored_bytes(json.dumps(description), policy.weights())


def stored_bytes(description: str, arrays: dict[str, np.ndarray]) -> bytes:
    """One of our safetensors files. `description` is a JSON object, and gains the SHA-256 of the whole file.

    That is taken with the digest's own place filled with zeros.
    """
    content = safetensors.numpy.save(arrays, {"rllib_ntk": f'{{"sha256": "{_UNSIGNED}", {description[1:]}'})
    return content.replace(_UNSIGNED.encode(), hashlib.sha256(content).hexdigest().encode(), 1)


def read_stored(path: Path, newest_format: int) -> tuple[dict, dict]:
    """The description and the arrays of one of our safetensors files."""
    try:
        content = path.read_bytes()
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        description = json.loads(header["__metadata__"]["rllib_ntk"])
        if (stored_format := description["format"]) > newest_format:
            raise InputError(
                f"{path} is from a newer version of rllib-ntk (format {stored_format}; this one reads up to "
                f"{newest_format}), unless it is damaged. Upgrade rllib-ntk."
            )
        if stored_format != 1 or "sha256" in description:  # format 1 has no digest
            digest = description["sha256"]
            if hashlib.sha256(content.replace(digest.encode(), _UNSIGNED.encode(), 1)).hexdigest() != digest:
                raise ValueError("its checksum does not match")
        arrays = safetensors.numpy.load(content)
    except InputError:
        raise
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise DamagedFile(
            f"{path} is truncated or damaged ({error}). Copy it again from where it was made."
        ) from None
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
    policy.beyond = {int(feature): tuple(ends) for feature, ends in description.get("beyond", {}).items()}
    return policy
