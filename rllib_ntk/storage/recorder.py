"""Write a run's tables and TensorBoard events as it goes, and rewind them when it resumes."""

import csv
import io
import time
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.errors import InputError
from rllib_ntk.storage.folder import RunFolder
from rllib_ntk.storage.progress import Progress
from rllib_ntk.storage.tables import (
    EPISODES,
    METRICS,
    UPDATES,
    csv_bytes,
    episode_header,
    episode_rows,
    update_row,
)


class Recorder:
    """Writes each update into the tables, TensorBoard and the run's `progress`."""

    def __init__(self, folder: RunFolder, problem: Problem) -> None:
        self.folder, self.problem = folder, problem
        self.progress = Progress()
        self._events: EventsWriter | None = None

    def begin(self, metrics: dict[str, Any]) -> None:
        """The headers, and update 0."""
        row = update_row(self.problem, self.progress, metrics)
        self.folder.write(EPISODES, csv_bytes([episode_header(self.problem, outcomes=False)]))
        self.folder.write(UPDATES, csv_bytes([row.keys(), row.values()]))
        self._log(row)

    def add(self, rollout: Rollout, metrics: dict[str, Any], seconds: float) -> dict[str, Any]:
        """Record an update. Returns its row of updates.csv."""
        outcomes = bool(self.progress.outcomes)
        if not outcomes and any(episode.outcome is not None for episode in rollout.episodes):
            self._keep_episodes(self.progress.episodes, outcomes := True)
        self.folder.append(EPISODES, csv_bytes(episode_rows(rollout, self.progress, outcomes)))
        conflicts = int((rollout.fired != rollout.kept).any(1).sum())
        metrics = metrics | {"guard_rate": float(rollout.acted.mean()), "conflicts": conflicts}
        self.progress.add(self.problem, rollout, metrics, seconds)
        row = update_row(self.problem, self.progress, metrics)
        self.folder.append(UPDATES, csv_bytes([row.values()]))
        self._log(row)
        return row

    def rewind(self, progress: Progress) -> None:
        """Drop the rows that were written after a checkpoint, since the run is about to make them again."""
        updates = self._first_rows(UPDATES, progress.updates + 1)
        self._keep_episodes(progress.episodes, bool(progress.outcomes))
        header = [*updates[0], *(name for name in METRICS if name not in updates[0])]  # format 1 had fewer
        self.folder.write(
            UPDATES, csv_bytes([header, *(row + [""] * (len(header) - len(row)) for row in updates[1:])])
        )
        self.progress = progress
        self.close()

    def tables(self) -> dict[str, bytes]:
        return {name: (self.folder.path / name).read_bytes() for name in (EPISODES, UPDATES)}

    def _keep_episodes(self, count: int, outcomes: bool) -> None:
        header = episode_header(self.problem, outcomes)
        rows = [[*row, ""][: len(header)] for row in self._first_rows(EPISODES, count)[1:]]
        self.folder.write(EPISODES, csv_bytes([header, *rows]))

    def _first_rows(self, name: str, count: int) -> list[list[str]]:
        """With the header."""
        content = self.folder.require(name).read_bytes()
        whole_lines = content[: content.rfind(b"\n") + 1].decode()
        rows = list(csv.reader(io.StringIO(whole_lines, newline="")))[: count + 1]
        if len(rows) <= count:
            raise InputError(
                f"{self.folder.path / name} is truncated: the checkpoint counts {count} rows, and it has "
                f"{max(len(rows) - 1, 0)}. Copy the run folder again, whole."
            )
        return rows

    def _log(self, row: dict[str, Any]) -> None:
        """In this thread: a writer's own would die unseen on a full disk, and leave this one waiting for it."""
        step = row["env_steps"]
        if self._events is None:
            self._events = EventsWriter(str(self.folder.path / "events"), f".{time.time_ns()}")
            # After a rewind, this hides the events that are about to be written again.
            self._events.write_event(Event(step=step, session_log=SessionLog(status=SessionLog.START)))
        scalars = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in row.items()
            if value is not None and name != "env_steps"
        ]
        self._events.write_event(Event(wall_time=time.time(), step=step, summary=Summary(value=scalars)))
        self._events.flush()

    def close(self) -> None:
        if self._events is not None:
            events, self._events = self._events, None
            events.close()
