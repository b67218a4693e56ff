"""Running a sweep file on Ray Tune."""

import json
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import TrialScheduler

from rllib_ntk.cluster.startup import ensure_ray, environment
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.experiment.sweep import Sweep, load_sweep
from rllib_ntk.rllib.tuning_folder import SCRATCH, SweepFolder
from rllib_ntk.rllib.tuning_schedulers import scheduler_for
from rllib_ntk.rllib.tuning_search import OverSeeds
from rllib_ntk.rllib.tuning_trial import SweepTrial
from rllib_ntk.storage.sweeps import TrialRecord

RESTARTS = 1  # of a trial whose process or node died; one that fails again is left for --resume


def run_sweep(
    file: str | Path,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    address: str | None = None,
    say: Callable[[str], None] = lambda text: None,
) -> list[dict[str, Any]]:
    """Run every trial that `out` does not hold yet, and return the ranking, best first.

    `out` is runs/NAME by default, after the file. Ctrl-C and SIGTERM save, and then raise KeyboardInterrupt.
    """
    sweep = load_sweep(file)
    folder = SweepFolder(out or Path("runs", Path(file).stem), sweep, resume)
    scheduler = scheduler_for(sweep, folder)
    waiting = [trial for trial in folder.trials.values() if not trial.finished]
    left = len(waiting) + folder.count - len(folder.trials)
    say(f"{left} of {folder.count} trials to run, in {folder.name}.")
    if left:
        _start_ray(sweep, address, waiting or [TrialRecord.numbered(0, sweep.grid()[0], 0)])
        with folder.claimed():
            _tune(sweep, folder, scheduler, waiting, say)
    trials = list(folder.trials.values())
    if sum(trial.finished or bool(trial.error) for trial in trials) < folder.count:
        say(f"Stopped. To go on, repeat the command with --out {folder.name} --resume.")
        raise KeyboardInterrupt
    if not any(trial.finished for trial in trials):
        raise InputError(f"{file}: every trial failed, the first with {trials[0].error}")
    return folder.ranking()


def _start_ray(sweep: Sweep, address: str | None, trials: list[TrialRecord]) -> None:
    def experiment(trial: TrialRecord) -> Experiment:
        return sweep.experiment(trial.parameters, trial.seed)

    def workers(trial: TrialRecord) -> int:
        resources = experiment(trial).resources
        return resources.env_runners + resources.learners

    largest = max(trials, key=workers)
    ensure_ray(address, experiment=experiment(largest))
    # This refuses a trial that this Ray can never hold.
    SweepTrial.of(sweep, "").default_resource_request({"start": largest.start()})


def _tune(
    sweep: Sweep,
    folder: SweepFolder,
    scheduler: TrialScheduler | None,
    trials: list[TrialRecord],
    say: Callable[[str], None],
) -> None:
    for trial in trials:
        trial.error = None
    folder.save()
    folder.clear_scratch()
    searcher = OverSeeds(sweep, folder.trials, folder.save) if sweep.file.searcher != "random" else None
    tuner = tune.Tuner(
        SweepTrial.of(sweep, folder.location),
        param_space={} if searcher else {"start": tune.grid_search([trial.start() for trial in trials])},
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            num_samples=-1 if searcher else 1,
            scheduler=scheduler,
            reuse_actors=True,
            trial_name_creator=_name,
            trial_dirname_creator=_name,
        ),
        run_config=tune.RunConfig(
            name=SCRATCH,
            storage_path=folder.path,
            storage_filesystem=folder.files,
            callbacks=[_Bookkeeper(folder, say, searcher), *_loggers(sweep)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            failure_config=tune.FailureConfig(max_failures=RESTARTS),
            verbose=0,
        ),
    )
    with _quiet(), _sigterm_as_sigint():
        tuner.fit()
    folder.clear_scratch()


def _loggers(sweep: Sweep) -> list[tune.Callback]:
    if "mlflow" not in sweep.file.loggers:
        return []
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    try:
        return [MLflowLoggerCallback(**{"experiment_name": "rllib-ntk"} | sweep.file.loggers["mlflow"])]
    except TypeError as error:
        raise sweep.origins.error(("loggers", "mlflow"), f"loggers: mlflow: {error}.") from None


def _name(trial: Trial) -> str:
    return trial.config["start"]["folder"]


@contextmanager
def _quiet() -> Iterator[None]:
    """Trials keep their own tables and events, and `say` tells how they end. Tune's newer reporter has no silence."""
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with environment({"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_AIR_NEW_OUTPUT": "0"}):
            yield
    finally:
        logger.setLevel(level)


@contextmanager
def _sigterm_as_sigint() -> Iterator[None]:
    """Tune winds down in good order on SIGINT alone, and leaves its handler for it in place."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


class _Bookkeeper(tune.Callback):
    def __init__(self, folder: SweepFolder, say: Callable[[str], None], searcher: OverSeeds | None) -> None:
        self.folder, self.say, self.searcher = folder, say, searcher

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.Callback, ()  # Tune pickles its callbacks for a restore that we never ask for

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        if "summary" in result:
            record = self.folder.trials[str(trial)]
            record.finish(json.loads(result["summary"]))
            self._report(record, _outcome(record))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        record = self.folder.trials[str(trial)]
        # `trial.get_error()` looks in the storage, which Tune has not copied the file to yet.
        traceback = Path(trial.error_file).read_text()
        record.error = traceback.strip().splitlines()[-1].removeprefix("rllib_ntk.errors.")
        self._report(record, f"failed with {record.error}")

    def _report(self, record: TrialRecord, outcome: str) -> None:
        self.folder.save()
        if self.searcher:
            self.searcher.tell()
        values = [
            f"{path}={value:.3g}" if isinstance(value, float) else f"{path}={value}"
            for path, value in (record.parameters | {"seed": record.seed}).items()
        ]
        self.say(f"{record.folder} ({', '.join(values)}): {outcome}")


def _outcome(record: TrialRecord) -> str:
    verdict = "everything met" if record.met else f"{', '.join(record.unmet)} not met"
    played = "no episode ended" if record.mean_return is None else f"return {record.mean_return:.4g}"
    return f"{verdict}, {played}, {'stopped early after ' * record.stopped_early}{record.env_steps:,} steps."
