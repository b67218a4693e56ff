"""The Learner: it takes the gradient steps and computes the kernel, on its own device."""

from typing import Any

import numpy as np
import torch.distributed as dist
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from rllib_ntk.core.team import SOLO, Team
from rllib_ntk.learning.batch import Batch
from rllib_ntk.learning.seeds import stream
from rllib_ntk.learning.trainer import Trainer

Update = tuple[dict[str, Any], dict[str, np.ndarray] | None]
"""An update's figures and, from the first learner, the policy's weights after it."""


class ConstrainedLearner(TorchLearner):
    """RLlib's own `update` is not used: its pipeline adds a phantom step and standardises per shard."""

    def __repr__(self) -> str:
        return f"rllib-ntk learner {self._learner_index}"

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        experiment = self.config.experiment
        team = Team(dist.get_rank(), dist.get_world_size()) if self.config.num_learners > 1 else SOLO
        self.trainer = Trainer(
            self.module[DEFAULT_MODULE_ID].policy,
            experiment.algorithm,
            stream(experiment.seed, "learner"),
            team,
        )
        self.trainer.loss = lambda outputs, steps, plans: self.compute_loss_for_module(
            module_id=module_id,
            config=config,
            batch={"steps": steps, "plans": plans},
            fwd_out={Columns.ACTION_DIST_INPUTS: outputs},
        )
        for name, optimiser in self.trainer.optimisers.items():
            self.register_optimizer(
                module_id=module_id,
                optimizer_name=name,
                optimizer=optimiser.torch_optimiser,
                params=[optimiser.flat],
            )

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: dict[str, Any], fwd_out: dict[str, Tensor]
    ) -> Tensor:
        """The policy's loss, summed over a minibatch. Whatever a subclass adds to it, the points are restored."""
        return self.trainer.policy_loss(fwd_out[Columns.ACTION_DIST_INPUTS], batch["steps"], batch["plans"])

    def _make_modules_ddp_if_necessary(self) -> None:
        """The trainer sums gradients itself: DDP would average uneven shares, and hang on an empty one."""

    def start(self, start_states: np.ndarray) -> Update:
        return self._with_weights(self.trainer.start(start_states))

    def learn(self, batch: Batch) -> Update:
        return self._with_weights(self.trainer.update(batch))

    def _with_weights(self, figures: dict[str, Any]) -> Update:
        return figures, self.trainer.policy.weights() if self.trainer.team.rank == 0 else None
