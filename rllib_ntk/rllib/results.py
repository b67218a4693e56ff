"""Our figures under the keys that RLlib's users and Tune look for."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ray.rllib.core import ALL_MODULES, DEFAULT_MODULE_ID

from rllib_ntk.cluster.runner_pool import RunnerPool
from rllib_ntk.experiment.settings import Settings, value_at
from rllib_ntk.storage.progress import Progress

NAN = float("nan")
_LEARNERS = {
    "policy_loss": "policy_loss",
    "vf_loss": "critic_loss",
    "entropy": "entropy",
    "mean_kl_loss": "kl",
    "vf_explained_var": "explained_variance",
}


def training_result(
    row: dict[str, Any], progress: Progress, settings: Settings, runners: RunnerPool, before: tuple[int, int]
) -> dict[str, Any]:
    """The row of updates.csv, and RLlib's usual keys. A figure that does not apply is NaN.

    `before` is the count of steps and of episodes before this update.
    """
    figures, steps = (
        {name: NAN if value is None else value for name, value in row.items()},
        progress.env_steps,
    )
    sampled = {
        **_spread("episode_return", progress.returns),
        **_spread("episode_len", progress.lengths),
        "num_episodes": progress.episodes - before[1],
        "num_episodes_lifetime": progress.episodes,
        "num_env_steps_sampled": steps - before[0],
        "num_env_steps_sampled_lifetime": steps,
    }
    learned = {theirs: figures[ours] for theirs, ours in _LEARNERS.items()}
    learned |= {
        "default_optimizer_learning_rate": value_at(settings.lr, steps),
        "curr_entropy_coeff": value_at(settings.entropy, steps),
    }
    timers = {
        "env_runner_sampling_timer": row["sample_seconds"],
        "learner_update_timer": row["learn_seconds"],
    }
    return figures | {
        "env_runners": sampled,
        "learners": {
            DEFAULT_MODULE_ID: learned,
            ALL_MODULES: {
                "num_env_steps_trained": steps - before[0],
                "num_env_steps_trained_lifetime": steps,
            },
        },
        "timers": timers | dict.fromkeys(("training_step", "training_iteration"), sum(timers.values())),
        "fault_tolerance": {
            "num_healthy_workers": len(runners.actors),
            "num_remote_worker_restarts": runners.restarts,
        },
        "num_env_steps_sampled_lifetime": steps,
    }


def _spread(name: str, values: Sequence[float]) -> dict[str, float]:
    return {
        f"{name}_{label}": of(values or [NAN]) for label, of in (("mean", fmean), ("min", min), ("max", max))
    }  # type: ignore[operator]


def evaluation_result(evaluation: dict[str, Any]) -> dict[str, Any]:
    """The result of `evaluate`, also under RLlib's usual keys."""
    names = {f"episode_return_{label}": f"{label}_return" for label in ("mean", "min", "max")}
    names |= {
        "episode_len_mean": "mean_length",
        "num_episodes": "episodes",
        "num_env_steps_sampled": "env_steps",
    }
    return evaluation | {"env_runners": {theirs: evaluation[ours] for theirs, ours in names.items()}}
