"""Our guard inside RLlib's PPO, a sweep's overhead, batched simulators and images."""

import json
import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from benchmarks.harness import main, publish, spread
from rllib_ntk import ConstrainedPGConfig, Point, Rule, constrain, start_ray
from rllib_ntk.rllib.tuning import run_sweep

TURNS, COPIES = 4, 1024


def in_turns(**steppers: Any) -> dict[str, np.ndarray]:
    """Steps a CPU second. Each function returns how many it took. The first turn is not counted."""
    rates: dict[str, list[float]] = {name: [] for name in steppers}
    for _ in range(1 + TURNS):
        for name, step in steppers.items():
            started = process_time()
            rates[name].append(step() / (process_time() - started))
    return {name: np.array(found[1:]) for name, found in rates.items()}


def adapter() -> None:
    from ray.rllib.algorithms.ppo import PPOConfig

    start_ray()
    config = (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=0)
        .training(train_batch_size_per_learner=1000)
    )
    rules = [
        Rule(when="angle > 0.05", action="right", at_least=0.95),
        Rule(when="angle < -0.05", action="right", at_most=0),
    ]
    points = [
        Point(at={"x": [-2, 0, 2], "angle": sign * 0.25}, action=int(sign > 0), at_least=0.95)
        for sign in (-1, 1)
    ]
    configs = {
        "as it is": config,
        "with two rules": constrain(config, rules),
        "with six points too": constrain(config, rules + points),
    }
    algos = {name: each.build_algo() for name, each in configs.items()}
    rates = in_turns(
        **{
            name: lambda algo=algo: algo.train()["env_runners"]["num_env_steps_sampled"]
            for name, algo in algos.items()
        }
    )
    for algo in algos.values():
        algo.stop()
    publish(
        "adapter",
        [
            {
                "RLlib's PPO": name,
                "Steps per CPU second": spread(rate),
                "Share lost, %": spread(100 - 100 * rate / rates["as it is"]),
            }
            for name, rate in rates.items()
        ],
    )


def sweep() -> None:
    """One trial at a time, so that the time between two endings is one trial's."""
    start_ray()
    with TemporaryDirectory() as folder:
        file, ends, alone = Path(folder, "sweep.json"), [], []
        file.write_text(json.dumps({"experiment": "cartpole", "seeds": [0, 1, 2, 3], "cpus_per_trial": 5}))
        run_sweep(file, Path(folder, "out"), say=lambda _: ends.append(perf_counter()))
        for seed in range(4):
            started = perf_counter()
            algo = (
                ConstrainedPGConfig.from_file("cartpole", {"seed": seed})
                .run(out=Path(folder, str(seed)))
                .build_algo()
            )
            while not algo.done:
                algo.train()
            algo.stop()
            alone.append(perf_counter() - started)
    added = np.diff(ends) - alone
    row = {
        "The run alone": spread(alone, 1),
        "Added to the first trial, which starts a process": f"{added[0]:.1f}",
        "Added to each later one": spread(added[1:], 1),
    }
    publish("sweep", [{"Wall seconds": "`cartpole`"} | row])


def vector() -> None:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    steps, settings = 32 * COPIES, {"hidden": [64, 64], "epochs": 4, "minibatch": 8192}
    with TemporaryDirectory() as folder:
        config = (
            ConstrainedPGConfig().environment(CartPoleVectorEnv).env_runners(num_envs_per_env_runner=COPIES)
        )
        algo = config.training(batch_steps=steps, **settings).run(out=folder).build_algo()
        runner, env, network = algo.workers.runners.local, CartPoleVectorEnv(COPIES), algo.policy.network
        peer = PPO(
            "MlpPolicy",
            make_vec_env("CartPole-v1", COPIES),
            n_steps=32,
            batch_size=8192,
            n_epochs=4,
            device="cpu",
            policy_kwargs={"activation_fn": torch.nn.ReLU},
        )

        @torch.inference_mode()
        def bare() -> int:
            observations, _ = env.reset(seed=0)
            for _ in range(32):
                observations, *_ = env.step(
                    torch.multinomial(network(torch.from_numpy(observations)).softmax(1), 1)[:, 0].numpy()
                )
            return steps

        rates = in_turns(**{
            "A bare loop of environment and network": bare,
            "Our sampling": lambda: len(runner.sample(num_timesteps=steps)),
            "Our training": lambda: algo.train()["env_runners"]["num_env_steps_sampled"],
            "Stable-Baselines3's training": lambda: peer.learn(steps, reset_num_timesteps=False) and steps,
        })  # fmt: skip
        algo.finishes_itself = False
        algo.stop()
    publish("vector", [{"": name, "Steps per CPU second": spread(rate)} for name, rate in rates.items()])


class Frames(gymnasium.Env):
    observation_space, action_space = (
        gymnasium.spaces.Box(0, 255, (84, 84, 3), np.uint8),
        gymnasium.spaces.Discrete(4),
    )
    frames = np.random.default_rng(0).integers(256, size=(16, 84, 84, 3), dtype=np.uint8)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.clock = 0
        return self.frames[0], {}

    def step(self, action: int) -> Any:
        self.clock += 1
        return self.frames[self.clock % 16], float(action == self.clock % 4), self.clock == 100, False, {}


def images() -> None:
    """Run it in a process of its own, since the memory is that process's peak."""
    with TemporaryDirectory() as folder:
        algo = (
            ConstrainedPGConfig()
            .environment(Frames)
            .training(batch_steps=8192, epochs=1)
            .run(out=folder)
            .build_algo()
        )
        algo.finishes_itself, started = False, process_time()
        algo.train()
        seconds, peak = process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        algo.stop()
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    publish(
        "images",
        [
            {
                "": "8,192 frames of 84 × 84 × 3, one pass",
                "CPU seconds": f"{seconds:.0f}",
                "Peak memory of the process, GB": f"{gigabytes:.2f}",
            }
        ],
    )


if __name__ == "__main__":
    main(__doc__, images, vector, adapter, sweep)
