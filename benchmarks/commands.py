"""Wall time of every interface, on a small and a large input. Run it on idle cores."""

import json
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path
from time import perf_counter
from timeit import repeat

import numpy as np

from benchmarks.harness import ROOT, main, publish, spread
from rllib_ntk.experiment.loading import load_experiment, read_yaml

REPEATS = 3
COMMAND = ["-m", "rllib_ntk"]


def seconds(*arguments: object) -> float:
    started = perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)
    if done.returncode > 1:  # 1 only says that a verdict was not met
        raise RuntimeError(done.stderr)
    return perf_counter() - started


def start_up() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folders = (f"{scratch}/{number}" for number in count())
        torch = ("`import torch`", lambda: seconds("-c", "import torch"))
        pairs = [
            ("`--help`", lambda: seconds(*COMMAND, "--help"), *torch),
            ("`check highway`", lambda: seconds(*COMMAND, "check", "highway"), *torch),
            (
                "`train cartpole` to its first episodes, and out",
                lambda: seconds(
                    *COMMAND, "train", "cartpole", "--out", next(folders), "--set", "stop.episodes=1"
                ),
                "RLlib's PPO, the same",
                lambda: seconds("-m", "benchmarks.peers.plain_ppo"),
            ),
        ]
        rows = []
        for name, ours, other, theirs in pairs:
            times = np.transpose([(ours(), theirs()) for _ in range(REPEATS)])
            rows.append(
                {
                    "": name,
                    "Seconds": spread(times[0], 2),
                    "Beside": other,
                    "Its seconds": spread(times[1], 2),
                }
            )
    publish("start-up", rows)


def _experiment(large: bool) -> dict:
    """Acrobot has no preset."""
    grid = np.linspace(-3, 3, 500 if large else 5).tolist()
    rules = [
        {
            "name": f"pump {i}",
            "when": f"angle2_dot > {1 + i / 10}",
            "action": "positive",
            "at_least": 0.6 + i / 200,
        }
        for i in range(40 if large else 1)
    ]
    point = {
        "name": "back",
        "at": {"obs[0]": 1, "obs[2]": 1, "obs[4]": grid, "obs[5]": [-3, -2]},
        "action": "negative",
        "at_least": 0.8,
    }
    region = {"name": "fast", "within": {"obs[5]": [12, 20]}, "action": "positive", "at_least": 0.6}
    return {
        "env": "Acrobot-v1",
        "constraints": [point, region, *rules],
        "algorithm": {"hidden": [256, 256] if large else [256]},
        "stop": {"env_steps": 50_000 if large else 5000},
    }


_PYTHON = """
import sys
from rllib_ntk import ConstrainedPGConfig
algorithm = ConstrainedPGConfig.from_file(sys.argv[1]).run(out=sys.argv[2]).build_algo()
while not algorithm.train()["done"]:
    pass
algorithm.stop()
"""


def _stored(file: Path, steps: int, **algorithm: str) -> dict:
    keys = read_yaml(file)
    return keys | {
        "env": f"{file.parent / keys['env']}",
        "stop": {"env_steps": steps},
        "algorithm": algorithm,
    }


def _timings(keys: dict, episodes: int, folder: Path) -> dict[str, float]:
    from rllib_ntk import load_policy

    file, sweep, run = folder / "experiment.json", folder / "sweep.yaml", folder / "run"
    file.write_text(json.dumps(keys))
    sweep.write_text(json.dumps({"experiment": file.name, "seeds": [0]}))
    times = {
        "`init`": seconds(*COMMAND, "init", keys["env"], "--out", folder / "new.yaml"),
        "`check`": seconds(*COMMAND, "check", file),
        "`train`": seconds(*COMMAND, "train", file, "--out", run),
        "the same from Python": seconds("-c", _PYTHON, file, folder / "python"),
        "the same as a `tune` trial, Ray's start included": seconds(
            *COMMAND, "tune", sweep, "--out", folder / "sweep"
        ),
        "`evaluate`": seconds(*COMMAND, "evaluate", run, "--episodes", episodes),
        "`verify`": seconds(*COMMAND, "verify", run),
        "`report`": seconds(*COMMAND, "report", run),
        "`export`": seconds(*COMMAND, "export", run, "--out", folder / "policy.onnx", "--force"),
    }
    episode, (state, _) = load_policy(run).episode(), load_experiment(file).make_env().reset(seed=0)
    if keys["env"] == "Acrobot-v1":
        state[5] = 6  # the rules fire there
    return times | {"1,000 calls of `act`": min(repeat(lambda: episode.act(state), number=1000, repeat=3))}


def interfaces() -> None:
    cases = {
        "Small": (_experiment(False), 100),
        "Large": (_experiment(True), 1000),
        "Battery": (_stored(ROOT / "examples" / "battery.yaml", 10_000), 100),
        "Inventory": (_stored(ROOT / "examples" / "inventory.yaml", 2000, loss="off_policy"), 100),
        "Pixels": (_stored(ROOT / "benchmarks" / "tasks" / "lava-gap.yaml", 2000), 20),
    }
    times = {}
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            times[name] = _timings(*case, Path(folder))
    rows = [{"Seconds": row} | {name: f"{times[name][row]:.2f}" for name in cases} for row in times["Small"]]
    publish("interfaces", rows)


if __name__ == "__main__":
    main(__doc__, start_up, interfaces)
