"""The runners and learners of one run, local or remote, behind the few calls that the training loop makes."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any
from unittest import mock

import ray
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.env_runner_group import EnvRunnerGroup

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.core.team import Team
from rllib_ntk.envs.making import portable
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.learning.batch import Batch
from rllib_ntk.learning.schedule import envs_per_runner, request
from rllib_ntk.rllib.module import module_spec
from rllib_ntk.runs.progress import Progress


class Workers:
    def __init__(self, config: Any, experiment: Experiment, problem: Problem) -> None:
        self.experiment, self.problem = experiment, problem
        config = config.copy(copy_frozen=False)
        config.experiment = experiment.model_copy(update={"env": portable(experiment.env, experiment.folder)})
        config.seed = None  # RLlib would seed the global generators with `seed + index`; see `learning.seeds`
        # The group puts its config in the object store for remote runners, which would start Ray even for none.
        with nullcontext() if config.num_env_runners else mock.patch.object(ray, "put"):
            self.runners = EnvRunnerGroup(config=config, local_env_runner=True)
        self.local_runner = self.runners.local_env_runner
        self.spaces = self.local_runner.get_spaces()
        spec = module_spec(experiment, problem, self.spaces[DEFAULT_MODULE_ID])
        self.learners = config.build_learner_group(rl_module_spec=spec.as_multi_rl_module_spec())
        self.policy = self.local_runner.module.policy  # always holds the latest weights

    def start(self) -> dict[str, Any]:
        starts = self.local_runner.start_states()
        return self._update(lambda learner: learner.start(starts))

    def sample(self, progress: Progress) -> Batch:
        settings, remote = self.experiment.algorithm, self.experiment.resources.env_runners
        envs = envs_per_runner(settings, self.experiment.resources.envs_per_runner)
        steps, episodes = request(settings, bool(self.problem.limits), progress.env_steps, envs)
        common: dict[str, Any] = {
            "num_episodes": episodes,
            "update": progress.updates,
            "episodes_so_far": progress.episodes,
        }
        if not remote:
            return self.local_runner.sample(num_timesteps=steps, **common)
        weights = self.policy.weights()

        def sample(runner: Any) -> Batch:
            share = Team(runner.worker_index - 1, remote).share(steps or 0)
            return runner.sample(num_timesteps=max(1, share.stop - share.start), weights=weights, **common)

        return Batch.join(self.runners.foreach_env_runner(sample, local_env_runner=False))

    def learn(self, batch: Batch) -> dict[str, Any]:
        return self._update(lambda learner: learner.learn(batch))

    def _update(self, call: Callable[[Any], Any]) -> dict[str, Any]:
        figures, weights = next(result for result in self._on_learners(call) if result[1] is not None)
        self.policy.load_weights(weights)
        return figures

    def _on_learners(self, call: Callable[[Any], Any]) -> list[Any]:
        return self.learners._get_results(self.learners.foreach_learner(call))

    def state(self) -> dict[str, Any]:
        runners = self.runners.foreach_env_runner(
            lambda runner: (str(runner.worker_index), runner.get_state())
        )
        return {
            "learner": self._on_learners(lambda learner: learner.trainer.state())[0],
            "runners": dict(runners),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        learner_state, runner_states = state["learner"], state["runners"]
        self._on_learners(lambda learner: learner.trainer.load_state(learner_state))
        self.runners.foreach_env_runner(
            lambda runner: runner.set_state(runner_states.get(str(runner.worker_index), {}))
        )
        self.policy.load_weights(learner_state["policy"])
