"""A run folder on disk: its files, and the ways they are written so that a crash loses nothing."""

import json
import logging
import os
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rllib_ntk.envs.importing import search_folder
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.loading import load_experiment
from rllib_ntk.experiment.overrides import Overrides
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.storage import POLICY_FILE, DamagedFile, load_policy
from rllib_ntk.runs.checkpoints import checkpoint_bytes, read_checkpoint
from rllib_ntk.runs.code_copy import with_its_code
from rllib_ntk.runs.tables import EPISODES, UPDATES

FORMAT = 1  # of summary.json and the two tables
EXPERIMENT, SUMMARY, CHECKPOINTS = "experiment.yaml", "summary.json", "checkpoints"
CHECKPOINTS_KEPT = 2
_LOCK = ".lock"

logger = logging.getLogger("rllib_ntk")


def _checkpoint_name(update: int) -> str:
    return f"update-{update:09d}.safetensors"


class RunFolder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.name = str(self.path)  # as the user knows it
        self._lock: Any = None

    def claim(self, wait: float = 0) -> None:
        """Keep other processes from training into it. The system frees the lock of a process that is killed."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _LOCK, thread_local=False, is_singleton=True)
            lock.acquire(wait)
        except Timeout:
            raise InputError(
                f"{self.name} is being written by another process. Stop that one, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"--out: {self.name} cannot be written ({error}). Choose another.") from None
        self._lock = lock

    def release(self) -> None:
        if self._lock:
            self._lock.release()
            self._lock = None

    def publish(self) -> None:
        """Called whenever the files are whole, for a folder that stands in for one elsewhere."""

    def holds_a_run(self) -> bool:
        """Whether starting a run here would overwrite anything."""
        return any(
            (self.path / name).exists()
            for name in (EXPERIMENT, EPISODES, UPDATES, SUMMARY, POLICY_FILE, CHECKPOINTS)
        )

    def is_a_false_start(self) -> bool:
        """Whether its run failed before the first update, so that a mended file may start here again."""
        if [path.name for path in self.checkpoints()] != [_checkpoint_name(0)]:
            return False
        return not self.summary()["finished"] and self.require(UPDATES).read_bytes().count(b"\n") <= 2

    def require(self, name: str) -> Path:
        if not self.holds_a_run():
            raise InputError(
                f"{self.path} is not a run folder. Give the folder that `train` wrote, as with --out."
            )
        if not (self.path / name).is_file():
            raise InputError(
                f"{self.path} is incomplete: it has no {name}. Copy it whole, or finish it with --resume."
            )
        return self.path / name

    def experiment(self, overrides: Overrides = ()) -> Experiment:
        path = self.require(EXPERIMENT)
        if b"versions" not in path.read_bytes():  # cut short, it may still be valid, and lack a budget
            raise InputError(
                f"{path} is truncated: it lacks its last entry, `versions`. Copy the run folder again, whole."
            )
        stored = load_experiment(path, overrides, needs_stop=False)
        return with_its_code(stored, self.path)

    def policy(self) -> Policy:
        """The saved policy. Imports any Python function or network that the experiment names."""
        if code := self.experiment().code_folder:
            search_folder(code)
        return load_policy(self.require(POLICY_FILE), allow_code=True)

    def summary(self) -> dict[str, Any]:
        path = self.require(SUMMARY)
        try:
            summary = json.loads(path.read_bytes())
            newer = summary["format"] > FORMAT
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is truncated or damaged ({error}). Write it again with --resume."
            ) from None
        if newer:
            raise InputError(
                f"{path} is from a newer version of rllib-ntk (format {summary['format']}). Upgrade rllib-ntk."
            )
        return summary

    def write_summary(self, summary: dict[str, Any]) -> None:
        self.write(SUMMARY, json.dumps({"format": FORMAT, **summary}, indent=2, ensure_ascii=False).encode())

    def write(self, name: str, content: bytes) -> None:
        """All or nothing: a reader, or a run that resumes after a crash, sees the old file or the new."""
        path = self.path / name
        partial = path.with_name(f".{path.name}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)

    def append(self, name: str, content: bytes) -> None:
        with (self.path / name).open("ab") as file:
            file.write(content)

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted((self.path / CHECKPOINTS).glob("update-*.safetensors"))

    def save_checkpoint(self, update: int, state: dict[str, Any]) -> None:
        for name in EPISODES, UPDATES:  # the checkpoint counts on these rows, so they reach the disk first
            with (self.path / name).open("ab") as file:
                os.fsync(file.fileno())
        name = _checkpoint_name(update)
        self.write(f"{CHECKPOINTS}/{name}", checkpoint_bytes(state))
        # Any with a later number belong to a history that was rewound.
        kept = [path for path in self.checkpoints() if path.name <= name][-CHECKPOINTS_KEPT:]
        for path in {*self.checkpoints(), *(self.path / CHECKPOINTS).glob(".*.partial")} - {*kept}:
            path.unlink()

    def last_checkpoint(self) -> dict[str, Any] | None:
        """The newest one that is whole. None if the run never got as far as writing one."""
        paths = self.checkpoints()
        for path in reversed(paths):
            try:
                return read_checkpoint(path)
            except DamagedFile:
                if path == paths[0]:
                    raise
                logger.warning("%s is damaged; going back to the checkpoint before it.", path)
        return None
