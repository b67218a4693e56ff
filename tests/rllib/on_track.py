"""What the tests of the RLlib shell share: the track experiment, and ways to compare its runs."""

import csv
import json
from pathlib import Path

import numpy as np

from rllib_ntk import ConstrainedPGConfig
from rllib_ntk.experiment.loading import load_experiment
from rllib_ntk.storage.folder import RunFolder

FILE = Path(__file__).parent / "track" / "experiment.yaml"
ENDLESS = {"stop.env_steps": 10**9}


def experiment(overrides=()):
    return load_experiment(FILE, overrides)


def config(out, overrides=()):
    return ConstrainedPGConfig.from_file(FILE, overrides).run(out=out)


def table(folder, name):
    """Without the columns that measure time."""
    with (Path(folder) / name).open(newline="") as file:
        return [{key: row[key] for key in row if "seconds" not in key} for row in csv.DictReader(file)]


def record(folder):
    """Everything about a run that should repeat to the bit."""
    state = RunFolder(folder).last_checkpoint()
    del state["progress"]["seconds"]
    if final := state.get("final"):
        del final["summary"]["seconds"], final["of"]
    return state | {name: table(folder, name) for name in ("episodes.csv", "updates.csv")}


def assert_same_run(first, second):
    np.testing.assert_equal(record(first), record(second))


def assert_rows_are_whole(folder):
    episodes, updates = table(folder, "episodes.csv"), table(folder, "updates.csv")
    assert [int(row["update"]) for row in updates] == list(range(len(updates)))
    assert [int(row["env_steps"]) for row in updates] == [65 * update for update in range(len(updates))]
    assert [int(row["episode"]) for row in episodes] == list(range(1, int(updates[-1]["episodes"]) + 1))


def resets(notes):
    return [json.loads(line) for line in (notes / "resets").read_text().splitlines()]
