"""The loop around the Algorithm that the command line runs: to the stop, or to a signal."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from os import PathLike
from time import monotonic
from types import FrameType
from typing import Any, Self

from rllib_ntk.cluster.startup import ensure_ray
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.rllib.algorithm import ConstrainedPG
from rllib_ntk.rllib.config import ConstrainedPGConfig
from rllib_ntk.storage.locations import redacted
from rllib_ntk.storage.progress import Progress

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
PATIENCE_SECONDS = 15  # for the update to end, after a signal
STUCK_SECONDS = 60


def train(
    experiment: Experiment,
    out: str | PathLike[str],
    resume: bool = False,
    address: str | None = None,
    dashboard: bool = False,
    on_update: Callable[[Progress, dict[str, Any]], None] = lambda progress, row: None,
    say: Callable[[str], None] = lambda text: None,
    on_phase: Callable[[str], None] = lambda text: None,
) -> dict[str, Any]:
    """Train into the folder or bucket `out`, and return the run's summary.

    After Ctrl-C or SIGTERM the summary has `finished: False`, and the signal's number as `interrupted`.
    """
    wants_ray = address or dashboard or "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    if wants_ray and (advice := ensure_ray(address, dashboard, experiment)):
        say(advice)
    config = ConstrainedPGConfig.from_experiment(experiment).run(out=out, resume=resume)
    algorithm: ConstrainedPG = config.build_algo()
    algorithm.finishes_itself, algorithm.run.on_phase = False, on_phase
    with ExitStack() as stack:
        stack.callback(algorithm.stop)
        signals = stack.enter_context(_Signals())  # only now, since starting Ray sets a handler of its own
        watchdog = stack.enter_context(_Watchdog(say))
        if algorithm.run.progress.updates:
            say(f"Resuming after update {algorithm.run.progress.updates}.")
        try:
            while not (algorithm.done or signals.received):
                row = algorithm.train()
                watchdog.reset()
                on_update(algorithm.run.progress, row)
            watchdog.end()
            algorithm.save_run()
            signals.patient = False  # judging can take a while, and there is nothing left to lose
            if not signals.received:
                return algorithm.finish()
        except KeyboardInterrupt:
            pass
        summary = algorithm.run.folder.summary(latest=True)
        say(
            f"Stopped, with a checkpoint at update {summary['updates']}. "
            f"To go on, repeat the command with --out {redacted(str(out))} --resume."
        )
        return summary | {"interrupted": int(signals.received or signal.SIGINT)}


class _Signals:
    """The first signal is noted, so that the update can end. The second interrupts, and a third kills.

    If the update does not end soon, the second is sent from here.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self.patient = True
        self._before: dict[signal.Signals, Any] = {}
        self._timer: threading.Timer | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._handle) for number in _SIGNALS}
        return self

    def __exit__(self, *error: object) -> None:
        if self._timer:
            self._timer.cancel()
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.received, was_patient, self.patient = number, self.patient, False
        if not was_patient:
            for each in _SIGNALS:
                signal.signal(each, signal.SIG_DFL)
            raise KeyboardInterrupt
        self._timer = threading.Timer(PATIENCE_SECONDS, signal.pthread_kill, (threading.get_ident(), number))
        self._timer.start()


class _Watchdog:
    """Says where the main thread is, once, if an update takes far longer than the last one did."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say, self._thread, self._ended = say, threading.get_ident(), threading.Event()
        self._since, self._usual = monotonic(), 0.0

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.end()

    def end(self) -> None:
        self._ended.set()

    def reset(self) -> None:
        self._usual, self._since = monotonic() - self._since, monotonic()

    def _watch(self) -> None:
        while not self._ended.wait(STUCK_SECONDS / 10):
            if (waited := monotonic() - self._since) > max(STUCK_SECONDS, 10 * self._usual):
                frame = sys._current_frames()[self._thread]
                where = f"{frame.f_code.co_name} ({frame.f_code.co_filename}, line {frame.f_lineno})"
                self.say(
                    f"No update has ended for {waited:.0f} s, and the run is in {where}. Ctrl-C stops it."
                )
                return
