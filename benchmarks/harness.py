"""What the benchmarks share: training through the real Algorithm, and tables that land in docs/results.md.

Finished runs are kept in benchmarks/out/runs and used again. Delete that folder after changing the code.
"""

import argparse
import csv
import json
import multiprocessing
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
from filelock import FileLock

ROOT = Path(__file__).resolve().parents[1]
OUT, IMAGES, PAGE = ROOT / "benchmarks" / "out", ROOT / "docs" / "images", ROOT / "docs" / "results.md"
SEEDS, TEN_SEEDS = range(100, 105), range(100, 110)  # defaults were tuned on seeds below 100
WINDOW, TURNS = 100, 4

Row = dict[str, Any]


def trained(label: str, source: str, seed: int, overrides: Mapping[str, Any] | None = None) -> Path:
    """The folder of a finished run."""
    from rllib_ntk import ConstrainedPGConfig

    folder = OUT / "runs" / f"{label}-{seed}"
    if not (folder / "cpu.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        config = ConstrainedPGConfig.from_file(source, {"seed": seed, **(overrides or {})})
        algorithm, started = config.run(out=folder).build_algo(), process_time()
        algorithm.finishes_itself, updates = False, [0.0]
        while not algorithm.done:
            algorithm.train()
            updates.append(process_time() - started)
        algorithm.finish()
        algorithm.stop()
        (folder / "cpu.json").write_text(json.dumps({"updates": updates, "total": process_time() - started}))
    return folder


def cached(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return read(path)


def evaluated(folder: Path, episodes: int, guard: bool | None = None) -> dict[str, Any]:
    """What `rllib-ntk evaluate` finds."""
    from rllib_ntk.runs.evaluation import evaluate_run

    return cached(
        folder / f"evaluation-{episodes}-{guard}.json", lambda: evaluate_run(folder, episodes, guard)
    )


def read(path: Path) -> Any:
    return json.loads(path.read_text())


def column(table: Path, name: str, kind: Callable[[str], Any] = float) -> np.ndarray:
    with table.open(newline="") as file:
        return np.array([kind(row[name] or "nan") for row in csv.DictReader(file)])


def moving_mean(values: Sequence[float] | np.ndarray, window: int = WINDOW) -> np.ndarray:
    """Entry i is the mean of `window` values that end with number i + `window`."""
    return np.convolve(values, np.ones(window) / window, "valid") if len(values) >= window else np.zeros(0)


def episodes_to(returns: Sequence[float] | np.ndarray, target: float) -> float:
    """The first episode at which the last 100 average `target`; infinity if there is none."""
    reached = np.flatnonzero(moving_mean(returns) >= target)
    return float(reached[0] + WINDOW) if len(reached) else np.inf


def each(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map`, on one process per core, or on BENCH_PROCESSES."""
    import rllib_ntk.rllib.algorithm  # noqa: F401  (once, rather than in every process)

    processes = int(os.environ.get("BENCH_PROCESSES", os.cpu_count() or 1))
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(function, *arguments))


def in_turns(**steppers: Any) -> dict[str, np.ndarray]:
    """Steps a CPU second. Each function returns how many it took. The first turn is not counted."""
    rates: dict[str, list[float]] = {name: [] for name in steppers}
    for _ in range(1 + TURNS):
        for name, step in steppers.items():
            started = process_time()
            rates[name].append(step() / (process_time() - started))
    return {name: np.array(found[1:]) for name, found in rates.items()}


def spread(values: Iterable[float], digits: int = 0) -> str:
    """The median, with the range."""
    values = list(values)

    def shown(value: float) -> str:
        return f"{value:,.{digits}f}".replace("-", "−") if np.isfinite(value) else "never"

    low, high = shown(min(values)), shown(max(values))
    return low if low == high else f"{shown(np.median(values))} ({low} to {high})"


def table(rows: Sequence[Row]) -> str:
    cells = [
        [f"{value:.3g}" if isinstance(value, float) else str(value) for value in row.values()] for row in rows
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in [list(rows[0]), ["---"] * len(rows[0]), *cells])


def publish(name: str, rows: Sequence[Row]) -> None:
    """Print a table, and put it between its two markers in docs/results.md."""
    print(f"\n{name}\n{table(rows)}", flush=True)
    OUT.mkdir(exist_ok=True)
    with FileLock(OUT / "page.lock"):
        block, page = f"<!-- {name} -->\n{table(rows)}\n<!-- /{name} -->", PAGE.read_text(encoding="utf-8")
        page, found = re.subn(f"<!-- {name} -->.*?<!-- /{name} -->", lambda _: block, page, flags=re.S)
        PAGE.write_text(page if found else f"{page}\n{block}\n", encoding="utf-8")


def main(description: str | None, *parts: Callable[[], None]) -> None:
    """Run the parts that the command line names, or all of them."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(by_name)}; by default all")
    names = parser.parse_args().parts or by_name
    if unknown := set(names) - set(by_name):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(by_name)}")
    for name in names:
        by_name[name]()
