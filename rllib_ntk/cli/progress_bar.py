"""How far training has come: a bar on a terminal, and a line now and then in a log."""

from time import monotonic
from typing import Any, Self

import rich.progress

from rllib_ntk.cli import printing
from rllib_ntk.experiment.schema import Stop
from rllib_ntk.storage.progress import Progress

LINE_SECONDS = 10


class ProgressBar:
    """How far a run has come toward its nearest stop."""

    def __init__(self, stop: Stop) -> None:
        self.stop, self.console = stop, printing.console(stderr=True)
        self.bar = rich.progress.Progress(
            rich.progress.BarColumn(20),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not self.console.is_terminal,
        )
        self.task = self.bar.add_task("starting", total=1)
        self._line_at = monotonic()

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def say(self, text: str) -> None:
        self.console.print(text)

    def update(self, progress: Progress, row: dict[str, Any]) -> None:
        share = min(1.0, max(progress.shares_of(self.stop).values(), default=0.0))
        parts = [f"{share:.0%}", f"{progress.episodes:,} episodes", f"{progress.env_steps:,} steps"]
        if progress.mean_return is not None:
            parts.append(f"mean return {progress.mean_return:.4g}")
        if progress.fired:
            parts.append(f"guard {progress.guard_rate:.1%}")
        self.bar.update(self.task, completed=share)
        self.phase(", ".join(parts) + ("; finishing" if share == 1 else ""), now=share == 1)

    def phase(self, text: str, now: bool = False) -> None:
        """Show what is going on. A log gets a line only `now`, or if it has had none for a while."""
        self.bar.update(self.task, description=text)
        if self.bar.disable and (now or monotonic() - self._line_at >= LINE_SECONDS):
            self.say(text)
            self._line_at = monotonic()
