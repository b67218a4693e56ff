"""The EnvRunner: it acts through the guard, and returns steps with their costs and flags."""

import random
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner

from rllib_ntk.cluster.runtime_env import relocated
from rllib_ntk.collect import collector_for
from rllib_ntk.collect.collector import Collector, Copies, Request
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.collect.seeds import stream
from rllib_ntk.rllib.module import module_spec

START_STATES = 16


class ConstrainedEnvRunner(EnvRunner):
    """Weights come with each request, so a runner that was restarted cannot act on old ones."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        experiment = self.config.experiment
        self.experiment = experiment = relocated(experiment) if self.worker_index else experiment
        self.collector: Collector | None = None
        self.problem = experiment.problem()
        self.envs = Copies(lambda number: experiment.make_env())
        self.env = self.envs[0]
        self.module = module_spec(experiment, self.problem, self.get_spaces()[DEFAULT_MODULE_ID]).build()

    def __repr__(self) -> str:
        return f"rllib-ntk runner {self.worker_index}"

    def start_states(self) -> np.ndarray:
        """Observations from resets alone: no step is taken before the points hold."""
        return self._collector(0).start_states(START_STATES)

    def sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        weights: dict[str, np.ndarray] | None = None,
        correlation: float = 0.0,
        update: int = 0,
        episodes_so_far: int = 0,
        **kwargs: Any,
    ) -> Rollout:
        if weights is not None:
            self.module.policy.load_weights(weights)
        collector = self._collector(update)
        collector.finished = episodes_so_far
        return collector.sample(
            Request(num_timesteps, num_episodes or (None if num_timesteps else 1), correlation)
        )

    def _collector(self, update: int) -> Collector:
        """Seeded by the update at which it is first used, so that a restarted runner does not repeat itself."""
        if self.collector is None:
            experiment = self.experiment
            seed = stream(experiment.seed, "runner", self.worker_index or 0, update)
            legacy = int(seed.generate_state(1)[0])  # for environments that draw from the global generators
            random.seed(legacy)
            np.random.seed(legacy)
            self.collector = collector_for(
                self.envs, experiment.envs_per_runner, self.problem, self.module.policy, seed
            )
        return self.collector

    def get_spaces(self) -> dict[str, tuple[Space, Space]]:
        return dict.fromkeys(
            (INPUT_ENV_SPACES, DEFAULT_MODULE_ID), (self.env.observation_space, self.env.action_space)
        )

    def assert_healthy(self) -> None:
        assert self.env is not None

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.collector.state() if self.collector else {}

    def set_state(self, state: dict[str, Any]) -> None:
        if state:
            self._collector(state["finished"]).load_state(state)
        else:  # it is from before the first step
            self.collector = None

    def stop(self) -> None:
        self.envs.close()
