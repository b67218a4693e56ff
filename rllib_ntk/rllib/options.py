"""Which of RLlib's options take effect here. Any other one that is changed is refused, with what to do instead."""

import logging
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import asdict, is_dataclass
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.utils import force_list

from rllib_ntk.errors import InputError

EPISODE_CALLBACKS = (
    "on_episode_created",
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
    "on_sample_end",
)
CALLBACKS = (
    *EPISODE_CALLBACKS, "on_environment_created", "on_algorithm_init", "on_train_result", "on_evaluate_start",
    "on_evaluate_end", "on_checkpoint_loaded", "on_env_runners_recreated",
)  # fmt: skip
HONOURED = {
    "env", "env_config", "seed", "log_level", "log_sys_usage", "callbacks_class", "_learner_class", "_model_config",
    "lr", "gamma", "grad_clip", "train_batch_size", "_train_batch_size_per_learner", "minibatch_size", "num_epochs",
    "num_env_runners", "num_envs_per_env_runner", "num_cpus_per_env_runner", "custom_resources_per_env_runner",
    "env_runner_cls", "num_learners", "num_gpus_per_learner", "num_cpus_per_learner", "custom_resources_per_learner",
    "local_gpu_idx", "num_cpus_for_main_process", "custom_resources_for_main_process", "placement_strategy",
    "evaluation_interval", "evaluation_duration", "evaluation_duration_unit", "evaluation_config",
    "evaluation_num_env_runners", *(f"callbacks_{name}" for name in CALLBACKS),
}  # fmt: skip
_RLLIBS_OWN = {
    "algo_class",
    "_is_frozen",
    "_prior_exploration_config",
    "_is_atari",
}  # it sets these as it goes
_IN_EVALUATION = "explore", "env_config", "seed"
_MODEL_KEYS = {"fcnet_hiddens": ("hidden", "critic_hidden"), "fcnet_activation": ("activation",)}

_ADAPTER = "use RLlib's own PPO or APPO, with rllib_ntk.constrain(config, constraints)"
_INSTEAD = {  # by a part of the option's name; the first that fits
    "clip_rewards": "wrap the environment in gymnasium.wrappers.ClipReward. Rewards of any scale work without it",
    "explore": "training must sample. For evaluation, write evaluation_config={'explore': False}",
    "batch_mode": "PPO takes a number of steps, and training(loss='a2c') whole episodes",
    "rollout_fragment": "set training(batch_steps=...), which the runners share",
    "custom_evaluation": "call algo.evaluate() or algo.policy.act() from a callback, such as on_train_result",
    "grad_clip_by": "only the global norm is clipped",
    "_actions": "actions are always in the environment's own units, and inside its space",
    "filter": "observations are standardised inside the network",
    "action_mask": "write constraints(action_mask='obs.KEY')",
    "num_gpus": "only learners use GPUs: write learners(num_gpus_per_learner=...)",
    "offline": _ADAPTER, "input": _ADAPTER, "output": _ADAPTER, "connector": _ADAPTER, "polic": _ADAPTER,
    "module": f"set rl_module(model_config=...) or training(network=...), or {_ADAPTER}",
    "model": "write rl_module(model_config={'fcnet_hiddens': ...}), or training(hidden=...)",
    "restart": "runners that die are always restarted, up to three times in a row",
    "timeout": "an update waits for its runners",
    "evaluation": "evaluation runs after the update, and waits for all of its episodes",
}  # fmt: skip

FROM_A_CHECKPOINT = ContextVar("from_a_checkpoint", default=False)  # an earlier release accepted any option

logger = logging.getLogger("rllib_ntk")


def refuse_ignored(config: AlgorithmConfig) -> None:
    """Whatever a later Ray adds is refused too, until it is listed."""
    for name, default in vars(AlgorithmConfig()).items():
        value = getattr(config, name, default)
        is_default = list(value) == list(default) if name == "policies" else value == default
        if is_default or name in HONOURED or name in _RLLIBS_OWN:
            continue
        if not FROM_A_CHECKPOINT.get():
            instead = next(
                (text for part, text in _INSTEAD.items() if part in name), f"leave it out, or {_ADAPTER}"
            )
            raise InputError(
                f"{name.strip('_')}: ConstrainedPG does not use this option. Instead, {instead}."
            )
        logger.warning("The checkpoint's config sets %s, which has no effect. It is left out.", name)
        setattr(config, name, default)
    if FROM_A_CHECKPOINT.get():
        config.algorithm = {"convolutions": False} | config.algorithm  # this release always states it
        if isinstance(config.evaluation_config, dict):
            config.evaluation_config = {
                key: value for key, value in config.evaluation_config.items() if key in _IN_EVALUATION
            }
        return
    for name in vars(RLlibCallback):
        if name.startswith("on_") and name not in CALLBACKS and overrides(config, name):
            raise InputError(f"callbacks: ConstrainedPG never calls {name}. It calls {', '.join(CALLBACKS)}.")
    if config.evaluation_duration == "auto":
        raise InputError("evaluation_duration: 'auto' needs evaluation beside training. Give a number.")
    evaluation_changes(config)


def overrides(config: AlgorithmConfig, callback: str) -> bool:
    """Whether the user has given this callback something to do."""
    classes = [getattr(each, "func", each) for each in force_list(config.callbacks_class)]
    return bool(getattr(config, f"callbacks_{callback}", None)) or any(
        (not isinstance(each, type) and callback in CALLBACKS)
        or getattr(each, callback, None) not in (None, getattr(RLlibCallback, callback))
        for each in classes
    )


def evaluation_changes(config: AlgorithmConfig) -> dict[str, Any]:
    """What `evaluation_config` asks for."""
    given = config.evaluation_config or {}
    if isinstance(given, AlgorithmConfig):
        given = {
            key: value
            for key, value in vars(given).items()
            if value != vars(AlgorithmConfig()).get(key, value) and key not in _RLLIBS_OWN
        }
    if unknown := sorted(set(given) - set(_IN_EVALUATION)):
        raise InputError(
            f"evaluation_config: it takes only {', '.join(_IN_EVALUATION)}, and not {unknown[0]}."
        )
    return dict(given)


def model_settings(model_config: Any) -> dict[str, Any]:
    """`rl_module(model_config=...)` as settings."""
    given: Mapping[str, Any] = asdict(model_config) if is_dataclass(model_config) else model_config  # type: ignore[arg-type]
    defaults = asdict(DefaultModelConfig()) | {
        "vf_share_layers": given.get("vf_share_layers") and is_dataclass(model_config)
    }
    for key, value in given.items():
        if key not in _MODEL_KEYS and (key not in defaults or value != defaults[key]):
            raise InputError(
                f"model_config: it takes only {' and '.join(_MODEL_KEYS)}. For {key}, {_ADAPTER}."
            )
    return {name: given[key] for key, names in _MODEL_KEYS.items() if key in given for name in names}
