"""A sweep's search space as Tune's, and Tune's ways of choosing from it."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np
from ray import tune
from ray.tune.search import Searcher
from ray.tune.search.variant_generator import generate_variants

from rllib_ntk.experiment.sweep import Axis, Sweep
from rllib_ntk.storage.sweeps import TrialRecord


def domain(axis: Axis) -> Any:
    """A list stands for itself."""
    if axis.is_range:
        return (tune.uniform if axis.kind == "uniform" else tune.loguniform)(*axis.values)
    return axis.values


def _space(sweep: Sweep, of_grid: Callable[[list[int]], Any]) -> dict[str, Any]:
    """A list's values may be lists and mappings themselves, so Tune chooses their positions."""
    kinds = {"grid": of_grid, "choice": tune.choice}
    return {
        path: domain(axis) if axis.is_range else kinds[axis.kind](list(range(len(axis.values))))
        for path, axis in sweep.axes.items()
    }


def _values(sweep: Sweep, chosen: dict[str, Any]) -> dict[str, Any]:
    return {
        path: float(chosen[path]) if axis.is_range else axis.values[chosen[path]]
        for path, axis in sweep.axes.items()
    }


def drawn_settings(sweep: Sweep) -> list[dict[str, Any]]:
    """Every point of the grid, `samples` times with new draws. The same file gives the same list."""
    rng, space = np.random.default_rng(0), _space(sweep, tune.grid_search)
    rounds = [
        sorted(
            (found for _, found in generate_variants(space, random_state=rng)),
            key=lambda found: [found[path] for path, axis in sweep.axes.items() if axis.kind == "grid"],
        )
        for _ in range(sweep.file.samples)
    ]
    return [_values(sweep, chosen) for found in rounds for chosen in found]


class OverSeeds(Searcher):
    """Has Optuna choose each setting, runs that on every seed, and tells it their mean score.

    `trials` are the sweep's records, which this adds to. Those that are there already are told or run first.
    """

    def __init__(self, sweep: Sweep, trials: dict[str, TrialRecord], save: Callable[[], None]) -> None:
        from ray.tune.search.optuna import OptunaSearch

        super().__init__("score", "max")
        self.sweep, self.trials, self._save = sweep, trials, save
        self.optuna = OptunaSearch(_space(sweep, tune.choice), "score", "max", seed=len(trials))
        self.waiting = [trial for trial in trials.values() if not trial.finished]
        self._asked: dict[str, list[TrialRecord]] = {}
        records, count = list(trials.values()), len(sweep.seeds)
        for group in (records[start : start + count] for start in range(0, len(records), count)):
            if all(trial.finished for trial in group):
                axes, values = sweep.axes.items(), group[0].parameters
                chosen = {
                    path: values[path] if axis.is_range else axis.values.index(values[path])
                    for path, axis in axes
                }
                self.optuna.add_evaluated_point(chosen, fmean(trial.score for trial in group))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Searcher, ()  # Tune pickles it for a restore that we never ask for

    def save(self, checkpoint_path: str) -> None:
        """sweep.json holds all of its state."""

    def suggest(self, trial_id: str) -> Any:
        if not self.waiting:
            if len(self.trials) >= self.sweep.file.samples * len(self.sweep.seeds):
                return Searcher.FINISHED
            parameters, first = _values(self.sweep, self.optuna.suggest(trial_id)), len(self.trials)
            self.waiting = [
                TrialRecord.numbered(first + i, parameters, seed) for i, seed in enumerate(self.sweep.seeds)
            ]
            self._asked[trial_id] = self.waiting.copy()
            self.trials.update({trial.folder: trial for trial in self.waiting})
            self._save()
        return {"start": self.waiting.pop(0).start()}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Tune may call this before the record is filled in, so it is the bookkeeper that calls `tell`."""

    def tell(self) -> None:
        """Pass on the score of each setting whose seeds have all ended."""
        for name, group in list(self._asked.items()):
            if all(trial.finished or trial.error for trial in group):
                failed = not all(trial.finished for trial in self._asked.pop(name))
                self.optuna.on_trial_complete(
                    name, None if failed else {"score": fmean(each.score for each in group)}, failed
                )
