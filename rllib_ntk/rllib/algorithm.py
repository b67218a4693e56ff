"""The Algorithm: the one training loop, behind the command line, Python and Tune alike."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.utils import force_list

from rllib_ntk.experiment.loading import dump_experiment
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.storage import POLICY_FILE, policy_bytes
from rllib_ntk.rllib.config import ConstrainedPGConfig
from rllib_ntk.rllib.startup import ensure_ray, without_address_lookup
from rllib_ntk.rllib.workers import Workers
from rllib_ntk.runs.folder import RunFolder
from rllib_ntk.runs.run import Run, checkpoint_to_resume

SMALL_NETWORK = 1_000_000  # weights; below this, handing work to other threads costs more than it saves


class ConstrainedPG(Algorithm):
    """One `train()` is one update: sample, learn, correct, record.

    The run is finished (its policy picked, repaired and judged) when it reaches a stop, or on `stop()`.
    """

    config: ConstrainedPGConfig
    finishes_itself = True  # a caller that wants to choose the moment turns this off, and calls `finish`

    @classmethod
    def get_default_config(cls) -> ConstrainedPGConfig:
        return ConstrainedPGConfig(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._consistent = False  # False while an update is under way, and after one that failed
        with without_address_lookup():
            super().__init__(*args, **kwargs)

    @staticmethod
    def _get_env_id_and_creator(env: Any, config: Any) -> tuple[Any, None]:
        return env, None  # the runners make their environments from the experiment

    def _setup_logdir(self) -> None:
        if self.config.out and not self._storage:
            self._logdir = str(RunFolder(self.config.out).path)
        else:
            super()._setup_logdir()

    def setup(self, config: ConstrainedPGConfig) -> None:
        experiment = self.config.to_experiment()
        self.experiment = experiment = experiment.model_copy(
            update={"algorithm": experiment.algorithm.resolved()}
        )
        self.problem = experiment.problem()
        dump_experiment(experiment)  # what cannot be saved is refused now, not after training
        folder = RunFolder(self._storage.trial_fs_path if self._storage else self.logdir)
        state = checkpoint_to_resume(folder, experiment, self.config.resume or bool(self._storage))
        if experiment.resources.env_runners or experiment.resources.learners:
            ensure_ray(experiment=experiment)
        self.workers = Workers(self.config, experiment, self.problem)
        self.env_runner_group, self.learner_group = self.workers.runners, self.workers.learners
        self.spaces = self.workers.spaces
        self.run = Run(folder, experiment, self.problem, self.workers.policy)
        if state:
            self._load(state)
        else:
            with self._threads():
                self.run.begin(self.workers.start())
            self.run.save(self.workers.state())
        self._consistent = True
        self._set_up_metrics()
        self.callbacks = [make() for make in force_list(self.config.callbacks_class)]
        self._call_back("on_algorithm_init", metrics_logger=self.metrics)

    @property
    def policy(self) -> Policy:
        """The policy as it is being trained."""
        return self.workers.policy

    @property
    def run_folder(self) -> Path:
        return self.run.folder.path

    @property
    def done(self) -> bool:
        return self.run.progress.reached(self.experiment.stop) is not None

    def step(self) -> dict[str, Any]:
        self._consistent = False
        with self._threads():
            row = self.training_step()
        self._consistent = True
        if self.done and self.finishes_itself:
            self.finish()
        elif self.run.checkpoint_is_due:
            self.run.save(self.workers.state())
        return self._result(row)

    def training_step(self) -> dict[str, Any]:
        started, sampled_with = perf_counter(), self.policy.weights()
        batch = self.workers.sample(self.run.progress)
        self.problem.check_info_keys({*batch.info_keys, *self.run.progress.info_keys})
        sampled = perf_counter()
        figures = self.workers.learn(batch)
        figures |= {"sample_seconds": sampled - started, "learn_seconds": perf_counter() - sampled}
        return self.run.add(sampled_with, batch, figures, perf_counter() - started)

    def save_run(self) -> None:
        self.run.save(self.workers.state())

    def finish(self) -> dict[str, Any]:
        """Write the policy that the run stands by, and return its summary."""
        with self._threads():
            return self.run.summary or self.run.finish(self.workers.state())

    def _result(self, row: dict[str, Any]) -> dict[str, Any]:
        """The row of updates.csv, and RLlib's usual keys. A figure that does not apply is NaN."""
        progress, nan = self.run.progress, float("nan")
        runners = {
            "episode_return_mean": fmean(progress.returns or [nan]),
            "episode_return_min": min(progress.returns, default=nan),
            "episode_return_max": max(progress.returns, default=nan),
            "episode_len_mean": fmean(progress.lengths or [nan]),
            "num_episodes_lifetime": progress.episodes,
            "num_env_steps_sampled_lifetime": progress.env_steps,
        }
        figures = {name: nan if value is None else value for name, value in row.items()}
        return figures | {
            "env_runners": runners,
            "num_env_steps_sampled_lifetime": progress.env_steps,
            "done": self.done,
        }

    @contextmanager
    def _threads(self) -> Iterator[None]:
        before = torch.get_num_threads()
        small = sum(weight.numel() for weight in self.policy.parameters()) < SMALL_NETWORK
        torch.set_num_threads(1 if small else before)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def _call_back(self, name: str, **kwargs: Any) -> None:
        make_callback(
            name,
            self.callbacks,
            getattr(self.config, f"callbacks_{name}"),
            kwargs={"algorithm": self, **kwargs},
        )

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.run.state(self.workers.state()) | {"tables": self.run.recorder.tables()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._load(state)
        self.run.save(self.workers.state())
        self._consistent = True

    def _load(self, state: dict[str, Any]) -> None:
        self.run.load_state(state)
        self.workers.load_state(state)
        self._iteration = self.run.progress.updates

    def get_checkpointable_components(self) -> list[Any]:
        return []  # `get_state` holds the learner's and the runners' state, as plain values

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """An Algorithm that is built from a checkpoint starts a folder of its own."""
        return (self.config.get_state() | {"out": None, "resume": False, "seed": self.experiment.seed},), {}

    def save_to_path(self, path: str | Path | None = None, **kwargs: Any) -> str:
        saved = super().save_to_path(_absolute(path) if path else None, **kwargs)
        if os.path.isdir(saved):
            RunFolder(saved).write(POLICY_FILE, policy_bytes(self.policy))
        return saved

    def restore_from_path(self, path: str | Path, *args: Any, **kwargs: Any) -> None:
        # Algorithm's own method would go on to send the runners weights and connector states.
        super(Algorithm, self).restore_from_path(_absolute(path), *args, **kwargs)

    @classmethod
    def from_checkpoint(cls, path: Any, *args: Any, **kwargs: Any) -> "ConstrainedPG":
        return super().from_checkpoint(
            _absolute(path) if isinstance(path, str | Path) else path, *args, **kwargs
        )

    def cleanup(self) -> None:
        try:
            if self._consistent and self.finishes_itself:
                self.finish()
        finally:
            self._consistent = False
            self.run.recorder.close()
            super().cleanup()


def _absolute(path: str | Path) -> str:
    """RLlib takes URIs and absolute paths only."""
    return str(path) if "://" in str(path) else str(Path(path).expanduser().resolve())
