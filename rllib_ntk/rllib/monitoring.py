"""A run's figures as Ray metrics. Prometheus finds them on each node's metrics port, as ray_rllib_ntk_NAME."""

from pathlib import PurePath
from typing import Any

import ray
from ray.util.metrics import Gauge

from rllib_ntk.constraints.problem import Problem

PER_RUN = {
    "update": "Updates so far.",
    "episodes": "Episodes so far.",
    "env_steps": "Environment steps so far.",
    "mean_return": "The mean return of the last 100 episodes.",
    "worst_margin": "The network's least margin at the points, in probability.",
    "guard_rate": "The share of the last batch's steps on which the guard acted.",
    "kernel_seconds": "Time spent on the kernel in the last update.",
    "qp_seconds": "Time spent in the QP solver in the last update.",
    "sample_seconds": "Time spent sampling the last batch.",
    "learn_seconds": "Time spent learning from the last batch.",
}
PER_BUDGET = {
    "multiplier": "The budget's multiplier, in reward per unit of cost.",
    "cost": "The budget's cost per episode in the last batch.",
    "limit": "The budget's limit.",
}


class Monitor:
    """Does nothing while Ray is not running, and never starts it."""

    def __init__(self, location: str | PurePath, problem: Problem) -> None:
        self.run = "/".join(PurePath(location).parts[-2:])  # trials of different sweeps share their own names
        self.limits = {limit.name: limit.limit for limit in problem.limits}
        self._gauges: dict[str, Gauge] = {}

    def record(self, row: dict[str, Any]) -> None:
        """`row` is one of updates.csv."""
        if not ray.is_initialized():
            return
        for name, description in PER_RUN.items():
            self._set(name, description, row[name], run=self.run)
        for budget, limit in self.limits.items():
            for name, description in PER_BUDGET.items():
                value = limit if name == "limit" else row[f"{name}/{budget}"]
                self._set(name, description, value, run=self.run, budget=budget)

    def _set(self, name: str, description: str, value: float | None, **tags: str) -> None:
        if value is None:
            return
        if name not in self._gauges:
            self._gauges[name] = Gauge(f"rllib_ntk_{name}", description, tuple(tags))
        in_ascii = {key: text.encode("ascii", "backslashreplace").decode() for key, text in tags.items()}
        self._gauges[name].set(float(value), in_ascii)  # Ray takes nothing else
