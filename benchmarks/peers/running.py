"""A peer's record, from a process of its own so that its start-up counts. A finished record is used again."""

import os
import resource
import subprocess
import sys
import tempfile
from typing import Any

from benchmarks.harness import ROOT, read
from benchmarks.peers.record import FOLDER

_QUIET = {"OMP_NUM_THREADS": "1", "WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}


def _finished(name: str, seed: int) -> bool:
    path = FOLDER / f"{name}-{seed}.json"
    return path.exists() and read(path)["status"] != "running"


def _record(name: str, seed: int, python: str, *command: str) -> dict[str, Any]:
    if not _finished(name, seed):
        subprocess.run(
            [python, "-m", *command, "--seed", str(seed)], cwd=ROOT, env=os.environ | _QUIET, check=True
        )
    return read(FOLDER / f"{name}-{seed}.json")


def fsrl(seed: int) -> dict[str, Any]:
    python = str(ROOT / ".venv-fsrl" / "bin" / "python")
    return _record("fsrl-ddpg-lagrangian", seed, python, "benchmarks.peers.fsrl_ddpg_lagrangian")


def zoo(algorithm: str, env: str, seed: int, episodes: int | None = None) -> dict[str, Any]:
    """The whole run; or, if that has not been made, its first `episodes` only."""
    name, command = f"zoo-{algorithm}-{env.rpartition('/')[2]}", ["benchmarks.peers.zoo", algorithm, env]
    if episodes and not _finished(name, seed):
        name, command = f"{name}-first-{episodes}", [*command, "--episodes", str(episodes)]
    return _record(name, seed, sys.executable, *command)


def sac(env: str, steps: int, seed: int) -> dict[str, Any]:
    """To its target, or to that many `steps`."""
    return _record(
        f"zoo-sac-{env}", seed, sys.executable, "benchmarks.peers.zoo", "sac", env, "--steps", str(steps)
    )


def cpu_seconds(*arguments: str) -> float:
    """Of a new Python process, with those that it waited for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=os.environ | _QUIET, check=True, capture_output=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start_up_seconds() -> float:
    """What our own runs' clocks leave out: a whole `train` command that stops after one update."""
    with tempfile.TemporaryDirectory() as folder:
        return cpu_seconds(
            "-m", "rllib_ntk", "train", "lunar-lander", "--out", folder, "--set", "stop.env_steps=1"
        )
