"""Learning from pixels: memory, a task with a rule, and speed beside Stable-Baselines3."""

import resource
import sys
from copy import deepcopy
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import gymnasium
import numpy as np
from torch import nn

from benchmarks.harness import SEEDS, column, each, evaluated, in_turns, main, publish, spread, trained
from benchmarks.suite import FILES
from benchmarks.tasks.frames import Frames
from benchmarks.tasks.lava_gap import pixels
from rllib_ntk import ConstrainedPGConfig

STEPS, MINIBATCH, EPOCHS, COPIES = 1024, 256, 4, 8


def memory() -> None:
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


def lava_run(seed: int) -> tuple[float, int]:
    folder = trained("lava-gap", str(FILES / "lava-gap.yaml"), seed)
    deaths = (column(folder / "episodes.csv", "outcome", str) == "died").sum()
    return evaluated(folder, 100)["mean_return"], int(deaths)


def lava_gap() -> None:
    returns, deaths = zip(*each(lava_run, SEEDS[:3]), strict=True)
    row = {"Return": spread(returns, 2), "Deaths in training": sum(deaths)}
    publish("lava-gap", [{"": "LavaGapS7, 80,000 steps"} | row])


def _beside_the_peer(make_env: Any, folder: str) -> dict[str, np.ndarray]:
    """Its policy and its critic each get a copy of our convolutions, and our dense layers."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    config = ConstrainedPGConfig().environment(make_env).env_runners(num_envs_per_env_runner=COPIES)
    algo = config.training(batch_steps=STEPS, minibatch=MINIBATCH, epochs=EPOCHS).run(out=folder).build_algo()
    algo.finishes_itself, (branches, dense, *_) = False, algo.policy.network.mlp

    class Same(BaseFeaturesExtractor):
        def __init__(self, space: gymnasium.Space) -> None:
            super().__init__(space, dense.in_features)
            self.layers = deepcopy(branches.stacks[0][1:])

        def forward(self, frames: Any) -> Any:
            return self.layers(frames)

    shape = {
        "features_extractor_class": Same,
        "share_features_extractor": False,
        "net_arch": {"pi": [256], "vf": [64, 64]},
        "activation_fn": nn.ReLU,
    }
    envs = make_vec_env(make_env, COPIES)
    peer = PPO(
        "CnnPolicy",
        envs,
        n_steps=STEPS // COPIES,
        batch_size=MINIBATCH,
        n_epochs=EPOCHS,
        policy_kwargs=shape,
        device="cpu",
    )
    rates = in_turns(
        ours=lambda: algo.train() and STEPS,
        theirs=lambda: peer.learn(STEPS, reset_num_timesteps=False) and STEPS,
    )
    algo.stop()
    return rates


def speed() -> None:
    rows = []
    for label, make_env in {
        "LavaGap, 56 × 56 × 3": pixels,
        "84 × 84 × 3, from an environment that takes no time": Frames,
    }.items():
        with TemporaryDirectory() as folder:
            ours, theirs = _beside_the_peer(make_env, folder).values()
        figures = {
            "rllib-ntk": spread(ours),
            "Stable-Baselines3": spread(theirs),
            "Ratio": spread(ours / theirs, 2),
        }
        rows.append({"Steps per CPU second": label} | figures)
    publish("image-speed", rows)


if __name__ == "__main__":
    main(__doc__, memory, lava_gap, speed)
