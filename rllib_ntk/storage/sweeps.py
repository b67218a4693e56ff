"""How a sweep's trials came out, and the ranking of their settings."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, Self

from rllib_ntk.evaluate.standing import Standing, excess

SWEEP, SWEEP_FORMAT = "sweep.json", 2


@dataclass
class TrialRecord:
    """One trial's entry in sweep.json."""

    folder: str  # relative to the sweep's
    parameters: dict[str, Any]
    seed: int
    finished: bool = False
    stopped_early: bool = False
    cloned: int = 0  # the times that PBT replaced it with a better trial
    error: str | None = None
    met: bool = False
    unmet: list[str] = field(default_factory=list)
    shortfall: float = 0.0  # of the budgets that were not met
    mean_return: float | None = None
    env_steps: int = 0

    @classmethod
    def numbered(cls, number: int, parameters: dict[str, Any], seed: int) -> Self:
        """A trial that has not started."""
        return cls(f"trial-{number:03d}", parameters, seed)

    def start(self) -> dict[str, Any]:
        """What its actor needs."""
        return {"folder": self.folder, "seed": self.seed, "parameters": self.parameters}

    @property
    def score(self) -> float:
        """As a scheduler's, from the final verdicts. Anything that is not met puts it below 0."""
        return Standing(self.shortfall or 1e-6 * (not self.met), self.mean_return).score

    def finish(self, summary: dict[str, Any]) -> None:
        """The return is that of the saved policy on fresh episodes, where it played any."""
        self.finished, self.error, self.env_steps = True, None, summary["env_steps"]
        unmet = [verdict for verdict in summary.get("verdicts", []) if not verdict["ok"]]
        self.met, self.unmet = not unmet, [verdict["name"] for verdict in unmet]
        self.shortfall = sum(
            excess(verdict["mean"], verdict["limit"], 1 if verdict["sense"] == "at_most" else -1)
            for verdict in unmet
            if verdict["kind"] == "budget"
        )
        self.mean_return = (summary.get("judged") or summary)["mean_return"]


def ranking(trials: list[TrialRecord]) -> list[dict[str, Any]]:
    """One entry for each setting, best first: by the share of its seeds that met everything (a failed one did not),
    then by how narrowly the others missed their budgets, and only then by mean return.
    """
    groups = defaultdict(list)
    for trial in trials:
        if trial.finished or trial.error:
            groups[json.dumps(trial.parameters)].append(trial)
    entries = sorted(map(_entry, groups.values()), key=_order)
    return [{"rank": rank, **entry} for rank, entry in enumerate(entries, 1)]


def _entry(trials: list[TrialRecord]) -> dict[str, Any]:
    returns = [trial.mean_return for trial in trials if trial.mean_return is not None]
    return {
        "parameters": trials[0].parameters,
        "met": all(trial.met for trial in trials),
        "seeds_met": sum(trial.met for trial in trials),
        "seeds": [trial.seed for trial in trials],
        "shortfall": fmean(trial.shortfall for trial in trials),
        "mean_return": fmean(returns) if returns else None,
        "return_deviation": stdev(returns) if len(returns) > 1 else None,
        "stopped_early": sum(trial.stopped_early for trial in trials),
        "failed": sum(not trial.finished for trial in trials),
        "folders": [trial.folder for trial in trials],
    }


def _order(entry: dict[str, Any]) -> tuple[float, bool, float]:
    score = Standing(entry["shortfall"], entry["mean_return"]).score
    return -entry["seeds_met"] / len(entry["seeds"]), entry["mean_return"] is None, -score
