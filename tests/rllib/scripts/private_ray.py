"""Train alone, then with remote workers, and note what the network saw. Run by `sealed.run_sealed` only."""

import json
import os
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import ray  # first, so that it has read its variables before we could set any

from rllib_ntk import ConstrainedPGConfig
from rllib_ntk.cluster.startup import ensure_ray

FILE = Path(__file__).parents[1] / "track" / "experiment.yaml"


def packets_out():
    (link,) = json.loads(subprocess.check_output(["ip", "-j", "-s", "link", "show", "out"]))
    return link["stats64"]["tx"]["packets"]


def train_and_look(name, overrides):
    algo = ConstrainedPGConfig.from_file(FILE, overrides).run(out=name).build_algo()
    address = algo.train()["node_ip"]
    sockets = subprocess.check_output(["ss", "-Htuan"], text=True).splitlines()
    algo.stop()
    return {"address": address, "sockets": [line.split()[4] for line in sockets], "ray": ray.is_initialized()}


def status(url, headers):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return direct.open(urllib.request.Request(url, headers=headers)).status
    except urllib.error.HTTPError as error:
        return error.code


assert "out" in dict(socket.if_nameindex()).values()
found = {"alone": train_and_look("alone", {})}
before = dict(os.environ)
advice = ensure_ray(dashboard=True)
found["changed_variables"] = sorted(name for name, _ in before.items() ^ os.environ.items())
found["remote"] = train_and_look("remote", {"resources.env_runners": 1, "resources.learners": 2})
found["workers_home"] = ray.get(ray.remote(lambda: os.environ["HOME"]).remote())
jobs, token = f"{advice.split()[2]}/api/jobs/", Path(advice.split()[-1].rstrip(")")).read_text()
found["statuses"] = [status(jobs, {}), status(jobs, {"Authorization": f"Bearer {token}"})]
ray.shutdown()
found["packets"] = packets_out()
with socket.socket(type=socket.SOCK_DGRAM) as probe:  # a broadcast on our own link shows that the count works
    probe.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, True)
    probe.sendto(b"", ("192.0.2.255", 9))
found["packets_with_probe"] = packets_out()
Path("found.json").write_text(json.dumps(found))
