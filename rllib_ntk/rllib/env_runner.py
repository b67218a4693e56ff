"""The EnvRunner: it acts through the guard, and returns steps with their costs and flags."""

import random
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner

from rllib_ntk.learning.batch import Batch
from rllib_ntk.learning.sampler import Sampler
from rllib_ntk.learning.schedule import envs_per_runner
from rllib_ntk.learning.seeds import stream
from rllib_ntk.rllib.module import module_spec
from rllib_ntk.rllib.shipping import relocated

START_STATES = 16


class ConstrainedEnvRunner(EnvRunner):
    """Weights come with each request, so a runner that was restarted cannot act on old ones."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        experiment = self.config.experiment
        self.experiment = experiment = relocated(experiment) if self.worker_index else experiment
        self.sampler: Sampler | None = None
        self.problem = experiment.problem()
        self.env = experiment.make_env()
        self.module = module_spec(experiment, self.problem, self.get_spaces()[DEFAULT_MODULE_ID]).build()

    def __repr__(self) -> str:
        return f"rllib-ntk runner {self.worker_index}"

    def start_states(self) -> np.ndarray:
        """Observations from resets alone: no step is taken before the points hold."""
        return self._sampler(0).start_states(START_STATES)

    def sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        weights: dict[str, np.ndarray] | None = None,
        update: int = 0,
        episodes_so_far: int = 0,
        **kwargs: Any,
    ) -> Batch:
        if weights is not None:
            self.module.policy.load_weights(weights)
        sampler = self._sampler(update)
        sampler.finished = episodes_so_far
        return sampler.sample(num_timesteps, num_episodes or (None if num_timesteps else 1))

    def _sampler(self, update: int) -> Sampler:
        """Seeded by the update at which it is first used, so that a restarted runner does not repeat itself."""
        if self.sampler is None:
            experiment = self.experiment
            seed = stream(experiment.seed, "runner", self.worker_index or 0, update)
            legacy = int(seed.generate_state(1)[0])  # for environments that draw from the global generators
            random.seed(legacy)
            np.random.seed(legacy)
            count = envs_per_runner(experiment.algorithm, experiment.resources.envs_per_runner)
            envs = [self.env, *(experiment.make_env() for _ in range(count - 1))]
            self.sampler = Sampler(envs, self.problem, self.module.policy, seed)
        return self.sampler

    def get_spaces(self) -> dict[str, tuple[Space, Space]]:
        return dict.fromkeys(
            (INPUT_ENV_SPACES, DEFAULT_MODULE_ID), (self.env.observation_space, self.env.action_space)
        )

    def assert_healthy(self) -> None:
        assert self.env is not None

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.sampler.state() if self.sampler else {}

    def set_state(self, state: dict[str, Any]) -> None:
        if state:
            self._sampler(state["finished"]).load_state(state)
        elif self.sampler:  # the state is from before its first step
            for lane in self.sampler.lanes[1:]:
                lane.env.close()
            self.sampler = None

    def stop(self) -> None:
        (self.sampler or self.env).close()
