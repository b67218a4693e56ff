"""Our figures under the keys that RLlib's users and Tune look for."""

from statistics import fmean
from typing import Any

from rllib_ntk.storage.progress import Progress

NAN = float("nan")


def training_result(row: dict[str, Any], progress: Progress) -> dict[str, Any]:
    """The row of updates.csv, and RLlib's usual keys. A figure that does not apply is NaN."""
    runners = {
        "episode_return_mean": fmean(progress.returns or [NAN]),
        "episode_return_min": min(progress.returns, default=NAN),
        "episode_return_max": max(progress.returns, default=NAN),
        "episode_len_mean": fmean(progress.lengths or [NAN]),
        "num_episodes_lifetime": progress.episodes,
        "num_env_steps_sampled_lifetime": progress.env_steps,
    }
    figures = {name: NAN if value is None else value for name, value in row.items()}
    return figures | {"env_runners": runners, "num_env_steps_sampled_lifetime": progress.env_steps}


def evaluation_result(evaluation: dict[str, Any]) -> dict[str, Any]:
    """The result of `evaluate`, also under RLlib's usual keys."""
    runners = {"episode_return_mean": evaluation["mean_return"], "num_episodes": evaluation["episodes"]}
    return evaluation | {"env_runners": runners}
