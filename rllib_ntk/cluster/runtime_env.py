"""Taking the user's code to other nodes, as Ray's working directory, and finding it there."""

import os
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rllib_ntk.envs.importing import search_folder
from rllib_ntk.envs.making import portable
from rllib_ntk.experiment.schema import Experiment

_ORIGIN = "RLLIB_NTK_WORKING_DIR"  # the driver's folder that a worker's working directory is a copy of
_LEFT_BEHIND = ["runs/", "checkpoints/", "events.out.tfevents.*", ".git", ".venv", "__pycache__"]


def runtime_env(experiment: Experiment | None) -> dict[str, Any]:
    """A job that was submitted with a working directory keeps it: Ray allows only one."""
    if submitted := _working_dir():
        return {"env_vars": {_ORIGIN: str(submitted)}}
    if folder := experiment and code_home(experiment):
        return {"working_dir": str(folder), "excludes": _LEFT_BEHIND, "env_vars": {_ORIGIN: str(folder)}}
    return {}


def code_home(experiment: Experiment) -> Path | None:
    """The folder that holds the user's environment file and its siblings, if there is such a file."""
    folder, env = experiment.code_folder, portable(experiment.env, experiment.folder)
    entry = env.entry_point if isinstance(env, EnvSpec) else env
    file = Path(entry.rpartition(":")[0] if isinstance(entry, str) else "")
    return file.parent if file.is_absolute() and not (folder and file.is_relative_to(folder)) else folder


def local_copy(path: Path) -> Path:
    """Where this process finds what the driver has at `path`."""
    origin, copy = os.environ.get(_ORIGIN), _working_dir()
    return copy / path.relative_to(origin) if origin and copy and path.is_relative_to(origin) else path


def relocated(experiment: Experiment) -> Experiment:
    """The experiment with its code where this process has it."""
    return experiment.moved(local_copy)


def _working_dir() -> Path | None:
    """Ray puts it on PYTHONPATH. The current folder will not do, since Tune changes that."""
    entries = map(Path, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return next((entry.resolve() for entry in entries if entry.parent.name == "working_dir_files"), None)


class Importable:
    """Makes a folder importable wherever it is unpickled, for the sake of the user's functions that follow it."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        if folder:
            search_folder(local_copy(folder))

    def __reduce__(self) -> tuple[type, tuple[Path | None]]:
        return Importable, (self.folder,)
