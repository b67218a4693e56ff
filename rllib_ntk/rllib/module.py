"""The RLModule: RLlib's handle on a policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import tree
from gymnasium.spaces import Space
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical, TorchDiagGaussian
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.util import log_once

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.policy.deciding import Decision
from rllib_ntk.policy.guard_gradient import NEVER, guarded_log_probabilities
from rllib_ntk.spaces.parts import Part
from rllib_ntk.train.trainer import build_policy

# Every RLModule builds this deprecated class itself, and then warns the user about it once.
log_once("RLModule(config=[RLModuleConfig object])")


def module_spec(experiment: Experiment, problem: Problem, spaces: tuple[Space, Space]) -> RLModuleSpec:
    """How RLlib is to build the experiment's policy, on each runner and learner."""
    observation_space, action_space = spaces
    model_config = {"problem": problem, "settings": experiment.algorithm, "seed": experiment.seed}
    return RLModuleSpec(ConstrainedModule, observation_space, action_space, model_config=model_config)


class ConstrainedModule(TorchRLModule):
    """Its forward methods take raw observations, and go through the guard.

    A batch also has `action_mask` if the environment's is not in the observation, and `memory` if constraints
    remember. `next_memory` then comes back, and `policy.problem.observations.first_memory` is the first.
    """

    def setup(self) -> None:
        problem, settings, seed = (self.model_config[key] for key in ("problem", "settings", "seed"))
        problem = problem if isinstance(problem, Problem) else Problem.from_json(problem, True, budgets=False)
        self._settings = Settings.model_validate(settings)
        self.policy = build_policy(problem, self._settings, seed)
        self.action_dist_cls = TorchCategorical if self.policy.problem.actions.single else TorchDiagGaussian

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A checkpoint holds the problem and the settings as plain values, which later versions can read."""
        arguments, keys = super().get_ctor_args_and_kwargs()
        plain = {
            "problem": self.policy.problem.to_json(),
            "settings": self._settings.model_dump(exclude_none=True),
        }
        return arguments, keys | {"model_config": self.model_config | plain}

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        return self.policy.weights()  # RLlib's own would round the input scaling to float32

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self.policy.load_weights(state)

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """The deterministic action."""
        flat, masks = self._context(batch)
        return self._acted(self.policy.mode(flat, None, masks), flat, masks)

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        flat, masks = self._context(batch)
        decision = self.policy.decide(flat, self.policy.rng, None, None, masks)
        return self._acted(decision, flat, masks) | {
            Columns.ACTION_LOGP: self.policy.tensor(decision.draw.logp)
        }

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """With gradients: the log-probabilities of the batch's `actions` if it has any, and a Discrete's logits."""
        policy, (flat, masks), actions = self.policy, self._context(batch), self.policy.problem.actions
        outputs, active = (
            policy.outputs(flat),
            policy.guard.at(flat, policy.problem.fired(flat), masks, policy.guarded),
        )
        found = {}
        if actions.single:
            logp = guarded_log_probabilities(outputs[:, None], policy.problem.cells.valid, active)
            found[Columns.ACTION_DIST_INPUTS] = logp[:, 0].clamp(min=NEVER)
        if Columns.ACTIONS in batch or not found:
            taken = rows_of(actions.root, batch[Columns.ACTIONS]).astype(np.float64)
            cells = policy.tensor(policy.problem.cells.index(taken))
            found[Columns.ACTION_LOGP], _ = policy.head.evaluate(outputs, policy.tensor(taken), cells, active)
        return found

    def _context(self, batch: dict[str, Any]) -> tuple[np.ndarray, np.ndarray | None]:
        problem = self.policy.problem
        needed = {"memory": problem.monitors, "action_mask": problem.mask and problem.mask.given}
        if missing := [key for key, wanted in needed.items() if wanted and key not in batch]:
            raise InputError(
                f"the batch has no {missing[0]!r}, which this module's constraints read. Add it."
            )
        flat = problem.observations.raw.flatten_batch(rows_of(problem.observations.root, batch[Columns.OBS]))
        flat = np.hstack([flat, _array(batch["memory"])]) if problem.monitors else flat
        return flat, _array(batch["action_mask"]) > 0 if "action_mask" in batch else None

    def _acted(self, decision: Decision, flat: np.ndarray, masks: Any) -> dict[str, Any]:
        policy, problem = self.policy, self.policy.problem
        found = {
            Columns.ACTIONS: tree.map_structure(policy.tensor, problem.actions.root.batch(decision.applied))
        }
        if problem.actions.single:  # a guarded Gaussian is no distribution that RLlib knows
            p = policy.cell_probabilities(flat, None, masks)
            found[Columns.ACTION_DIST_INPUTS] = policy.tensor(
                np.log(p, out=np.full_like(p, NEVER), where=p > 0)
            ).float()
        if problem.monitors:
            found["next_memory"] = policy.tensor(problem.remembered(flat, decision.applied))
        return found


def _array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if torch.is_tensor(values) else np.asarray(values)


def rows_of(root: Part, batch: Any) -> np.ndarray:
    """[n, entries], from a batch of tensors that may have an axis for time, or is flat already."""
    if isinstance(batch, Mapping | tuple):
        return root.rows(tree.map_structure(_array, batch))
    return _array(batch).reshape(-1, root.size)
