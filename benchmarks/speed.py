"""Steps a second, what constraints cost, time to solve LunarLander, and growth with size, in CPU time."""

import tempfile
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from time import process_time
from typing import Any

import numpy as np
import torch

from benchmarks.harness import SEEDS, WINDOW, column, each, main, moving_mean, publish, read, spread, trained
from benchmarks.peers import plain_ppo
from benchmarks.peers.running import start_up_seconds, zoo
from rllib_ntk import ConstrainedPG, ConstrainedPGConfig, start_ray

REPEATS = 5


@contextmanager
def training(preset: str, overrides: Mapping[str, Any]) -> Iterator[ConstrainedPG]:
    with tempfile.TemporaryDirectory() as folder:
        config = ConstrainedPGConfig.from_file(
            preset, {"seed": SEEDS[0], "stop.env_steps": 10**12, **overrides}
        )
        algorithm = config.run(out=folder).build_algo()
        algorithm.finishes_itself = False
        try:
            yield algorithm
        finally:
            algorithm.stop()


def timed(action: Callable[[], object]) -> float:
    started = process_time()
    action()
    return process_time() - started


def throughput() -> None:
    torch.set_num_threads(1)
    start_ray()  # RLlib's PPO would start one that asks cloud metadata addresses
    rows = []
    for env, minibatch in (
        ("CartPole-v1", 64),
        ("CartPole-v1", 512),
        ("LunarLander-v3", 64),
        ("LunarLander-v3", 512),
    ):
        network = {"hidden": plain_ppo.HIDDEN, "critic_hidden": plain_ppo.HIDDEN}
        settings = network | {
            "batch_steps": plain_ppo.BATCH,
            "minibatch": minibatch,
            "epochs": plain_ppo.EPOCHS,
        }
        overrides = {
            "env": env,
            "constraints": [],
            "algorithm": settings,
            "resources.envs_per_runner": plain_ppo.ENVS,
        }
        with training("cartpole", overrides) as ours:
            updates = [
                ours.train,
                plain_ppo.stable_baselines(env, minibatch),
                plain_ppo.rllib(env, minibatch),
            ]
            rates = plain_ppo.BATCH / np.array([list(map(timed, updates)) for _ in range(1 + REPEATS)][1:]).T
        ratios = np.median(rates[0]) / np.median(rates[1:], axis=1)
        rows.append(
            {"Steps per second": f"{env}, minibatch {minibatch}"}
            | dict(zip(("rllib-ntk", "Stable-Baselines3", "RLlib's PPO"), map(spread, rates), strict=True))
            | {"Ratios": f"{ratios[0]:.1f}x, {ratios[1]:.1f}x"}
        )
    publish("throughput", rows)


def _with_and_without(preset: str, seed: int) -> list[float]:
    """Microseconds a step over the first 50,000. The two runs take turns, so that both meet the same machine."""
    with ExitStack() as stack:
        pair = [
            stack.enter_context(training(preset, {"seed": seed, "algorithm.batch_steps": 512, **change}))
            for change in ({}, {"constraints": []})
        ]
        seconds = np.zeros(2)
        while (steps := pair[0].run.progress.env_steps) < 50_000:
            seconds += [timed(algorithm.train) for algorithm in pair]
    return (1e6 * seconds / steps).tolist()


def constraints() -> None:
    rows = []
    for name, preset in (
        ("CartPole's 18 points", "cartpole"),
        ("the highway's 10 rules", "highway"),
    ):
        constrained, free = np.transpose(each(partial(_with_and_without, preset), SEEDS))
        extra = spread(100 * (constrained / free - 1))
        rows.append(
            {
                "µs per step": name,
                "With": spread(constrained),
                "Without": spread(free),
                "Extra, %": extra,
            }
        )
    publish("constraint-cost", rows)


def _to_200(returns: np.ndarray, steps: np.ndarray, seconds: np.ndarray) -> tuple[float, float, bool]:
    reached = np.flatnonzero(moving_mean(returns) >= 200)
    index = reached[0] + WINDOW - 1 if len(reached) else -1
    return steps[index], seconds[index], len(reached) > 0


def _our_lander(free: bool, seed: int) -> tuple[float, float, bool]:
    overrides = {"constraints": [], "stop.mean_return": 200, "stop.env_steps": 1_000_000} if free else {}
    folder = trained("lunar-lander" + "-free" * free, "lunar-lander", seed, overrides)
    steps = column(folder / "episodes.csv", "env_steps")
    seconds = np.interp(
        steps, column(folder / "updates.csv", "env_steps"), read(folder / "cpu.json")["updates"]
    )
    return _to_200(column(folder / "episodes.csv", "return"), steps, seconds)


def _their_lander(algorithm: str, seed: int) -> tuple[float, float, bool]:
    rows = zoo(algorithm, "LunarLander-v3", seed)["rows"]
    return _to_200(*(np.array([row[key] for row in rows]) for key in ("return", "env_steps", "cpu_seconds")))


def lunar_lander() -> None:
    start_up = [0, start_up_seconds(), 0]
    runs = {
        "`lunar-lander`": np.array(each(partial(_our_lander, False), SEEDS)) + start_up,
        "our defaults, no constraints": np.array(each(partial(_our_lander, True), SEEDS)) + start_up,
        "Zoo PPO": np.array(each(partial(_their_lander, "ppo"), SEEDS)),
        "Zoo DQN": np.array(each(partial(_their_lander, "dqn"), SEEDS)),
    }
    ours, rows = np.median(runs["`lunar-lander`"], axis=0), []
    for name, found in runs.items():
        steps, seconds, reached = np.median(found, axis=0)
        bound = "" if reached == 1 else "over "
        rows.append(
            {
                "": name,
                "Got there": f"{found[:, 2].sum():.0f} of {len(found)}",
                "Steps": spread(found[:, 0]),
                "CPU seconds": spread(found[:, 1], 1),
                "Steps, to ours": f"{bound}{steps / ours[0]:.1f}x",
                "Seconds, to ours": f"{bound}{seconds / ours[1]:.1f}x",
            }
        )
    publish("to-200", rows)


def _grid(count: int) -> dict[str, Any]:
    at = {"x": np.linspace(-2, 2, count // 10).tolist(), "x_dot": np.linspace(-1, 1, 5).tolist()}
    sides = ("right", 1), ("left", -1)
    return {
        "constraints": [
            {"name": side, "at": at | {"angle": 0.2 * sign}, "action": side, "at_least": 0.95}
            for side, sign in sides
        ]
    }


def _rules(count: int) -> dict[str, Any]:
    edges = np.linspace(0.02, 0.2, count)
    sides = [("right", ">", 1), ("left", "<", -1)] * (count // 2)
    return {
        "constraints": [
            {
                "name": f"rule {i}",
                "when": f"angle + angle_dot {test} {sign * edge}",
                "action": side,
                "at_least": 0.7 + edge,
            }
            for i, (edge, (side, test, sign)) in enumerate(zip(edges.tolist(), sides, strict=True))
        ]
    }


def _cost_of(overrides: dict[str, Any], updates: int) -> tuple[float, float]:
    """CPU seconds, and the peak of what Python and NumPy allocate, in MB. Tracing slows, so they are two runs."""

    def run() -> None:
        with training("cartpole", {"algorithm.batch_steps": 512} | overrides) as algorithm:
            for _ in range(updates):
                algorithm.train()

    with training("cartpole", overrides) as warm_up:
        warm_up.train()
    seconds = timed(run)
    tracemalloc.start()
    run()
    return seconds, tracemalloc.get_traced_memory()[1] / 1e6


def tenfold() -> None:
    cases = {
        "points: 200, 2,000": [(_grid(200), 10), (_grid(2000), 10)],
        "rules: 10, 100": [(_rules(10), 10), (_rules(100), 10)],
        "batch: 2,048, 20,480 steps": [({"algorithm.batch_steps": steps}, 3) for steps in (2048, 20_480)],
        "run: 10, 100 updates": [({}, 10), ({}, 100)],
    }
    rows = []
    for name, sizes in cases.items():
        usual, large = (each(_cost_of, [overrides], [updates])[0] for overrides, updates in sizes)
        rows.append(
            {
                "On CartPole": name,
                "CPU seconds": f"{usual[0]:.2f}, {large[0]:.2f} ({large[0] / usual[0]:.1f}x)",
                "Peak Python and NumPy memory, MB": f"{usual[1]:.1f}, {large[1]:.1f} ({large[1] / usual[1]:.1f}x)",
            }
        )
    publish("tenfold", rows)


if __name__ == "__main__":
    main(__doc__, constraints, lunar_lander, tenfold, throughput)
