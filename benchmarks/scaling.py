"""Two runners against one on a slow environment, and the parts of an estimate for a large cluster.

The environment is CartPole with a busy loop of 1 ms of CPU time in every step. It does not sleep, so
two runners need two idle cores. Run: python -m benchmarks.scaling [--quick]
"""

import argparse
import json
import math
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import ray
import torch
import torch.distributed as dist
from gymnasium.envs.classic_control import CartPoleEnv

from benchmarks.harness import publish
from rllib_ntk import ConstrainedPG, ConstrainedPGConfig
from rllib_ntk.collect.rollout import Rollout

BUSY_SECONDS = 1e-3
RUNNERS, LEARNERS = 100, 8  # of the estimate


class SlowCartPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        until = time.thread_time() + BUSY_SECONDS
        while time.thread_time() < until:
            pass
        return super().step(action)


@contextmanager
def running(steps: int, **resources: int) -> Iterator[ConstrainedPG]:
    """The cartpole preset's 18 points on the slow environment, after one update that warms it up."""
    overrides = {
        "env": f"{Path(__file__).resolve()}:SlowCartPole",
        "features": ["x", "x_dot", "angle", "angle_dot"],
        "actions": {"left": 0, "right": 1},
        "algorithm.batch_steps": steps,
        "resources": resources,
        "stop.env_steps": 10**12,
    }
    with tempfile.TemporaryDirectory() as folder:
        algo = ConstrainedPGConfig.from_file("cartpole", overrides).run(out=folder).build_algo()
        algo.finishes_itself = False
        try:
            algo.train()
            yield algo
        finally:
            algo.stop()


def seconds(action: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return median(times)


def sampling(runners: int, steps: int, repeats: int) -> tuple[dict[str, float], Rollout]:
    with running(steps, env_runners=runners) as algo:
        workers = algo.workers
        shares = {index: {"num_timesteps": steps // runners} for index in workers.runners.indices}

        def sampled() -> Rollout:
            return Rollout.join(
                list(workers.runners.call("sample", shares, weights=algo.policy.weights()).values())
            )

        one_step = {index: {"num_timesteps": 1} for index in workers.runners.indices}
        weights, batch = algo.policy.weights(), sampled()

        def one_call() -> None:
            workers.runners.call("sample", one_step, weights=weights)

        return {
            "sample_seconds": seconds(sampled, repeats),
            "call_seconds": seconds(one_call, 10 * repeats) - BUSY_SECONDS,
            "handover_seconds": seconds(lambda: ray.put(Rollout.join([batch, batch])), repeats) / 2,
            "bytes_per_step": len(pickle.dumps(batch)) / steps,
        }, batch


def learning(learners: int, batch: Rollout, repeats: int) -> dict[str, float]:
    with running(64, learners=learners) as algo:

        def on_each(function: Callable[[Any], Any]) -> Any:
            return ray.get([actor.__ray_call__.remote(function) for actor in algo.workers.learners.actors])[0]

        def exchanges_so_far(learner: Any) -> int:
            return dist.group.WORLD._get_sequence_number_for_group() if dist.is_initialized() else 0

        def one_exchange(learner: Any) -> float:
            gradient = torch.zeros_like(learner.trainer.agent.optimiser.flat)
            return seconds(lambda: learner.trainer.group.sum(gradient), 20 * repeats)

        before = on_each(exchanges_so_far)
        return {
            "learn_seconds": seconds(lambda: algo.workers.learners.call("learn", rollout=batch), repeats),
            "exchanges": (on_each(exchanges_so_far) - before) / repeats,
            "exchange_seconds": on_each(one_exchange),
        }


def estimate(parts: dict[str, Any], steps: int, small_steps: int) -> dict[str, float]:
    """Seconds per update if every runner samples `steps` steps. Straight lines through the measured parts."""
    runner, learner, pair = parts["1 runner"], parts["1 learner"], parts["2 learners"]
    small = parts["1 learner, small batch"]["learn_seconds"]
    per_step = max(0.0, learner["learn_seconds"] - small) / (steps - small_steps)
    return {
        "sampling": runner["sample_seconds"] - runner["call_seconds"],
        "calls to runners, were none to overlap": RUNNERS * runner["call_seconds"],
        "joining and storing the batch": RUNNERS * runner["handover_seconds"],
        "learning, fixed": max(0.0, small - per_step * small_steps),
        "learning, were all of it shared": per_step * steps * RUNNERS / LEARNERS,
        "exchanges": pair["exchanges"] * pair["exchange_seconds"] * math.log2(LEARNERS),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only show that it runs, and save nothing")
    quick = parser.parse_args().quick
    steps, small_steps, repeats = (256, 64, 1) if quick else (4096, 256, 5)
    parts: dict[str, Any] = {}
    parts["1 runner"], batch = sampling(1, steps, repeats)
    parts["2 runners"], _ = sampling(2, steps, repeats)
    with running(small_steps) as algo:
        small = algo.workers.runners.local.sample(num_timesteps=small_steps)
    parts["1 learner, small batch"] = learning(1, small, repeats)
    parts["1 learner"], parts["2 learners"] = learning(1, batch, repeats), learning(2, batch, repeats)
    one, two = (parts[name]["sample_seconds"] for name in ("1 runner", "2 runners"))
    measured = {"One runner, s": one, "Two runners, s": two, "Speed-up": f"{one / two:.2f}x"}
    model = [
        {"Part of an update": name, "Estimated seconds": value}
        for name, value in estimate(parts, steps, small_steps).items()
    ]
    print(json.dumps(parts, indent=1))
    if not quick:
        publish("scaling", [measured])
        publish("scaling-estimate", model)


if __name__ == "__main__":
    main()
