"""Time a report of 100,000 episodes and 20,000 updates.

The tables of a copy of a highway run are lengthened by repeating their rows.
"""

import csv
import shutil
import tempfile
from itertools import cycle
from pathlib import Path
from time import process_time

from benchmarks.harness import SEEDS, publish, trained
from rllib_ntk.runs.report import write_report
from rllib_ntk.storage.tables import EPISODES, UPDATES, csv_bytes

STEPS = 20_000_000


def lengthen(path: Path, count: int) -> None:
    header, *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
    longer = [[number, *row[1:]] for number, row in zip(range(1, count + 1), cycle(rows))]
    for row in longer:
        row[header.index("env_steps")] = row[0] * STEPS // count
    path.write_bytes(csv_bytes([header, *longer]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(shutil.copytree(trained("highway", "highway", SEEDS[0]), Path(scratch, "run")))
        lengthen(run / EPISODES, 100_000)
        lengthen(run / UPDATES, 20_000)
        started = process_time()
        size = write_report(run).stat().st_size
        figures = {"CPU seconds, after imports": process_time() - started, "kB": size // 1000}
        publish("report", [{"": "A report of 100,000 episodes and 20,000 updates"} | figures])
