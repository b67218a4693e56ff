"""Our guard inside RLlib's PPO, a sweep's overhead, batched simulators, and judging on runners."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv

from benchmarks.harness import in_turns, main, publish, spread
from rllib_ntk import ConstrainedPGConfig, Point, Rule, constrain, start_ray
from rllib_ntk.experiment.loading import experiment_from
from rllib_ntk.rllib.evaluating import remote_player
from rllib_ntk.rllib.training import train
from rllib_ntk.rllib.tuning import run_sweep
from rllib_ntk.runs.evaluation import evaluate_run

COPIES = 1024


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
    import envpool
    from ray.rllib.algorithms.ppo import PPOConfig
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    steps, settings = 32 * COPIES, {"hidden": [64, 64], "epochs": 4, "minibatch": 8192}
    with TemporaryDirectory() as folder:
        config = (
            ConstrainedPGConfig().environment(CartPoleVectorEnv).env_runners(num_envs_per_env_runner=COPIES)
        )
        algo = config.training(batch_steps=steps, **settings).run(out=Path(folder, "own")).build_algo()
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

        start_ray()
        rllib = (
            PPOConfig()
            .environment("CartPole-v1")
            .env_runners(
                num_env_runners=0, num_envs_per_env_runner=COPIES, gym_env_vectorize_mode="vector_entry_point"
            )
            .training(train_batch_size_per_learner=steps, minibatch_size=8192, num_epochs=4)
            .rl_module(
                model_config={"fcnet_hiddens": [64, 64], "fcnet_activation": "relu", "vf_share_layers": False}
            )
            .build_algo()
        )
        pool = envpool.make_gymnasium("CartPole-v1", num_envs=COPIES, num_threads=1)
        pooled = (
            ConstrainedPGConfig()
            .environment(lambda: pool)
            .training(batch_steps=steps, **settings)
            .run(out=Path(folder, "pooled"))
            .build_algo()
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
            "Our training, on EnvPool's": lambda: pooled.train()["env_runners"]["num_env_steps_sampled"],
            "RLlib's PPO": lambda: rllib.train()["env_runners"]["num_env_steps_sampled"],
            "Stable-Baselines3's training": lambda: peer.learn(steps, reset_num_timesteps=False) and steps,
        })  # fmt: skip
        algo.finishes_itself = pooled.finishes_itself = False
        for each in algo, pooled, rllib:
            each.stop()
    publish("vector", [{"": name, "Steps per CPU second": spread(rate)} for name, rate in rates.items()])


class Waiting(CartPoleEnv):
    """It sleeps, as a simulator on other hardware would, so that more runners than cores can be timed."""

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return super().step(action)


def evaluating() -> None:
    """An untrained policy, so episodes last some 22 steps."""
    start_ray()
    seconds, keys = {}, {"env": f"{Path(__file__).resolve()}:Waiting", "stop": {"env_steps": 1}}
    with TemporaryDirectory() as folder:
        budget = {"cost": "obs[2] > 0.1", "at_most": 5}
        algorithm = {"batch_steps": 1, "judge_episodes": 2}
        train(experiment_from(keys | {"budgets": [budget], "algorithm": algorithm}, None), folder)
        for runners in 1, 2, 4:
            with remote_player(folder, runners, None) as player:
                player.runners.call_all("get_state")  # they have started
                started = perf_counter()
                evaluate_run(folder, 256, player=player)
                seconds[f"{runners} runner{'s' * (runners > 1)}"] = f"{perf_counter() - started:.1f}"
    publish("evaluating", [{"Wall seconds": "256 episodes, at 5 ms a step"} | seconds])


if __name__ == "__main__":
    main(__doc__, vector, adapter, sweep, evaluating)
