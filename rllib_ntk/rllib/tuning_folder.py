"""A sweep's folder or bucket, and sweep.json in it, which with the trials' own checkpoints is all that resuming needs.

Tune's own snapshots are not used: they are pickles, are not written atomically, and leave the scheduler out.
"""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow.fs import FileSelector, FileSystem, LocalFileSystem

from rllib_ntk.errors import InputError
from rllib_ntk.experiment.sweep import Axis, Sweep
from rllib_ntk.rllib.tuning_search import drawn_settings
from rllib_ntk.storage.locations import redacted, scrubbed
from rllib_ntk.storage.mirror import folder_at
from rllib_ntk.storage.sweeps import SWEEP, SWEEP_FORMAT, TrialRecord, ranking

SCRATCH = ".tune"  # Tune's files, and the checkpoints that PBT copies; gone when the sweep ends


class SweepFolder:
    """A sweep's trials and their ranking, on a disk or in a bucket."""

    def __init__(self, out: str | PathLike[str], sweep: Sweep, resume: bool) -> None:
        """Refuses to overwrite anything, or to go on with another sweep's trials."""
        self.location = str(out).rstrip("/") if "://" in str(out) else str(Path(out).expanduser().resolve())
        self.name = redacted(self.location)
        self.fingerprint = _fingerprint(sweep)
        self.rungs: dict[str, dict[str, float]] = {}  # early stopping's scores: by steps, then by trial
        # Seed by seed, so that early stopping soon has every setting to compare with.
        starts = product(sweep.seeds, drawn_settings(sweep) if sweep.file.searcher == "random" else ())
        records = (
            TrialRecord.numbered(number, parameters, seed) for number, (seed, parameters) in enumerate(starts)
        )
        self.trials, self._sweep = {record.folder: record for record in records}, sweep
        self.count = len(self.trials) or sweep.file.samples * len(sweep.seeds)
        try:
            self.files, self.path = _file_system(self.location)
            self._open(resume)
        except (OSError, pyarrow.ArrowException) as error:
            reason = scrubbed(str(error), self.location)
            raise InputError(f"--out: cannot use {self.name} ({reason}). Choose another.") from None

    def _open(self, resume: bool) -> None:
        found = self.files.get_file_info(FileSelector(self.path, allow_not_found=True))
        names = {file.base_name for file in found if not file.base_name.startswith(".")}
        if SWEEP in names and resume:
            self._load()
        elif SWEEP in names:
            raise InputError(
                f"{self.name} already holds a sweep. Continue it with --resume, or choose another --out."
            )
        elif names:
            raise InputError(f"{self.name} is not empty, and holds no {SWEEP}. Choose another --out.")

    def _load(self) -> None:
        with self.files.open_input_stream(f"{self.path}/{SWEEP}") as file:
            content = file.read()
        try:
            stored = json.loads(content)
            if stored["format"] > SWEEP_FORMAT:
                raise InputError(f"{self.name} is from a newer version of rllib-ntk. Upgrade rllib-ntk.")
            if stored["fingerprint"] != _fingerprint(self._sweep, stored["format"]):
                raise InputError(
                    f"{self.name} holds a sweep whose file or experiment was different. "
                    "Change it back, or choose another --out."
                )
            records = (TrialRecord(**trial) for trial in stored["trials"])
            self.trials, self.rungs = {record.folder: record for record in records}, stored["rungs"]
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.name}/{SWEEP} is damaged ({error}). Choose another --out.") from None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps a second process from resuming a sweep that is still running."""
        folder = folder_at(self.location)
        folder.claim()
        try:
            yield
        finally:
            folder.release()

    def ranking(self) -> list[dict[str, Any]]:
        return ranking(list(self.trials.values()))

    def save(self) -> None:
        """All or nothing."""
        content = {
            "format": SWEEP_FORMAT,
            "finished": sum(trial.finished for trial in self.trials.values()) == self.count,
            "ranking": self.ranking(),
            "trials": [asdict(trial) for trial in self.trials.values()],
            "rungs": {steps: scores for steps, scores in self.rungs.items() if scores},
            "fingerprint": self.fingerprint,
        }
        partial = f"{self.path}/.{SWEEP}.partial"
        self.files.create_dir(self.path)
        with self.files.open_output_stream(partial) as file:
            file.write(json.dumps(content, indent=2, ensure_ascii=False).encode())
        self.files.move(partial, f"{self.path}/{SWEEP}")

    def clear_scratch(self) -> None:
        with suppress(OSError):
            self.files.delete_dir(f"{self.path}/{SCRATCH}")


def _file_system(location: str) -> tuple[FileSystem, str]:
    return FileSystem.from_uri(location) if "://" in location else (LocalFileSystem(), location)


def _fingerprint(sweep: Sweep, stored_format: int = SWEEP_FORMAT) -> str:
    """Of what decides the trials' results. Where the files lie, and how many cores a trial has, may change."""
    base = sweep.base
    content = [
        base.model_dump(mode="json", exclude={"folder", "constraints", "budgets"}, exclude_unset=True),
        [entry.to_json() for entry in (*base.constraints, *base.budgets)],
        _settings_of_format_1(sweep) if stored_format == 1 else [sweep.file.samples, sweep.file.searcher],
        sweep.file.model_dump(mode="json", include={"seeds", "search", "scheduler"}),
    ]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _settings_of_format_1(sweep: Sweep) -> list[dict[str, Any]]:
    """Its fingerprint covers the values, as they were drawn then."""
    rng = np.random.default_rng(0)

    def drawn(axis: Axis) -> Any:
        if axis.kind == "log_uniform":
            return math.exp(rng.uniform(*np.log(axis.values)))
        return (
            float(rng.uniform(*axis.values)) if axis.is_range else axis.values[rng.integers(len(axis.values))]
        )

    points = sweep.grid() * sweep.file.samples
    return [
        point | {path: drawn(axis) for path, axis in sweep.axes.items() if axis.kind != "grid"}
        for point in points
    ]
