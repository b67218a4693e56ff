"""The JSON record of one peer's run. Standard library only, as each peer has its own environment."""

import json
import platform
import time
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

FOLDER = Path(__file__).resolve().parents[1] / "out" / "peers"
WINDOW, SHORT_WINDOW = 100, 10  # training episodes in the average that ends a run
SECONDS_BETWEEN_SAVES = 10

# What ran before this import counts at its CPU time, which can only flatter the peer.
_PROCESS_START = time.perf_counter() - time.process_time()


def _clocks() -> dict[str, float]:
    return {
        "wall_seconds": round(time.perf_counter() - _PROCESS_START, 3),
        "cpu_seconds": round(time.process_time(), 3),
    }


class Record:
    """A learning curve, saved to NAME-SEED.json as it grows."""

    def __init__(self, name: str, seed: int, packages: list[str], **description: Any) -> None:
        self._path = FOLDER / f"{name}-{seed}.json"
        versions = {"python": platform.python_version()} | {each: version(each) for each in packages}
        self._header = {"name": name, "seed": seed, "versions": versions, **description}
        self._rows: list[dict[str, float]] = []
        FOLDER.mkdir(parents=True, exist_ok=True)
        self._save("running", 0)

    def add(self, env_steps: int, measures: dict[str, float]) -> None:
        self._rows.append({"env_steps": env_steps, **measures, **_clocks()})
        if time.perf_counter() - self._saved_at > SECONDS_BETWEEN_SAVES:
            self._save("running", env_steps)

    def recent_mean(self, measure: str, rows: int) -> float:
        """The mean of the last rows; NaN, which meets no target, until there are that many."""
        if len(self._rows) < rows:
            return float("nan")
        return fmean(row[measure] for row in self._rows[-rows:])

    def finish(self, env_steps: int, reached: bool) -> None:
        self._save("reached" if reached else "out_of_steps", env_steps)

    def _save(self, status: str, env_steps: int) -> None:
        totals = {"status": status, "env_steps": env_steps, **_clocks()}
        partial = self._path.with_suffix(".partial")  # so that a reader never sees half a file
        partial.write_text(json.dumps(self._header | totals | {"rows": self._rows}))
        partial.replace(self._path)
        self._saved_at = time.perf_counter()
