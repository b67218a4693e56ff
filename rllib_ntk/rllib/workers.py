"""The runners and learners of one run, local or remote, behind the few calls that the training loop makes."""

from collections.abc import Callable
from math import inf
from time import perf_counter
from typing import Any

import ray
import torch
from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_ntk.cluster import internals, remote
from rllib_ntk.cluster.learner_pool import LearnerPool
from rllib_ntk.cluster.runner_pool import RunnerPool
from rllib_ntk.cluster.runtime_env import Importable
from rllib_ntk.cluster.shares import Shares
from rllib_ntk.cluster.startup import ensure_ray
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.envs.making import portable
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.rllib.learner import Update
from rllib_ntk.rllib.module import module_spec
from rllib_ntk.storage.progress import Progress
from rllib_ntk.train.candidates import Weights


class Workers:
    """A run's runners and learners, and the driver's copy of the policy."""

    def __init__(self, config: Any, experiment: Experiment, problem: Problem) -> None:
        self.experiment, self.problem = experiment, problem
        self.remote = bool(config.num_env_runners or config.num_learners)
        self._evaluators: RunnerPool | None = None
        self._given, config = config, _for_workers(config, experiment)
        if config.num_gpus_per_learner and not config.num_learners and not torch.cuda.is_available():
            raise InputError(
                f"resources.gpus_per_learner: it is {config.num_gpus_per_learner:g}, and torch sees no GPU here. "
                "Set it to 0, or set resources.learners to use the GPUs of a cluster."
            )
        if config.num_gpus_per_learner > 1:
            raise InputError(
                "resources.gpus_per_learner: a learner uses one GPU. Set it to 1, and raise learners."
            )
        if self.remote:
            ensure_ray(experiment=experiment)
            remote.require(internals.runner_bundles(config) + internals.learner_bundles(config))
            # In a Tune trial a learner could take a runner's place, unless the runners are up first.
            config.validate_env_runners_after_construction = bool(ray.util.get_current_placement_group())
        self.runners = RunnerPool(config)
        self.spaces = self.runners.local.get_spaces()
        self.policy = self.runners.local.module.policy  # always holds the latest weights
        spec = module_spec(experiment, problem, self.spaces[DEFAULT_MODULE_ID])
        self.learners = LearnerPool(config, spec.as_multi_rl_module_spec())
        self._state: dict[str, Any] | None = None  # until something changes
        self._shares = Shares(self.runners.indices)
        # An agent that replays loses little by acting on weights that are one update old.
        self._overlaps = experiment.algorithm.agent.replays and bool(self.runners.actors)
        self._unlearned: dict[str, Any] = {}  # the keywords of a `learn` that is still to come

    def start(self, origin: Weights | None) -> dict[str, Any]:
        self.learners.start()
        return self._adopt(
            self.learners.call("start", start_states=self.runners.local.start_states(), origin=origin)
        )

    def update(self, progress: Progress) -> tuple[Rollout, dict[str, Any]]:
        """Sample and learn. Where the two overlap, the learners' metrics are those of the rollout before."""
        started, self._state = perf_counter(), None
        metrics: dict[str, Any] = {"learn_seconds": 0.0}

        def learn() -> None:
            began = perf_counter()
            if self._unlearned:
                metrics.update(self._adopt(self.learners.call("learn", **self._unlearned)))
            elif self._overlaps:
                metrics.update(self.learners.call_first("trainer_metrics"))
            self._unlearned = {}
            metrics["learn_seconds"] += perf_counter() - began

        rollout = self._sample(progress, learn)
        self.problem.check_info_keys({*rollout.info_seen, *progress.info_seen})
        self._unlearned = {"rollout": rollout}
        if not self._overlaps:
            learn()
        return rollout, metrics | {"sample_seconds": perf_counter() - started - metrics["learn_seconds"]}

    def _sample(self, progress: Progress, meanwhile: Callable[[], None]) -> Rollout:
        settings = self.experiment.algorithm
        steps, episodes, correlation, _ = settings.agent.request(
            settings.batch_steps, progress.env_steps + settings.head_start, self.experiment.envs_per_runner
        )
        shares = self._shares.of(steps) if steps else dict.fromkeys(self.runners.indices)
        rollouts = self.runners.call(
            "sample",
            {index: {"num_timesteps": share} for index, share in shares.items()},
            meanwhile,
            weights=self.policy.weights() if self.runners.actors else None,
            num_episodes=episodes,
            correlation=correlation * progress.barren,  # elsewhere it leads to poor local optima
            seconds=(self.experiment.stop.seconds or inf) - progress.seconds,
            update=progress.updates,
            episodes_so_far=progress.episodes,
        )
        for index, seconds in self.runners.seconds.items():
            self._shares.note(index, len(rollouts[index]), seconds)
        return Rollout.join(list(rollouts.values()))

    def evaluators(self, experiment: Experiment) -> RunnerPool:
        """Runners of their own for `experiment`, made when first needed. By default it is one, in this process."""
        if self._evaluators is None:
            count = self._given.evaluation_num_env_runners
            self._evaluators = evaluation_runners(self._given, experiment, count)
        return self._evaluators

    def finisher(self, method: str, **keywords: Any) -> Any:
        """Call the first learner's `Finisher`."""
        return self.learners.call_first("finish", step=method, **keywords)

    def _adopt(self, update: Update) -> dict[str, Any]:
        metrics, weights = update
        self.policy.load_weights(weights)
        self._state = None
        return metrics

    def load_weights(self, weights: Weights) -> None:
        self.policy.load_weights(weights)
        self.learners.call("load_weights", weights=weights)
        self._state = None

    def state(self) -> dict[str, Any]:
        if self._state is None:
            runners = self.runners.call_all("get_state")
            self._state = {
                "learner": self.learners.call_first("trainer_state"),
                "runners": {str(index): state for index, state in runners.items()},
            }
            if self._unlearned:
                self._state["unlearned"] = self._unlearned["rollout"].state()
        return self._state

    def load_state(self, state: dict[str, Any]) -> None:
        self._state, left = None, state.get("unlearned")
        self._unlearned = {"rollout": Rollout.from_state(left), "remembered": True} if left else {}
        self.learners.start()
        self.policy.load_weights(self.learners.call("load_trainer_state", state=state["learner"]))
        self.runners.call(
            "set_state",
            {index: {"state": state["runners"].get(str(index), {})} for index in self.runners.indices},
        )

    def close(self) -> None:
        self.learners.close()
        self.runners.close()
        if self._evaluators:
            self._evaluators.close()


def evaluation_runners(config: Any, experiment: Experiment, count: int) -> RunnerPool:
    """`count` remote runners that only play fresh episodes, or for 0 a local one."""
    config = _for_workers(config, experiment)
    config.num_env_runners, config.in_evaluation = count, True
    if count:
        ensure_ray(experiment=experiment)
        remote.require(internals.runner_bundles(config))
    return RunnerPool(config)


def _for_workers(config: Any, experiment: Experiment) -> Any:
    """The user's code appears only in `experiment`, which is unpickled after its folder is made importable."""
    config = config.copy(copy_frozen=False)
    config.env, config.declared = None, {}
    config.create_env_on_local_worker = True  # or the group would wait for a remote runner's spaces
    config.importable = Importable(experiment.code_folder)
    config.experiment = experiment.model_copy(update={"env": portable(experiment.env, experiment.folder)})
    config.seed = None  # RLlib would seed the global generators with `seed + index`; see `collect.seeds`
    return config
