"""The last changes to a run's network, made where the learner is. Weights and states come and go as arrays."""

from typing import Any

import numpy as np
import torch

from rllib_ntk.collect.seeds import stream
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.enforce.distillation import Distillation
from rllib_ntk.enforce.teaching import Memory
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.train.candidates import Weights
from rllib_ntk.train.trainer import build_policy
from rllib_ntk.verify.proof import Proof
from rllib_ntk.verify.repair import repair


class Finisher:
    """Gradient steps and kernels are on `device`. Proofs are about the CPU's arithmetic, so they stay there."""

    def __init__(self, experiment: Experiment, problem: Problem, device: torch.device) -> None:
        self.settings, self.seed = experiment.algorithm, experiment.seed
        self.policy = build_policy(problem, self.settings).to(device)
        self.on_cpu = self.policy if device.type == "cpu" else build_policy(problem, self.settings)
        self.memory = Memory(self.on_cpu, self.settings.memory)

    def begin(self, memory: dict[str, Any], beyond: dict[int, tuple[float, float]]) -> None:
        """With the state of the run's `Memory`, and its policy's `beyond`."""
        self.memory.load_state(memory)
        self.on_cpu.beyond, self.rng = beyond, np.random.default_rng(stream(self.seed, "repair"))

    def start_distilling(self, weights: Weights, env_steps: int) -> bool:
        """Whether there is anything to teach."""
        self.policy.load_weights(weights)
        self.distillation = Distillation(self.policy, self.memory, self.settings.margin, env_steps, self.rng)
        return self.distillation.steps > 0

    def distil(self, explored: np.ndarray | None) -> Weights | None:
        """The weights after one more round, or None if it has failed."""
        return self.policy.weights() if self.distillation.round(explored) else None

    def repair(self, weights: Weights) -> tuple[Weights, dict[str, Proof]]:
        self.on_cpu.load_weights(weights)
        proofs = repair(self.on_cpu, self.settings, self.memory, self.rng, self.policy)
        return self.on_cpu.weights(), proofs
