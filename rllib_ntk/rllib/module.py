"""The RLModule: RLlib's handle on a policy."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Space
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical, TorchDiagGaussian
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.util import log_once

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.policy.guard_gradient import NEVER
from rllib_ntk.train.trainer import build_policy

# Every RLModule builds this deprecated class itself, and then warns the user about it once.
log_once("RLModule(config=[RLModuleConfig object])")


def module_spec(experiment: Experiment, problem: Problem, spaces: tuple[Space, Space]) -> RLModuleSpec:
    """How RLlib is to build the experiment's policy, on each runner and learner."""
    observation_space, action_space = spaces
    model_config = {"problem": problem, "settings": experiment.algorithm, "seed": experiment.seed}
    return RLModuleSpec(ConstrainedModule, observation_space, action_space, model_config=model_config)


class ConstrainedModule(TorchRLModule):
    """Its forward methods take raw observations, and give actions sampled through the guard."""

    def setup(self) -> None:
        self.policy = build_policy(**self.model_config)
        self.action_dist_cls = TorchCategorical if self.policy.problem.actions.single else TorchDiagGaussian

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        return self.policy.weights()  # RLlib's own would round the input scaling to float32

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self.policy.load_weights(state)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        policy, observations = self.policy, batch[Columns.OBS]
        flat = policy.problem.observations.flatten_batch(
            observations.cpu() if torch.is_tensor(observations) else observations
        )
        draw, applied, *_ = policy.decide(flat, policy.rng)
        outputs = {
            Columns.ACTIONS: policy.tensor(np.array(policy.problem.actions.for_env(applied))),
            Columns.ACTION_LOGP: policy.tensor(draw.logp),
        }
        if policy.problem.actions.single:  # a guarded Gaussian is no distribution that RLlib knows
            p = policy.cell_probabilities(flat)
            outputs[Columns.ACTION_DIST_INPUTS] = policy.tensor(
                np.log(p, out=np.full_like(p, NEVER), where=p > 0)
            ).float()
        return outputs
