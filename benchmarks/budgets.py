"""Budgets learned from samples: two tabular tasks judged exactly, navigation, and SafetyBallCircle beside FSRL."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import (
    IMAGES,
    OUT,
    SEEDS,
    TEN_SEEDS,
    column,
    each,
    evaluated,
    main,
    moving_mean,
    publish,
    read,
    spread,
    trained,
)
from rllib_ntk import load_policy
from rllib_ntk.envs import navigation as task
from rllib_ntk.envs.bridges import Bridges
from rllib_ntk.envs.random_mdp import GAMMA, RandomMDP
from rllib_ntk.tabular.problem import TabularProblem, solve_primal

FRESH = 2000  # navigation episodes


def _exactly(folder: Path, problem: TabularProblem) -> dict[str, Any]:
    found = problem.evaluate(load_policy(folder).probs(np.arange(len(problem.start))))
    best = solve_primal(problem).value
    return {
        "short": 100 * (best - found.value) / abs(best),
        "cost": 100 * (found.costs / problem.limits).max(),
        "met": read(folder / "summary.json")["met"],
    }


def _bridges(limit: float, seed: int) -> dict[str, Any]:
    folder = trained(f"bridges-{limit}", "bridges", seed, {"budgets.unsafe_bridge.at_most": limit})
    return _exactly(folder, Bridges().tabular(limit))


def _written(name: str, experiment: dict[str, Any]) -> str:
    path = OUT / f"{name}.json"
    path.write_text(json.dumps(experiment))
    return str(path)


def _random_mdp(seed: int) -> dict[str, Any]:
    env = RandomMDP(seed=seed)
    budgets = [
        {
            "name": f"cost_{i}",
            "cost": f"info.cost_{i}",
            "at_most": float(limit),
            "over": "discounted",
            "gamma": GAMMA,
        }
        for i, limit in enumerate(env.limits)
    ]
    experiment = {"env": "rllib_ntk/RandomMDP-v0", "env_config": {"seed": seed}, "budgets": budgets}
    experiment |= {"algorithm": {"gamma": GAMMA}, "stop": {"env_steps": 500_000}}
    return _exactly(trained("random-mdp", _written(f"random-mdp-{seed}", experiment), seed), env.tabular())


def tabular() -> None:
    tasks = [
        ("random MDPs, two budgets", each(_random_mdp, TEN_SEEDS)),
        ("`bridges`, limit 0.01", each(partial(_bridges, 0.01), SEEDS)),
        ("`bridges`, limit 0.4", each(partial(_bridges, 0.4), SEEDS)),
    ]
    rows = [
        {
            "": name,
            "Return below the optimum, %": spread((run["short"] for run in runs), 2),
            "Worst cost, % of its limit": spread((run["cost"] for run in runs), 1),
            "Judged met by the run": f"{sum(run['met'] for run in runs)} of {len(runs)}",
        }
        for name, runs in tasks
    ]
    publish("tabular", rows)


def _multipliers(folder: Path) -> np.ndarray:
    return np.column_stack([column(folder / "updates.csv", f"multiplier/{name}") for name in task.OBSTACLES])


def _navigation(weight: Any, seed: int) -> dict[str, Any]:
    """`weight` picks a fixed weight for all obstacles from the multipliers that this seed's own run settled on."""
    folder, fixed = trained("navigation", "navigation", seed), np.nan
    if weight:
        history = _multipliers(folder)
        fixed = float(weight(history[len(history) // 2 :].mean(0)))
        folder = trained(
            f"navigation-{weight.__name__}",
            "navigation",
            seed,
            {"algorithm.dual": {"method": "fixed", "initial": fixed}},
        )
    found = evaluated(folder, FRESH)
    return {
        "Weight": fixed,
        "Steps outside the worst obstacle, %": 100 * (1 - max(entry["mean"] for entry in found["verdicts"])),
        "Goal reached, %": 100 * found["outcomes"].get("success", 0) / FRESH,
        "Return": found["mean_return"],
    }


def navigation() -> None:
    rows = []
    for name, weight in (
        ("primal-dual", None),
        ("fixed at the smallest λ", min),
        ("fixed at the largest λ", max),
    ):
        runs = each(partial(_navigation, weight), SEEDS)
        cells = {
            key: spread((run[key] for run in runs), digits)
            for key, digits in zip(runs[0], (2, 3, 1, 2), strict=True)
        }
        rows.append({"": name} | cells | ({} if weight else {"Weight": "learned"}))
    publish("navigation", rows)
    _draw_navigation(trained("navigation", "navigation", SEEDS[0]))


def _draw_navigation(folder: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    paths, multipliers, safety = figure.subplots(1, 3)
    policy, env, rng = load_policy(folder), task.Navigation(), np.random.default_rng(0)
    task.draw_map(paths)
    for start in task.POSTER_STARTS:
        visited = [env.reset(options={"start": start})[0]]
        for _ in range(task.HORIZON):
            visited.append(env.step(policy.act(visited[-1], rng=rng))[0])
        paths.plot(*np.transpose(visited), "k", linewidth=1)
    steps = column(folder / "updates.csv", "env_steps") / 1000
    multipliers.plot(steps, _multipliers(folder), linewidth=1, label=list(task.OBSTACLES))
    multipliers.set(xlabel="thousand steps", ylabel="multiplier")
    multipliers.legend()
    ended = column(folder / "episodes.csv", "env_steps") / 1000
    for name in task.OBSTACLES:
        safety.plot(ended[499:], 1 - moving_mean(column(folder / "episodes.csv", name), 500), linewidth=1)
    safety.axhline(0.999, color="k", linestyle="--", linewidth=1)
    safety.set(xlabel="thousand steps", ylabel="share of steps outside, last 500 episodes")
    figure.savefig(IMAGES / "navigation.png", dpi=80)


if __name__ == "__main__":
    main(__doc__, tabular, navigation)
