"""The loop around the Algorithm that the command line runs: to the stop, or to a signal."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from os import PathLike
from types import FrameType
from typing import Any, Self

from rllib_ntk.cluster.startup import ensure_ray
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.rllib.algorithm import ConstrainedPG
from rllib_ntk.rllib.config import ConstrainedPGConfig
from rllib_ntk.storage.locations import redacted
from rllib_ntk.storage.progress import Progress

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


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
        if algorithm.run.progress.updates:
            say(f"Resuming after update {algorithm.run.progress.updates}.")
        try:
            while not (algorithm.done or signals.received):
                row = algorithm.train()
                on_update(algorithm.run.progress, row)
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
    """The first signal is noted, so that the update can end. The second interrupts, and a third kills."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.patient = True
        self._before: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._handle) for number in _SIGNALS}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.received, was_patient, self.patient = number, self.patient, False
        if not was_patient:
            for each in _SIGNALS:
                signal.signal(each, signal.SIG_DFL)
            raise KeyboardInterrupt
