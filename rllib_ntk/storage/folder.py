"""A run folder on disk: its files, and the ways they are written so that a crash loses nothing."""

import hashlib
import json
import logging
import os
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from rllib_ntk.constraints.declarations import EPISODE_COLUMNS
from rllib_ntk.envs.data import anchored
from rllib_ntk.envs.importing import search_folder
from rllib_ntk.errors import InputError
from rllib_ntk.evaluate.history import History
from rllib_ntk.experiment.loading import load_experiment
from rllib_ntk.experiment.overrides import Overrides
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.storage import POLICY_FILE, DamagedFile, load_policy
from rllib_ntk.storage.checkpoints import checkpoint_bytes, read_checkpoint
from rllib_ntk.storage.code_copy import CODE, with_its_code
from rllib_ntk.storage.migration import migrated
from rllib_ntk.storage.progress import Progress
from rllib_ntk.storage.tables import EPISODES, UPDATES, read_table

FORMAT = 2  # of summary.json and the two tables
EXPERIMENT, SUMMARY, CHECKPOINTS = "experiment.yaml", "summary.json", "checkpoints"
EXTENSION = "extension"  # while a finished run is taken further: its new experiment, summary and policy
REPLAY, EVIDENCE = "replay", "evidence"
CHECKPOINTS_KEPT = 2
_LOCK = ".lock"

logger = logging.getLogger("rllib_ntk")


def _checkpoint_name(update: int) -> str:
    return f"update-{update:09d}.safetensors"


class RunFolder:
    """Reads and writes the files of one run."""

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

    def publish(self, must: bool = True) -> None:
        """Called whenever the files are whole, for a folder that stands in for one elsewhere.

        Unless it `must` succeed, a failure is left for the next call to make up.
        """

    def taken(self) -> list[str]:
        """What is here under the names that a run writes to."""
        names = EXPERIMENT, EPISODES, UPDATES, SUMMARY, POLICY_FILE, CODE, EXTENSION
        return [name for name in names if os.path.lexists(self.path / name)]

    def holds_a_run(self) -> bool:
        return bool(self.checkpoints() or set(self.taken()) - {CODE, EXTENSION})

    def is_judged(self) -> bool:
        """Whether its summary holds verdicts on its policy."""
        with suppress(InputError):
            return self.summary()["finished"]
        return False

    def policy_sha256(self) -> str:
        """Of the saved policy's file."""
        return hashlib.sha256(self.require(POLICY_FILE).read_bytes()).hexdigest()

    def verdicts_are_current(self) -> bool:
        """Whether it is judged, and the policy's file is still the one that was. Format 1 kept no digest."""
        return self.is_judged() and self.summary().get("policy_sha256") in (None, self.policy_sha256())

    def is_under_way(self) -> bool:
        """Whether it has a checkpoint to go on from, and the experiment that goes with it."""
        return bool(self.checkpoints()) and SUMMARY in self.taken()

    def is_a_false_start(self) -> bool:
        """Whether its run failed before the first update, so that a mended file may start here again."""
        if [path.name for path in self.checkpoints()] != [_checkpoint_name(0)]:
            return False
        updates = self.path / UPDATES
        return not self.is_judged() and (not updates.exists() or updates.read_bytes().count(b"\n") <= 2)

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

    def _current(self, name: str, latest: bool) -> Path:
        extended = latest and (self.path / EXTENSION / name).is_file()
        return self.require(f"{EXTENSION}/{name}" if extended else name)

    def experiment(self, overrides: Overrides = (), latest: bool = False) -> Experiment:
        """That of the saved policy; or the `latest`, which differs while a finished run is being extended."""
        path = self._current(EXPERIMENT, latest)
        if b"versions" not in path.read_bytes():  # cut short, it may still be valid, and lack a budget
            raise InputError(
                f"{path} is truncated, or is no run's record: it lacks its last entry, `versions`. "
                "Give a whole folder that `train` wrote."
            )
        stored = load_experiment(path, overrides, needs_stop=False)
        stored = stored.model_copy(update={"env_config": anchored(stored.env_config, self.path)})
        return with_its_code(stored, self.path)

    def policy(self) -> Policy:
        """The saved policy. Imports any Python function or network that the experiment names."""
        if code := self.experiment().code_folder:
            search_folder(code)
        policy = load_policy(self.require(POLICY_FILE), allow_code=True)
        if self.summary()["format"] == 1 and (
            state := self.last_checkpoint()
        ):  # it did not store this itself
            policy.beyond = Progress(**migrated(state, policy.problem)["progress"]).features_beyond()
        return policy

    def history(self, summary: dict[str, Any] | None = None) -> History:
        """What training and judging saw, from the tables and from the run's `summary`, by default the stored one."""
        summary = summary or self.summary()
        table = read_table(
            self.require(EPISODES), min(summary["episodes"], self.summary(latest=True)["episodes"])
        )
        costs = {name: column for name, column in table.items() if name not in EPISODE_COLUMNS}
        for name, extremes in summary.get("cost_range", {}).items():
            known = costs.get(name, np.zeros(0))
            costs[name] = np.append(known, [end for end in extremes if end not in known])
        seen = summary.get("info_seen") or [
            *summary.get("info_keys", ()),
            *(f"outcome == {text!r}" for text in summary["outcomes"]),
        ]
        return History(
            table["length"],
            costs,
            frozenset(seen),
            summary["env_steps"],
            table["return"],
            summary.get("stopped_by") == "seconds",
        )

    def summary(self, latest: bool = False) -> dict[str, Any]:
        path = self._current(SUMMARY, latest)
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

    def write_summary(self, summary: dict[str, Any], name: str = SUMMARY) -> None:
        self.write(name, json.dumps({"format": FORMAT, **summary}, indent=2, ensure_ascii=False).encode())

    def write(self, name: str, content: bytes) -> None:
        """All or nothing: a reader, or a run that resumes after a crash, sees the old file or the new."""
        path = self.path / name
        partial = path.with_name(f".{path.name}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(path)) from None

    def holds(self, name: str, content: bytes) -> bool:
        return (self.path / name).is_file() and (self.path / name).read_bytes() == content

    def append(self, name: str, content: bytes) -> None:
        with (self.path / name).open("ab") as file:
            file.write(content)

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted((self.path / CHECKPOINTS).glob("update-*.safetensors"))

    def save_checkpoint(self, update: int, state: dict[str, Any]) -> None:
        for name in EPISODES, UPDATES:  # the checkpoint counts on these rows, so they reach the disk first
            with suppress(FileNotFoundError), (self.path / name).open("r+b") as file:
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
