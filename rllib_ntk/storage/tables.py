"""The rows of episodes.csv and updates.csv."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.errors import InputError
from rllib_ntk.storage.progress import Progress

type Table = dict[str, np.ndarray]

EPISODES, UPDATES = "episodes.csv", "updates.csv"
METRICS = (
    "mean_return", "guard_rate", "conflicts", "memory", "entropy", "critic_loss", "step_kept", "slack",
    "rounds", "rows", "kernel_seconds", "qp_seconds", "sample_seconds", "learn_seconds", "seconds",
    "policy_loss", "kl", "clip_fraction", "explained_variance",
)  # fmt: skip
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the user's text as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def from_text(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell.removeprefix("'")


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    """Rows as lines of a CSV file."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue().encode()


def episode_header(problem: Problem, outcomes: bool) -> list[str]:
    """The first row of episodes.csv."""
    budgets = [as_text(limit.name) for limit in problem.limits]
    return ["episode", "env_steps", "return", "length", *budgets, *["outcome"] * outcomes]


def episode_rows(rollout: Rollout, before: Progress, outcomes: bool) -> list[list[Any]]:
    """A rollout's rows of episodes.csv, numbered on from the run's progress `before` it."""
    return [
        [
            number,
            before.env_steps + ended_at,
            total_reward,
            length,
            *costs,
            *[as_text(outcome or "")] * outcomes,
        ]
        for number, (ended_at, total_reward, length, costs, outcome, _) in enumerate(
            rollout.episodes, before.episodes + 1
        )
    ]


def update_row(problem: Problem, progress: Progress, metrics: dict[str, Any]) -> dict[str, Any]:
    """In column order. A figure that does not apply is None, which is an empty cell."""
    metrics = metrics | {
        "mean_return": progress.mean_return,
        "seconds": progress.seconds,
        "slack": int(metrics["slack"]),
    }
    names = [limit.name for limit in problem.limits]
    costs = metrics["costs"] if progress.updates else [None] * len(names)
    return {
        "update": progress.updates,
        "episodes": progress.episodes,
        "env_steps": progress.env_steps,
        "worst_margin": metrics["worst_margin"],
        **{f"multiplier/{name}": value for name, value in zip(names, metrics["multipliers"], strict=True)},
        **{f"cost/{name}": value for name, value in zip(names, costs, strict=True)},
        **{name: metrics.get(name) for name in METRICS},
    }


def read_table(path: Path, promised: int) -> Table:
    """A run under way has more rows than its summary counts, and perhaps half of another."""
    content = path.read_bytes()
    try:
        header, *rows = csv.reader(io.StringIO(content[: content.rfind(b"\n") + 1].decode(), newline=""))
        if len(rows) < promised:
            raise ValueError(f"summary.json counts {promised:,} rows, and it has {len(rows):,}")
        return {
            from_text(name): np.array([from_text(cell) for cell in cells], object)
            if name == "outcome"
            else np.array([float(cell or "nan") for cell in cells])
            for name, *cells in zip(header, *rows, strict=True)
        }
    except (ValueError, csv.Error) as error:
        raise InputError(
            f"{path} is truncated or damaged ({error}). Copy the run folder again, whole."
        ) from None
