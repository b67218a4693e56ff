"""The Algorithm: the one training loop, behind the command line, Python and Tune alike."""

import atexit
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from math import inf
from pathlib import Path
from time import perf_counter
from typing import Any

import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.tune.utils import deep_update

from rllib_ntk.cluster import remote
from rllib_ntk.cluster.internals import address_lookup
from rllib_ntk.cluster.learner_pool import LearnerLost
from rllib_ntk.cluster.runner_pool import RunnerPool
from rllib_ntk.errors import InputError
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.storage import POLICY_FILE, policy_bytes
from rllib_ntk.policy.threads import threads_for
from rllib_ntk.rllib.config import ConstrainedPGConfig
from rllib_ntk.rllib.module import ConstrainedModule, module_spec
from rllib_ntk.rllib.monitoring import Monitor
from rllib_ntk.rllib.options import EPISODE_CALLBACKS, FROM_A_CHECKPOINT, evaluation_changes, overrides
from rllib_ntk.rllib.playing import PooledPlayer
from rllib_ntk.rllib.results import evaluation_result, training_result
from rllib_ntk.rllib.workers import Workers
from rllib_ntk.runs.evaluation import MAX_EPISODES, evaluate
from rllib_ntk.storage.folder import RunFolder
from rllib_ntk.storage.mirror import folder_at
from rllib_ntk.train.origin import SHAPE, load_origin, shaped_like
from rllib_ntk.train.run import Run, checkpoint_to_resume, record_of

TRIAL_HANDOVER_SECONDS = 600  # Tune may resume a paused trial while its last process is still finishing
ENDLESS_STEPS = 50_000
MODULE_FOLDER = (
    f"learner_group/learner/rl_module/{DEFAULT_MODULE_ID}"  # where RLlib's own checkpoints have it
)

logger = logging.getLogger("rllib_ntk")
_UNSTOPPED: dict[Path, ConstrainedPG] = {}  # the latest to write each folder


class ConstrainedPG(Algorithm):
    """One `train()` is one update: sample, learn, correct, record.

    The run is finished (its policy picked, repaired and judged) when it reaches a stop, or on `stop()`.
    After an update that failed or was interrupted, the next call goes on from the last checkpoint.
    """

    config: ConstrainedPGConfig
    finishes_itself = True  # a caller that wants to choose the moment turns this off, and calls `finish`

    @classmethod
    def get_default_config(cls) -> ConstrainedPGConfig:
        return ConstrainedPGConfig(cls)

    @classmethod
    def default_resource_request(cls, config: Any) -> Any:
        request = super().default_resource_request(config)
        remote.refuse_impossible(request.bundles)  # Tune would wait for ever
        return request

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._consistent = False  # False while an update is under way, and after one that failed
        with ExitStack() as self._held, address_lookup(ray.is_initialized()):
            super().__init__(*args, **kwargs)
            self._held = self._held.pop_all()

    @staticmethod
    def _get_env_id_and_creator(env: Any, config: Any) -> tuple[Any, None]:
        return env, None  # the runners make their environments from the experiment

    def _setup_logdir(self) -> None:
        if self.config.out and not self._storage:
            self._folder = folder_at(self.config.out)
            self._logdir = str(self._folder.path)
        else:
            super()._setup_logdir()
            trial = self._storage
            self._folder = (
                folder_at(trial.trial_fs_path, trial.storage_filesystem) if trial else RunFolder(self.logdir)
            )
        self._held.callback(self._folder.release)

    def setup(self, config: ConstrainedPGConfig) -> None:
        experiment = self.config.to_experiment()
        self.problem, resume = experiment.problem(), self.config.resume or bool(self._storage)
        record_of(experiment)  # what cannot be saved is refused now, not after training
        self._folder.claim(TRIAL_HANDOVER_SECONDS if self._storage or self.config.waits_for_folder else 0)
        settings, origin = experiment.algorithm, None
        if experiment.start_from and resume and self._folder.is_under_way():
            settings = shaped_like(settings, self._folder.experiment(latest=True).algorithm)
        elif experiment.start_from:
            origin = load_origin(experiment.start_from, self.problem)
            settings = shaped_like(settings, origin.architecture)
        elif (
            self.problem.observations.images and resume and self._folder.is_under_way()
        ):  # it may have flattened them
            stored = self._folder.experiment(latest=True).algorithm
            settings = settings.model_copy(
                update={"convolutions": settings.convolutions and stored.convolutions}
            )
        self.experiment = experiment = experiment.model_copy(update={"algorithm": settings.resolved()})
        state = checkpoint_to_resume(self._folder, experiment, resume)
        self.workers = Workers(self.config, experiment, self.problem)
        self._held.callback(self.workers.close)
        self.run = Run(self._folder, experiment, self.problem, self.workers.policy)
        self._held.callback(self.run.recorder.close)
        if state:
            self.set_state(state)
        else:
            with threads_for(self.policy):
                self.run.origin = origin.weights() if origin else None
                self.run.begin(self.workers.start(self.run.origin), self.workers.state())
        self.env_runner_group, self.learner_group = self.workers.runners.group, self.workers.learners.group
        self.spaces, self._consistent = self.workers.spaces, True
        _UNSTOPPED[self.run_folder] = self
        self.monitor = Monitor(self._folder.name, self.problem)
        self._set_up_metrics()
        self.callbacks = [make() for make in force_list(self.config.callbacks_class)]
        self._runners_log = any(
            overrides(self.config, name) for name in (*EPISODE_CALLBACKS, "on_environment_created")
        )
        self._runner_metrics, self._evaluation_metrics = MetricsLogger(root=True), MetricsLogger(root=True)
        self.workers.runners.on_restart = lambda index: self._call_back(
            "on_env_runners_recreated",
            env_runner_group=self.env_runner_group,
            env_runner_indices=[index],
            is_evaluation=False,
        )
        if self.config.log_level != "WARN":
            logger.setLevel(self.config.log_level)
        self._call_back("on_algorithm_init", metrics_logger=self.metrics)

    @property
    def policy(self) -> Policy:
        """The policy as it is being trained; once the run is finished, the one that was judged and saved."""
        return self.run.latest_policy

    @property
    def run_folder(self) -> Path:
        """Where the run is written. For a bucket, its local copy."""
        return self.run.folder.path

    @property
    def done(self) -> bool:
        """Whether one of the stops has been reached."""
        return self.run.progress.reached(self.experiment.stop) is not None

    def step(self) -> dict[str, Any]:
        row = self._recovering(self._update)
        self.monitor.record(row)
        if not row["episodes"] and self._before[0] < ENDLESS_STEPS <= row["env_steps"]:
            logger.warning(
                "No episode has ended in %s steps. If none ever does, set env_config.max_episode_steps.",
                f"{ENDLESS_STEPS:,}",
            )
        if self.done and self.finishes_itself:
            self.finish()
        result = training_result(
            row, self.run.progress, self.experiment.algorithm, self.workers.runners, self._before
        )
        result["env_runners"] |= self._logged_by(self.workers.runners, self._runner_metrics)
        result["done"] = self.done
        result |= self.run.standing(row["worst_margin"])
        if self.config.evaluation_interval and row["update"] % self.config.evaluation_interval == 0:
            result["evaluation"] = self.evaluate()
        return result

    def log_result(self, result: dict[str, Any]) -> None:
        """What the Algorithm's callbacks log goes into this very result."""
        self._call_back("on_train_result", metrics_logger=self.metrics, result=result)
        deep_update(result, self.metrics.compile(), new_keys_allowed=True)
        super(Algorithm, self).log_result(result)

    def _update(self) -> dict[str, Any]:
        self._consistent, self._before = False, (self.run.progress.env_steps, self.run.progress.episodes)
        with threads_for(self.policy):
            row = self.training_step()
        self._consistent = True
        if self.done or self.run.checkpoint_is_due:
            self.run.save(self.workers.state())
        return row

    def _recovering[T](self, action: Callable[[], T]) -> T:
        """Do it from a whole state. If a learner dies, do it again from the last checkpoint, with new learners."""
        restarts = 0
        while True:
            try:
                if not self._consistent:
                    self._load(self.run.last_checkpoint())
                return action()
            except LearnerLost as error:
                self._consistent, restarts = False, restarts + 1
                if restarts > remote.MAX_RESTARTS:
                    raise InputError(
                        f"resources.learners: a learner died {restarts} times in a row. It may be short of "
                        "memory: lower algorithm.batch_steps or algorithm.memory, and resume the run."
                    ) from error
                logger.warning("A learner died. Restarting the learners from the last checkpoint.")

    def training_step(self) -> dict[str, Any]:
        started, sampled_with = perf_counter(), self.workers.policy.weights()
        rollout, metrics = self.workers.update(self.run.progress)
        return self.run.add(sampled_with, rollout, metrics, perf_counter() - started)

    def save_run(self) -> None:
        """Write a checkpoint and the latest policy into the run folder."""
        self.run.save(self._recovering(self.workers.state))

    def finish(self) -> dict[str, Any]:
        """Write the policy that the run stands by, and return its summary."""
        with threads_for(self.policy):
            return self.run.summary or self._recovering(
                lambda: self.run.finish(
                    self.workers.state(), self._runners_as_player(), self.workers.finisher
                )
            )

    def _runners_as_player(self) -> PooledPlayer | None:
        """Where there are remote ones, or the environment may exist only once."""
        wanted = self.workers.runners.actors or self.experiment.resources.envs_per_runner == 1
        return PooledPlayer(self.workers.runners) if wanted else None

    def evaluate(
        self, episodes: int | None = None, guard: bool | None = None, deterministic: bool | None = None
    ) -> dict[str, Any]:
        """Play the current policy on fresh episodes, as `config.evaluation` says unless the arguments do."""
        self._call_back("on_evaluate_start", metrics_logger=self.metrics)
        config, changes, steps = self.config, evaluation_changes(self.config), inf
        if episodes is None and config.evaluation_duration_unit == "timesteps":
            episodes = min(steps := config.evaluation_duration, MAX_EPISODES)
        env_config, seed = (
            self.experiment.env_config | changes.get("env_config", {}),
            changes.get("seed", self.experiment.seed),
        )
        experiment, runners = self.experiment.model_copy(update={"env_config": env_config}), None
        if config.evaluation_num_env_runners or self._runners_log:
            self.eval_env_runner_group = (runners := self.workers.evaluators(experiment)).group
        found = evaluate(
            experiment,
            self.policy,
            config.evaluation_duration if episodes is None else episodes,
            guard,
            seed,
            self.run.history(),
            not changes.get("explore", True) if deterministic is None else deterministic,
            PooledPlayer(runners)
            if runners
            else None
            if "env_config" in changes
            else self._runners_as_player(),
            steps,
            None if "env_config" in changes else self.problem,
        )
        result = evaluation_result(found)
        result["env_runners"] |= self._logged_by(runners, self._evaluation_metrics)
        self._call_back("on_evaluate_end", metrics_logger=self.metrics, evaluation_metrics=result)
        return result

    def _logged_by(self, runners: RunnerPool | None, logger: MetricsLogger) -> dict[str, Any]:
        """What the user's callbacks logged there."""
        if not (runners and self._runners_log):
            return {}
        logger.aggregate(list(runners.call_all("get_metrics").values()))
        return logger.compile()

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> ConstrainedModule | None:
        """A copy of `policy`, as an RLModule."""
        if module_id != DEFAULT_MODULE_ID:
            return None
        module = module_spec(self.experiment, self.problem, self.spaces[module_id]).build()
        module.set_state(self.policy.weights())
        return module

    def get_weights(self, policies: Any = None) -> dict[str, Any]:
        return {DEFAULT_MODULE_ID: self.policy.weights()}

    def set_weights(self, weights: dict[str, Any]) -> None:
        self._recovering(lambda: self.workers.load_weights(weights[DEFAULT_MODULE_ID]))
        self.run.start_over_from_new_weights()

    def _call_back(self, name: str, **kwargs: Any) -> None:
        make_callback(
            name,
            self.callbacks,
            getattr(self.config, f"callbacks_{name}"),
            kwargs={"algorithm": self, **kwargs},
        )

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.run.portable_state(self._recovering(self.workers.state))

    def set_state(self, state: dict[str, Any]) -> None:
        self._load(state)
        self.run.save(self.workers.state())

    def _load(self, state: dict[str, Any]) -> None:
        state = self.run.load_state(state)
        self._consistent = False
        self.workers.load_state(state)
        for rollout in self.run.replay.rewind(self.run.progress.env_steps) if self.run.replays else ():
            self.workers.learners.call("remember", rollout=rollout)
        self.learner_group, self._iteration = self.workers.learners.group, self.run.progress.updates
        self._consistent = True

    def get_checkpointable_components(self) -> list[Any]:
        return []  # `get_state` holds the learner's and the runners' state, as plain values

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """An Algorithm that is built from a checkpoint starts a folder of its own."""
        own: dict[str, Any] = {"out": None, "resume": False, "seed": self.experiment.seed, "start_from": None}
        own["algorithm"] = self.config.algorithm | self.experiment.algorithm.model_dump(
            include={*SHAPE, "warm_up_steps"}
        )
        return (self.config.get_state() | own,), {}

    def save_to_path(self, path: str | Path | None = None, **kwargs: Any) -> str:
        saved = super().save_to_path(_absolute(path) if path else None, **kwargs)
        if os.path.isdir(saved):
            RunFolder(saved).write(POLICY_FILE, policy_bytes(self.policy))
            self.get_module().save_to_path(Path(saved, MODULE_FOLDER))  # type: ignore[union-attr]
        return saved

    def restore_from_path(self, path: str | Path, *args: Any, **kwargs: Any) -> None:
        # Algorithm's own method would go on to send the runners weights and connector states.
        super(Algorithm, self).restore_from_path(_absolute(path), *args, **kwargs)
        self._call_back("on_checkpoint_loaded")

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        self.restore_from_path(checkpoint_dir)

    @classmethod
    def from_checkpoint(cls, path: Any, *args: Any, **kwargs: Any) -> ConstrainedPG:
        token = FROM_A_CHECKPOINT.set(True)
        try:
            return super().from_checkpoint(
                _absolute(path) if isinstance(path, str | Path) else path, *args, **kwargs
            )
        finally:
            FROM_A_CHECKPOINT.reset(token)

    def cleanup(self) -> None:
        with self._held:
            if _UNSTOPPED.get(self.run_folder) is self:
                del _UNSTOPPED[self.run_folder]
                if self._can_save and self.finishes_itself:
                    self.finish()

    @property
    def _can_save(self) -> bool:
        return self._consistent and (ray.is_initialized() or not self.workers.remote)


@atexit.register  # after Ray's own, so it runs while Ray is still up
def _save_unstopped() -> None:
    """A script that never calls `stop()` leaves its latest policy, unjudged, and a checkpoint to resume from."""
    for algorithm in list(_UNSTOPPED.values()):
        if algorithm._can_save and not algorithm.run.summary and algorithm.run_folder.is_dir():
            algorithm.save_run()
        algorithm.finishes_itself = False
        algorithm.cleanup()


def _absolute(path: str | Path) -> str:
    """RLlib takes URIs and absolute paths only."""
    return str(path) if "://" in str(path) else str(Path(path).expanduser().resolve())
