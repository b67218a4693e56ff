"""Stable-Baselines3's PPO, DQN and SAC with the settings of RL Zoo 2.9.2, on one thread.

    python -m benchmarks.peers.zoo ppo LunarLander-v3 --seed 100

A run ends when its last 100 training episodes average the target, or at the Zoo's step budget.
SAC, which learns in far fewer episodes, is judged on its last 10.
No evaluation episodes are played. Each row of the record is one training episode.
"""

import argparse
from typing import Any

import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule

import rllib_ntk.envs  # noqa: F401  (registers the highway pilot)
from benchmarks.peers.double_dqn import DoubleDQN
from benchmarks.peers.record import SHORT_WINDOW, WINDOW, Record

ALGORITHMS = {"ppo": PPO, "dqn": DQN, "ddqn": DoubleDQN, "sac": SAC}
PILOT = "rllib_ntk/HighwayPilot-v0"
TARGETS = {
    "CartPole-v1": 475,
    "LunarLander-v3": 200,
    PILOT: 30,
    "Pendulum-v1": -200,
    "LunarLanderContinuous-v3": 200,
}
PACKAGES = ["stable-baselines3", "gymnasium", "numpy", "torch"]

# From the Zoo's hyperparams/ppo.yml, dqn.yml and sac.yml. "lin_X" falls linearly from X to 0 over the run.
SETTINGS: dict[tuple[str, str], dict[str, Any]] = {
    ("ppo", "CartPole-v1"): {
        "n_envs": 8,
        "n_timesteps": 100_000,
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "n_epochs": 20,
        "ent_coef": 0.0,
        "learning_rate": "lin_0.001",
        "clip_range": "lin_0.2",
    },
    ("ppo", "LunarLander-v3"): {
        "n_envs": 16,
        "n_timesteps": 1_000_000,
        "n_steps": 1024,
        "batch_size": 64,
        "gae_lambda": 0.98,
        "gamma": 0.999,
        "n_epochs": 4,
        "ent_coef": 0.01,
    },
    ("dqn", "CartPole-v1"): {
        "n_envs": 1,
        "n_timesteps": 50_000,
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "gamma": 0.99,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    ("dqn", "LunarLander-v3"): {
        "n_envs": 1,
        "n_timesteps": 100_000,
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "gamma": 0.99,
        "target_update_interval": 250,
        "train_freq": 4,
        "gradient_steps": -1,
        "exploration_fraction": 0.12,
        "exploration_final_eps": 0.1,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    ("sac", "Pendulum-v1"): {"n_envs": 1, "n_timesteps": 20_000, "learning_rate": 1e-3},
    ("sac", "LunarLanderContinuous-v3"): {
        "n_envs": 1,
        "n_timesteps": 500_000,
        "learning_rate": "lin_7.3e-4",
        "tau": 0.01,
        "learning_starts": 10_000,
        "policy_kwargs": {"net_arch": [400, 300]},
    },
    # The Zoo has no highway task. PPO gets Stable-Baselines3's defaults, and DQN the Zoo's for LunarLander.
    ("ppo", PILOT): {"n_envs": 1, "n_timesteps": 50_000},
}
SETTINGS["dqn", PILOT] = SETTINGS["dqn", "LunarLander-v3"] | {"n_timesteps": 25_000}


class RecordUntilTarget(BaseCallback):
    def __init__(self, record: Record, target: float, episodes: float, steps: float, window: int) -> None:
        super().__init__()
        self.steps, self.window = steps, window
        self.episodes_left = episodes
        self.record = record
        self.target = target
        self.reached = False

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if "episode" in info:
                self.record.add(self.num_timesteps, {"return": float(info["episode"]["r"])})
                self.episodes_left -= 1
                self.reached |= self.record.recent_mean("return", self.window) >= self.target
        return not self.reached and self.episodes_left > 0 and self.num_timesteps < self.steps


def scheduled(value: Any) -> Any:
    if isinstance(value, str):
        return LinearSchedule(start=float(value.removeprefix("lin_")), end=0.0, end_fraction=1.0)
    return value


def run(algorithm: str, env: str, seed: int, episodes: int | None, steps: float) -> None:
    torch.set_num_threads(1)
    settings = SETTINGS[algorithm.replace("ddqn", "dqn"), env]
    record = Record(
        f"zoo-{algorithm}-{env.rpartition('/')[2]}" + (f"-first-{episodes}" if episodes else ""),
        seed,
        PACKAGES,
        env=env,
        settings=settings,
        target={"return": TARGETS[env]},
        episodes_per_row=1,
    )
    arguments = {key: scheduled(value) for key, value in settings.items()}
    step_budget = arguments.pop("n_timesteps")
    envs = make_vec_env(env, n_envs=arguments.pop("n_envs"), seed=seed)
    model = ALGORITHMS[algorithm]("MlpPolicy", envs, seed=seed, device="cpu", **arguments)
    callback = RecordUntilTarget(
        record, TARGETS[env], episodes or float("inf"), steps, SHORT_WINDOW if algorithm == "sac" else WINDOW
    )
    model.learn(step_budget, callback=callback)
    record.finish(model.num_timesteps, callback.reached)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train with RL Zoo's settings and record the curve.")
    parser.add_argument("algorithm", choices=ALGORITHMS)
    parser.add_argument("env", choices=TARGETS)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument(
        "--episodes", type=int, help="stop after this many; the schedules stay those of a whole run"
    )
    parser.add_argument("--steps", type=float, default=float("inf"), help="likewise")
    run(**vars(parser.parse_args()))
