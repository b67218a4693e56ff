"""The RLlib config: an experiment, said in RLlib's way."""

import inspect
import secrets
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.env_runner import EnvRunner

from rllib_ntk.cluster.internals import registered_env
from rllib_ntk.cluster.runtime_env import local_copy
from rllib_ntk.constraints.declarations import Budget, Constraint
from rllib_ntk.experiment.loading import experiment_from, load_experiment
from rllib_ntk.experiment.overrides import Overrides
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.rllib.env_runner import ConstrainedEnvRunner
from rllib_ntk.rllib.learner import ConstrainedLearner
from rllib_ntk.rllib.options import model_settings, refuse_ignored

# The settings and resources that RLlib has attributes for, so that its methods and Tune's mutations reach them.
_SETTINGS = {
    "lr": "lr",
    "gamma": "gamma",
    "batch_steps": "train_batch_size",
    "minibatch": "minibatch_size",
    "epochs": "num_epochs",
    "grad_clip": "grad_clip",
}
_RESOURCES = {
    "env_runners": "num_env_runners",
    "learners": "num_learners",
    "gpus_per_learner": "num_gpus_per_learner",
    "envs_per_runner": "num_envs_per_env_runner",
}
_RLLIBS_TRAINING = inspect.signature(AlgorithmConfig.training).parameters
_PPO_NAMES = {"lambda_": "gae_lambda", "clip_param": "clip", "entropy_coeff": "entropy"}


class ConstrainedPGConfig(AlgorithmConfig):
    """Policy gradients under points, regions, rules and budgets.

    Use RLlib's `environment`, `env_runners`, `learners`, `debugging(seed=)` and `callbacks` as usual.
    `training` also takes every key of a file's `algorithm` section; `constraints` and `run` are new.
    """

    def __init__(self, algo_class: type | None = None) -> None:
        from rllib_ntk.rllib.algorithm import ConstrainedPG

        super().__init__(algo_class=algo_class or ConstrainedPG)
        self.env_runner_cls: type[EnvRunner] = ConstrainedEnvRunner
        for attribute in (*_SETTINGS.values(), "num_envs_per_env_runner"):
            setattr(self, attribute, None)  # None leaves the choice to our own defaults
        self.log_sys_usage = False
        self.algorithm: dict[str, Any] = {}
        self.declared: dict[str, Any] = {}
        self.stop: dict[str, Any] = {}
        self.out: str | None = None
        self.resume = False
        self.start_from: str | None = None
        self.waits_for_folder = False  # for another process to let go of it, rather than refusing at once
        self.code_folder: Path | None = None

    @classmethod
    def from_file(cls, file_or_preset: str | Path, overrides: Overrides = ()) -> Self:
        """From an experiment file or a preset's name. `overrides` maps paths to values, as `--set` does."""
        return cls.from_experiment(load_experiment(file_or_preset, overrides))

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> Self:
        """From an experiment that is already loaded."""
        config = (
            cls()
            .environment(experiment.env, env_config=dict(experiment.env_config))
            .debugging(seed=experiment.seed)
        )
        config.constraints(
            **{
                key: getattr(experiment, key)
                for key in (
                    "constraints",
                    "budgets",
                    "features",
                    "actions",
                    "define",
                    "action_mask",
                    "reset_seeds",
                )
            }
        )
        config.training(**experiment.algorithm.model_dump(exclude_defaults=True))
        for key, attribute in _RESOURCES.items():
            setattr(config, attribute, getattr(experiment.resources, key))
        config.code_folder = experiment.code_folder
        return config.run(stop=experiment.stop.model_dump(exclude_none=True), start_from=experiment.origin)

    def constraints(
        self,
        constraints: Sequence[Constraint | Mapping[str, Any]] | None = None,
        *,
        budgets: Sequence[Budget | Mapping[str, Any]] | None = None,
        features: Sequence[str] | None = None,
        actions: Mapping[str, Any] | Sequence[str] | None = None,
        define: Mapping[str, str] | None = None,
        action_mask: str | None = None,
        reset_seeds: tuple[int, int] | None = None,
    ) -> Self:
        """What is known about the task. The arguments are the file's sections of the same names."""
        given = {
            "constraints": constraints,
            "budgets": budgets,
            "features": features,
            "actions": actions,
            "define": define,
            "action_mask": action_mask,
            "reset_seeds": reset_seeds,
        }
        self.declared = self.declared | {key: value for key, value in given.items() if value is not None}
        return self

    def training(self, **keys: Any) -> Self:
        """Takes any key of the file's `algorithm` section."""
        for key, value in keys.items():
            key = _PPO_NAMES.get(key, key)
            if key in _SETTINGS or key in _SETTINGS.values():
                setattr(self, _SETTINGS.get(key, key), value)
            elif key in _RLLIBS_TRAINING and not isinstance(value, str if key == "optimizer" else ()):
                super().training(**{key: value})
            else:
                self.algorithm = self.algorithm | {key: value}
        return self

    def run(
        self,
        *,
        out: str | PathLike[str] | None = None,
        stop: Mapping[str, Any] | None = None,
        resume: bool | None = None,
        start_from: str | PathLike[str] | None = None,
    ) -> Self:
        """Where the run folder goes, when results say `done`, and whether to go on from a checkpoint in that folder.

        By default the folder is the Tune trial's, or else RLlib's log directory. `start_from` is a run folder or an
        ONNX file with a trained policy.
        """
        self.out = self.out if out is None else str(out)
        self.stop = self.stop if stop is None else dict(stop)
        self.start_from = str(Path(start_from).expanduser().resolve()) if start_from else self.start_from
        self.resume = self.resume if resume is None else resume
        return self

    def to_experiment(self) -> Experiment:
        """With no seed set, each call draws one."""
        algorithm = (
            model_settings(self._model_config)
            | self.algorithm
            | {
                key: vars(self)[key]
                for key in Settings.model_fields
                if key in vars(self) and key != "optimizer"
            }
        )
        algorithm |= {key: getattr(self, attribute) for key, attribute in _SETTINGS.items()}
        if self._train_batch_size_per_learner:
            algorithm["batch_steps"] = self._train_batch_size_per_learner * max(1, self.num_learners)
        data = {
            "env": self._env_source(),
            "env_config": dict(self.env_config),
            **self.declared,
            "algorithm": {key: value for key, value in algorithm.items() if value is not None},
            "resources": {key: getattr(self, attribute) for key, attribute in _RESOURCES.items()},
            "start_from": self.start_from,
            "stop": self.stop,
            "seed": secrets.randbelow(2**31) if self.seed is None else self.seed,
        }
        folder = self.code_folder  # a Tune trial may be on a node that has only a copy of it
        return experiment_from(data, local_copy(folder) if folder and not folder.exists() else folder)

    def _env_source(self) -> Any:
        """A creator from `tune.register_env` takes an EnvContext, whatever it calls that."""
        if isinstance(self.env, str) and (creator := registered_env(self.env)):
            return lambda config: creator(config if isinstance(config, EnvContext) else EnvContext(config, 0))
        return self.env

    def validate(self) -> None:
        """RLlib's own checks are of connectors and batching that are not used here; ours are the file's."""
        if self.in_evaluation is True:  # a copy that RLlib makes, with options of its own, to count resources
            return
        refuse_ignored(self)
        self.to_experiment()

    def get_default_learner_class(self) -> type[ConstrainedLearner]:
        return ConstrainedLearner
