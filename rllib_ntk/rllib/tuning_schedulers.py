"""Tune's schedulers, comparing trials by `score` at equal steps, with what they decide kept in sweep.json."""

from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import ray
from ray.exceptions import RayError
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining, TrialScheduler

from rllib_ntk.experiment.sweep import Axis, Sweep
from rllib_ntk.rllib.tuning_folder import SweepFolder
from rllib_ntk.rllib.tuning_search import domain
from rllib_ntk.train.run import identity

_COMPARISON = {"time_attr": "env_steps", "metric": "score", "mode": "max"}


def scheduler_for(sweep: Sweep, folder: SweepFolder) -> TrialScheduler | None:
    """The Tune scheduler that the file asks for, if any."""
    wanted = sweep.file.scheduler
    if wanted is None:
        return None
    if wanted.kind == "asha":
        return EarlyStopping(wanted.env_steps, folder)
    _require_one_shape(sweep)
    return Population(wanted.env_steps, sweep.axes, folder)


class EarlyStopping(ASHAScheduler):
    """At each doubling of the steps, a trial below the median of those that got there before it is stopped."""

    def __init__(self, env_steps: int, folder: SweepFolder) -> None:
        super().__init__(grace_period=env_steps, max_t=10**15, reduction_factor=2, **_COMPARISON)
        self.folder = folder
        for steps, scores in self._brackets[0]._rungs:
            scores.update(folder.rungs.get(str(steps), {}))
            folder.rungs[str(steps)] = scores

    def on_trial_add(self, controller: Any, trial: Trial) -> None:
        super().on_trial_add(controller, _by_name(trial))

    def on_trial_result(self, controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        record, compared = self.folder.trials[str(trial)], self._comparisons()
        record.stopped_early |= super().on_trial_result(controller, _by_name(trial), result) == self.STOP
        if self._comparisons() > compared:
            self.folder.save()
        if record.stopped_early:
            trial.temporary_state.ray_actor.stop_early.remote()  # its next step finishes the run
        return self.CONTINUE

    def on_trial_complete(self, controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        """The base class would compare the trial once more."""

    def _comparisons(self) -> int:
        return sum(map(len, self.folder.rungs.values()))


def _by_name(trial: Trial) -> Any:
    """Tune's ids are new after a resume, and names are not."""
    return SimpleNamespace(trial_id=str(trial))


class Population(PopulationBasedTraining):
    """A trial in the worst quarter goes on from one in the best, with that one's parameters a little changed."""

    def __init__(self, env_steps: int, axes: dict[str, Axis], folder: SweepFolder) -> None:
        self.axes, self.folder = axes, folder
        super().__init__(
            perturbation_interval=env_steps,
            hyperparam_mutations={
                "start": {"parameters": {path: domain(axis) for path, axis in axes.items()}}
            },
            custom_explore_fn=self._within_ranges,
            log_config=False,
            **_COMPARISON,
        )

    def _within_ranges(self, config: dict[str, Any]) -> dict[str, Any]:
        parameters = config["start"]["parameters"]
        for path, axis in self.axes.items():
            if axis.is_range:
                parameters[path] = min(max(float(parameters[path]), axis.values[0]), axis.values[1])
        return config

    def on_trial_result(self, controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if "env_steps" not in result:
            return self.CONTINUE
        decision = super().on_trial_result(controller, trial, result)
        if decision == self.PAUSE:
            _hand_over(trial)
        return decision

    def _exploit(self, controller: Any, trial: Trial, better: Trial) -> None:
        _hand_over(trial)
        super()._exploit(controller, trial, better)
        record, start = self.folder.trials[str(trial)], trial.config["start"]
        record.parameters, record.seed = start["parameters"], start["seed"]
        record.cloned += 1
        self.folder.save()


def _hand_over(trial: Trial) -> None:
    with suppress(RayError):  # Tune finds a dead actor by itself
        ray.get(trial.temporary_state.ray_actor.hand_over.remote())


def _require_one_shape(sweep: Sweep) -> None:
    start = sweep.grid()[0]
    for path, axis in sweep.axes.items():
        first, *others = (identity(sweep.experiment(start | {path: value}, 0)) for value in axis.values)
        if path.startswith("resources") or any(other != first for other in others):
            raise sweep.origins.error(
                ("search", path),
                f"search: {path}: pbt copies one trial into another, so this must be the same in all. "
                "Move it to `set`, or use `kind: asha`.",
            )
