"""Time a report of 100,000 episodes and 20,000 updates: python benchmarks/report_speed.py RUN

The tables of a copy of RUN are lengthened by repeating their rows.
"""

import csv
import shutil
import sys
import tempfile
from itertools import cycle
from pathlib import Path
from time import process_time

from rllib_ntk.runs.report import write_report
from rllib_ntk.runs.tables import EPISODES, UPDATES, csv_bytes

STEPS = 20_000_000


def lengthen(path: Path, count: int) -> None:
    header, *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
    longer = [[number, *row[1:]] for number, row in zip(range(1, count + 1), cycle(rows))]
    for row in longer:
        row[header.index("env_steps")] = row[0] * STEPS // count
    path.write_bytes(csv_bytes([header, *longer]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(shutil.copytree(sys.argv[1], Path(scratch, "run")))
        lengthen(run / EPISODES, 100_000)
        lengthen(run / UPDATES, 20_000)
        started = process_time()
        size = write_report(run).stat().st_size
        print(f"{process_time() - started:.1f} CPU seconds after imports, {size / 1000:.0f} kB")
