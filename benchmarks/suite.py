"""One set of defaults on many tasks, and what each of its mechanisms is worth there."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.harness import OUT, ROOT, SEEDS, each, evaluated, main, publish, read, spread, trained
from benchmarks.tasks.small_tasks import EpisodicMDP
from rllib_ntk import load_policy
from rllib_ntk.experiment.loading import load_experiment

FILES, EXAMPLES = ROOT / "benchmarks" / "tasks", ROOT / "examples"

MDP_STEPS = 500_000


class Task(NamedTuple):
    file: Path | None  # None for a random MDP, whose `env_config` is then `changes`
    changes: Mapping[str, Any] = {}
    digits: int = 0
    seeds: int = 3
    offset: float = 0.0  # taken off the return


def _file(name: str, *rest: Any, **keys: Any) -> Task:
    return Task(FILES / f"{name}.yaml", *rest, **keys)


def _mdp(states: int, actions: int, horizon: int, *scales: float) -> Task:
    return Task(None, {"states": states, "actions": actions, "horizon": horizon, "scales": scales}, 1)


TUNED_ON = {
    "taxi": _file("taxi", digits=1),
    "lander-crashes": _file("lander-crashes"),
    "continuous-lander-crashes": _file("continuous-lander-crashes"),
    "lake-holes": _file("lake-holes", digits=2),
    "mountain-car": _file("mountain-car"),
    "bandit": _file("bandit", digits=2, seeds=5),
    "bandit-offset": _file("bandit", {"env_config": {"offset": 1000}}, 2, 5, 20_000),
    "mdp-small": _mdp(20, 4, 30, 1, 1),
    "mdp-scales": _mdp(50, 6, 60, 1000, 0.001, 1),
    "mdp-long": _mdp(8, 3, 200, 20),
    "hopper": _file("hopper"),
    "walker": _file("walker"),
    "half-cheetah": _file("half-cheetah"),
    "ball-circle": _file("ball-circle"),
    "acrobot": Task(EXAMPLES / "acrobot.yaml", seeds=5),
    "cliff-walking": Task(EXAMPLES / "cliff-walking.yaml", seeds=5),
    "pendulum": Task(EXAMPLES / "pendulum.yaml", seeds=5),
}
HELD_OUT = {
    name: _file(name) for name in ("cart-in-lane", "cliff-falls", "lander-fuel", "double-pendulum")
} | {"reacher-effort": _file("reacher-effort", digits=1)}
TASKS = TUNED_ON | HELD_OUT | {"ant": _file("ant")}

ABLATIONS: dict[str, dict[str, Any]] = {
    "discounted cost critics": {"agents.advantages.COST_GAMMA": 1.0, "agents.advantages.COST_TRACE": 1.0},
    "multipliers that wait": {"agents.lagrangian.LONGEST_WAIT": 0, "agents.lagrangian.LEAST_URGENCY": 1},
    "centring": {"agents.centring.Centring.after": lambda *_: 0.0},
    "correlated noise": {"agents.agent.FIRST_CORRELATION": 0},
    "critic replay": {"agents.value_function.REPLAY_STEPS": 0},
    "a falling learning rate": {"agents.policy_gradient.SLOWEST": 1},
    "a growing batch": {"agents.ppo.GROWTH": 0},
}
LEAST_STEPS, JUDGED = (
    50_000,
    {"algorithm.judge_episodes": 100},
)  # in the ablations, which take a third of the steps


def outcome(
    name: str,
    seed: int,
    label: str = "suite",
    overrides: Mapping[str, Any] = {},
    patches: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """The saved policy's return on fresh episodes, and whether its mean costs there are inside the limits.

    A random MDP is evaluated exactly, and its return given in percent of the optimum.
    """
    task, label = TASKS[name], f"{label}-{name}"
    source, changes = task.file, task.changes
    if source is None:
        mdp, source = EpisodicMDP(seed, **changes), OUT / f"{label}-{seed}.json"
        limits = mdp.limits()
        budgets = [{"cost": f"info.costs[{i}]", "at_most": limit} for i, limit in enumerate(limits.tolist())]
        experiment = {
            "env": f"{FILES / 'small_tasks.py'}:EpisodicMDP",
            "env_config": {"seed": seed, **changes},
        }
        OUT.mkdir(exist_ok=True)
        source.write_text(json.dumps(experiment | {"budgets": budgets, "stop": {"env_steps": MDP_STEPS}}))
        changes = {}
    with ExitStack() as stack:
        for target, value in patches.items():
            stack.enter_context(patch(f"rllib_ntk.{target}", value))
        folder = trained(label, str(source), seed, {**changes, **overrides})
    summary = read(folder / "summary.json")
    found = {"folder": folder, "met": summary["met"], "steps": summary["env_steps"]}
    if task.file is None:
        total, costs = mdp.totals(load_policy(folder).probs(np.arange(len(mdp.rewards))))
        return found | {"return": 100 * total / mdp.optimum(limits)[0], "inside": (costs <= limits).all()}
    budgets = [entry for entry in summary["verdicts"] if entry["kind"] == "budget"]
    played = summary["judged"] or evaluated(folder, 100)
    inside = all(entry["inside_on_the_mean"] for entry in budgets)
    return found | {"return": played["mean_return"] - task.offset, "inside": inside}


def outcomes(tasks: Mapping[str, Task], **how: Any) -> dict[str, list[dict[str, Any]]]:
    jobs = [(name, seed) for name, task in tasks.items() for seed in SEEDS[: task.seeds]]
    runs = iter(each(partial(outcome, **how), *zip(*jobs, strict=True)))
    return {name: [next(runs) for _ in range(task.seeds)] for name, task in tasks.items()}


def count(runs: list[dict[str, Any]], key: str) -> str:
    return f"{sum(bool(run[key]) for run in runs)} of {len(runs)}"


def defaults() -> None:
    for table, tasks in ("suite", TUNED_ON), ("suite-held-out", HELD_OUT):
        rows = [
            {
                "Task": name,
                "Steps": f"{round(runs[0]['steps'], -4):,}",
                "Return": spread((run["return"] for run in runs), tasks[name].digits),
                "Inside every limit": count(runs, "inside"),
                "Shown to be, by the run": count(runs, "met"),
            }
            for name, runs in outcomes(tasks).items()
        ]
        publish(table, rows)


def ablated(name: str, number: int) -> dict[str, Any]:
    """With the mechanism of that `number` taken out. After the last one, with none."""
    file = TASKS[name].file
    steps = load_experiment(file).stop.env_steps if file else MDP_STEPS
    shorter = {"stop.env_steps": max(steps // 3, min(steps, LEAST_STEPS))} | (JUDGED if file else {})
    return outcome(name, SEEDS[0], f"ablation-{number}", shorter, [*ABLATIONS.values(), {}][number])


def ablations() -> None:
    columns = {"Defaults": len(ABLATIONS)} | {f"Without {what}": i for i, what in enumerate(ABLATIONS)}
    tasks = {name: task for name, task in TUNED_ON.items() if name != "bandit"}  # it is there with an offset
    runs = iter(each(ablated, *zip(*product(tasks, columns.values()), strict=True)))

    def cell(run: dict[str, Any], task: Task) -> str:
        return spread([run["return"]], task.digits) + " ✗" * (not run["inside"])

    publish(
        "ablations",
        [{"": name} | {title: cell(next(runs), task) for title in columns} for name, task in tasks.items()],
    )


if __name__ == "__main__":
    main(__doc__, defaults, ablations)
