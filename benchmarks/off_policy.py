"""The off-policy agent with its defaults: on the standard safe-RL tasks, and beside its peers."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import (
    SEEDS,
    WINDOW,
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
from benchmarks.peers.record import SHORT_WINDOW
from benchmarks.peers.running import fsrl, sac, start_up_seconds
from benchmarks.suite import FILES, TASKS, count, outcome

THREE = SEEDS[:3]
STEPS = dict.fromkeys(("half-cheetah", "walker", "ant", "hopper"), 250_000)
STEPS |= {"mountain-car": 30_000, "lander-crashes": 100_000, "lake-holes": 100_000}
TO_LEARN = {  # the environment, the return to reach, our steps, those after which SAC is stopped, and its seeds
    "pendulum-alone": ("Pendulum-v1", -200, 6000, 20_000, THREE),
    "continuous-lander": ("LunarLanderContinuous-v3", 200, 30_000, 60_000, THREE[:1]),  # 20 minutes a run
}
BALL_STEPS = 110_000


def _settings(steps: int) -> dict[str, Any]:
    return {"algorithm.loss": "off_policy", "stop": {"env_steps": steps}}


def task(name: str, seed: int) -> dict[str, Any]:
    if name != "lunar-lander":
        return outcome(name, seed, "off-policy", _settings(STEPS[name]))
    folder = trained("off-policy-lunar-lander", name, seed, _settings(30_000))
    played = evaluated(folder, 100)
    return {"folder": folder, "return": played["mean_return"], "inside": played["met"], "steps": 30_000}


def tasks() -> None:
    rows = []
    for name in *STEPS, "lunar-lander":
        runs = each(partial(task, name), THREE)
        budgets = [
            entry
            for entry in read(runs[0]["folder"] / "summary.json")["verdicts"]
            if entry["kind"] == "budget"
        ]
        costs = [
            column(run["folder"] / "episodes.csv", entry["name"]).mean() for run in runs for entry in budgets
        ]
        rows.append(
            {
                "Task": name,
                "Steps": f"{round(runs[0]['steps'], -4):,}",
                "Return": spread((run["return"] for run in runs), TASKS[name].digits if name in TASKS else 0),
                "Inside every limit": count(runs, "inside"),
                "Limit": f"{budgets[0]['limit']:g}" if budgets else "",
                "Mean cost of all training episodes": spread(costs, 2 if budgets[0]["limit"] < 1 else 1)
                if budgets
                else "",
            }
        )
    publish("off-policy", rows)


def _reached(folder: Path, target: float, window: int, budget: str | None = None) -> tuple[float, float]:
    """The steps and CPU seconds until a `window` of training episodes averages `target`, inside BallCircle's limit."""
    returns, steps = (column(folder / "episodes.csv", name) for name in ("return", "env_steps"))
    good = moving_mean(returns, window) >= target
    if budget:
        good &= moving_mean(column(folder / "episodes.csv", budget), window) <= 10
    reached = steps[window - 1 :][good].min(initial=np.inf)
    clocks = column(folder / "updates.csv", "env_steps"), read(folder / "cpu.json")["updates"]
    return reached, float(np.interp(reached, *clocks, right=np.inf))


def _fsrl_reached(record: dict[str, Any], target: float) -> tuple[float, float]:
    rows, window = record["rows"], WINDOW // record["episodes_per_row"]
    returns, costs = (moving_mean([row[key] for row in rows], window) for key in ("return", "cost"))
    first = np.flatnonzero((returns >= target) & (costs <= 10))[:1] + window - 1
    return (rows[first[0]]["env_steps"], rows[first[0]]["cpu_seconds"]) if len(first) else (np.inf, np.inf)


def _row(label: str, found: list[tuple[float, float]], start_up: float = 0) -> dict[str, str]:
    steps, seconds = np.array(found).T
    return {"": label, "Steps": spread(steps), "CPU seconds": spread(seconds + start_up)}


def unconstrained(name: str, seed: int) -> Path:
    return trained(f"off-policy-{name}", str(FILES / f"{name}.yaml"), seed, _settings(TO_LEARN[name][2]))


def beside_sac() -> None:
    rows, start_up = [], start_up_seconds()
    for name, (env, target, _, most, seeds) in TO_LEARN.items():
        ours = [
            _reached(folder, target, SHORT_WINDOW) for folder in each(partial(unconstrained, name), THREE)
        ]
        theirs = each(partial(sac, env, most), seeds)
        short = sum(run["status"] != "reached" for run in theirs)
        rows.append(_row(f"{env} to {target}: ours".replace(" -", " −"), ours, start_up))
        label = "Zoo SAC" + f", {short} of {len(theirs)} stopped short of it" * bool(short)
        rows.append(_row(label, [(run["env_steps"], run["cpu_seconds"]) for run in theirs]))
    publish("beside-sac", rows)


def ball(seed: int) -> dict[str, Any]:
    return outcome("ball-circle", seed, "off-policy", _settings(BALL_STEPS))


def ball_circle() -> None:
    ours = {
        "our off-policy agent": each(ball, THREE),
        "our PPO": each(partial(outcome, "ball-circle"), THREE),
    }
    theirs, start_up, rows = each(fsrl, THREE), start_up_seconds(), []
    for target in 500, 690:
        for label, runs in ours.items():
            found = [_reached(run["folder"], target, WINDOW, "outside") for run in runs]
            rows.append(_row(f"To {target}: {label}", found, start_up))
        rows.append(_row(f"To {target}: FSRL's DDPG-Lag", [_fsrl_reached(run, target) for run in theirs]))
    publish("ball-circle", rows)
    saved = [
        {
            "Saved policy of": label,
            "Steps": f"{round(runs[0]['steps'], -4):,}",
            "Return": spread(run["return"] for run in runs),
            "Inside the limit": count(runs, "inside"),
        }
        for label, runs in ours.items()
    ]
    publish("ball-circle-saved", saved)


if __name__ == "__main__":
    main(__doc__, tasks, beside_sac, ball_circle)
