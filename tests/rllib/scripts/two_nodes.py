"""Train on a cluster of two nodes, by `ray job submit` and by `--address`. Run by `sealed.run_sealed` only."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

assert "out" in dict(socket.if_nameindex()).values()
(Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
os.environ |= {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "no_proxy": "127.0.0.1",
}

from ray.cluster_utils import Cluster  # noqa: E402 (it reads those variables)

RAY, TRAIN = Path(sys.executable).with_name("ray"), [sys.executable, "-m", "rllib_ntk", "train"]


def options(name, runners=1):
    (notes := Path(name).resolve()).mkdir()
    settings = f"resources.env_runners={runners}", f"env_config.notes={notes}"
    return ["--out", str(notes / "run"), *(word for setting in settings for word in ("--set", setting))]


cluster = Cluster()
head = cluster.add_node(num_cpus=0, include_dashboard=True, dashboard_port=8265)  # no room for a runner
second = cluster.add_node(num_cpus=1)
shutil.copytree(Path(__file__).parents[1] / "track", "project")

subprocess.run(
    [*TRAIN, "project/experiment.yaml", "--address", cluster.address, *options("joined")], check=True
)
too_large = subprocess.run(
    [*TRAIN, "project/experiment.yaml", "--address", cluster.address, *options("too-large", runners=2)],
    env=os.environ | {"RLLIB_NTK_WAIT_SECONDS": "1"},
    capture_output=True,
    text=True,
)
submit = [RAY, "job", "submit", "--address", "http://127.0.0.1:8265", "--working-dir", "project"]
subprocess.run([*submit, "--", *TRAIN, "experiment.yaml", *options("submitted")], check=True)

found = {"second_node": second.node_id, "too_large": [too_large.returncode, too_large.stderr]}
Path("found.json").write_text(json.dumps(found))
cluster.shutdown()
