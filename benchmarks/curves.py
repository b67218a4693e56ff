"""Learning curves beside the first paper's baselines, and beside baselines that are given the same knowledge."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import rules
from benchmarks.harness import (
    IMAGES,
    SEEDS,
    column,
    each,
    episodes_to,
    main,
    moving_mean,
    publish,
    spread,
    trained,
)
from benchmarks.peers.running import zoo

PAPER = {"loss": "reinforce", "enforce": "fictitious_returns", "guard": False}
NO_KNOWLEDGE = {"constraints": []}
OURS: dict[str, dict[str, Any]] = {
    "rllib-ntk": {},
    "the paper's method": {"algorithm": PAPER},
    "fit once, then PPO": {"algorithm.enforce": "once"},
    "penalty loss": {"algorithm.enforce": "none", "algorithm.guard": False, "algorithm.penalty": 0.1},
    "our PPO, no constraints": NO_KNOWLEDGE,
    "actor-critic": NO_KNOWLEDGE | {"algorithm.loss": "a2c"},
    "plain REINFORCE": NO_KNOWLEDGE | {"algorithm": PAPER},
}
PEERS = {"Zoo PPO": "ppo", "double DQN": "ddqn"}
# The preset, its environment, the episodes compared, and the return that counts as solved.
TASKS = {
    "cartpole": ("CartPole-v1", 300, 475),
    "lunar-lander": ("LunarLander-v3", 300, 200),
    "highway": ("rllib_ntk/HighwayPilot-v0", 200, 20),
}
SMOOTHING = 20

Curve = tuple[np.ndarray, float]  # each episode's return, and the points' worst margin at the end


def _folder(preset: str, name: str, seed: int) -> Path:
    shared = {
        "rllib-ntk": "highway",
        "the paper's method": "highway-paper",
        "shield": "shield only",
        "our PPO, no constraints": "plain PPO",
    }
    if preset == "highway" and name in shared:
        return rules.variant_run(shared[name], seed)
    if preset == "lunar-lander" and name in ("rllib-ntk", "the paper's method"):
        preset += "-paper" * (name != "rllib-ntk")
        return trained(preset, preset, seed)
    label = "-".join(["curve", preset, *"".join(filter(lambda letter: letter not in ",'", name)).split()])
    return trained(label, preset, seed, OURS[name] | {"stop.episodes": TASKS[preset][1]})


def _ours(preset: str, name: str, seed: int) -> Curve:
    folder = _folder(preset, name, seed)
    return column(folder / "episodes.csv", "return"), column(folder / "updates.csv", "worst_margin")[-1]


def _peer(preset: str, name: str, seed: int) -> Curve:
    return np.array(
        [row["return"] for row in zoo(PEERS[name], TASKS[preset][0], seed, TASKS[preset][1])["rows"]]
    ), np.nan


def _contenders(preset: str) -> dict[str, Callable[[int], Curve]]:
    """A shield needs rules, and fitting once needs points."""
    names = ["shield" if preset == "highway" and name.startswith("fit") else name for name in OURS]
    return {name: partial(_ours, preset, name) for name in names} | {
        name: partial(_peer, preset, name) for name in PEERS
    }


def compare() -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4.6), layout="constrained")
    for axes, (preset, (env, episodes, solved)) in zip(figure.subplots(1, 3), TASKS.items(), strict=True):
        rows = []
        for name, run in _contenders(preset).items():
            curves, margins = zip(*each(run, SEEDS), strict=True)
            curves = [curve[:episodes] for curve in curves]
            shortest = min(map(len, curves))
            rows.append(
                {
                    env: name,
                    f"Episodes to {solved}": spread(episodes_to(curve, solved) for curve in curves),
                    "Mean of the first 100": spread(
                        (curve[:100].mean() for curve in curves), int(solved < 100)
                    ),
                    "Mean of the last 100": spread(
                        (curve[-100:].mean() for curve in curves), int(solved < 100)
                    ),
                    "Worst margin at the end": "" if np.isnan(margins[0]) else spread(margins, 3),
                }
            )
            smooth = np.array([moving_mean(curve[:shortest], SMOOTHING) for curve in curves])
            numbers = np.arange(SMOOTHING, shortest + 1)
            label = "fit once, then PPO; on the highway, a shield" if name.startswith("fit") else name
            (line,) = axes.plot(
                numbers, smooth.mean(0), label=label, linewidth=2.5 if name == "rllib-ntk" else 1.1
            )
            axes.fill_between(
                numbers, smooth.min(0), smooth.max(0), color=line.get_color(), alpha=0.08, linewidth=0
            )
        axes.set(title=env, xlabel="episode", ylabel=f"return, mean of {SMOOTHING} episodes")
        publish(
            f"curves-{preset}", [{key: value for key, value in row.items() if rows[0][key]} for row in rows]
        )
    figure.axes[1].set_ylim(-400, 300)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(IMAGES / "curves.png", dpi=80)


if __name__ == "__main__":
    main(__doc__, compare)
