"""A sweep and a run on three hosts, into a real S3 server. The run meets four faults. `make hosts` runs this."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from pyarrow import fs

from tests.hosts.network import GATEWAY, SHARED, Host, lay_bridge, new_home, wait_for
from tests.rllib.on_track import FILE, assert_rows_are_whole, resets

BIN, OUTAGE_SECONDS = Path(sys.executable).parent, 60
QUERY = f"?endpoint_override={GATEWAY}:8333&scheme=http&region=us-east-1"
NOTES, PROJECT = SHARED / "notes", SHARED / "project"


class Store:
    """SeaweedFS, beside the bridge."""

    def start(self):
        (folder := SHARED / "store").mkdir(exist_ok=True)
        options = f"-dir={folder} -ip={GATEWAY} -s3 -master.telemetry=false -master.volumeSizeLimitMB=16"
        with (folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                ["nice", "weed", "server", *options.split()], stdout=log, stderr=log
            )
        wait_for("the S3 server", self._answers)

    def _answers(self):
        assert self.process.poll() is None, (SHARED / "store" / "log").read_text()[-2000:]
        with socket.socket() as probe:
            return probe.connect_ex((GATEWAY, 8333)) == 0

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def fetch(self, name):
        (folder := SHARED / f"fetched-{name}").mkdir()
        bucket, path = fs.FileSystem.from_uri(f"s3://runs/{name}{QUERY}")
        for file in bucket.get_file_info(fs.FileSelector(path, recursive=True)):
            if file.is_file:
                (copy := folder / Path(file.path).relative_to(path)).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(bucket.open_input_file(file.path).read())
        return folder


def set_variables():
    for name in [
        name for name in os.environ if name.startswith(("RAY_", "GLOO_")) or "proxy" in name.lower()
    ]:
        del os.environ[name]
    os.environ |= {
        "HOME": str(new_home("client")),
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_scheduler_spread_threshold": "0",  # so that the runners take a CPU of each host
        "RLLIB_NTK_HANG_SECONDS": "45",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def start_ray(host, cpus, *how):
    sizes = f"--num-cpus={cpus}", "--object-store-memory=100000000"
    host.run("ray", "start", *how, f"--node-ip-address={host.address}", *sizes)


def submit(head, log, *words):
    job = ["ray", "job", "submit", f"--address=http://{head.address}:8265", f"--working-dir={PROJECT}", "--"]
    return subprocess.Popen([*job, "rllib-ntk", *words], stdout=log.open("w"), stderr=subprocess.STDOUT)


def passed(what):
    print(f"{time.strftime('%X')} PASSED: {what}", flush=True)


def sweep(head, store):
    settings = {"resources.env_runners": 1, "resources.learners": 2}
    (PROJECT / "sweep.yaml").write_text(
        json.dumps({"experiment": FILE.name, "seeds": [0, 1], "set": settings})
    )
    job = submit(head, log := SHARED / "sweep.log", "tune", "sweep.yaml", "--out", f"s3://runs/sweep{QUERY}")
    job.wait(600)
    summaries = list(store.fetch("sweep").glob("*/summary.json"))
    assert len(summaries) == 2, log.read_text()
    for summary in summaries:
        assert json.loads(summary.read_text())["finished"]
        assert_rows_are_whole(summary.parent)
    passed("a sweep, with a runner and two learners in each trial")


def run_with_faults(head, second, third, store):
    NOTES.mkdir()
    (NOTES / "slow").touch()
    (NOTES / "resets").touch()
    settings = (
        "resources={env_runners: 2, learners: 2}",
        f"env_config.notes={NOTES}",
        "stop={mean_return: 300}",
    )
    words = [word for setting in settings for word in ("--set", setting)]
    job = submit(
        head, log := SHARED / "run.log", "train", FILE.name, "--out", f"s3://runs/run{QUERY}", *words
    )

    def goes_on(after, saying=""):
        def until(what, condition):
            def check():
                assert job.poll() is None, log.read_text()
                return condition()

            wait_for(what, check)

        until(f"{saying!r} in the log", lambda: saying in log.read_text())
        before = len(resets(NOTES))
        until(f"more updates {after}", lambda: len(resets(NOTES)) > before + 60)
        passed(f"it trains {after}")

    goes_on("from the start")
    for host in second, third:
        wait_for(
            "a runner and a learner on each host",
            lambda h=host: h.workers("Runner") and h.workers("Learner"),
            30,
        )

    wait_for("the runner's title", lambda: second.workers("Runner"))[0].send_signal(signal.SIGSTOP)
    goes_on("after a runner hung", "gave no answer")

    (learner,) = wait_for("the learner's title", lambda: second.workers("Learner"))
    second.use_memory(0.99)
    wait_for("Ray's memory monitor", lambda: not learner.is_running() or learner.status() == "zombie")
    second.use_memory(0.1)
    goes_on("after the memory monitor killed a learner", "A learner died")

    store.stop()
    time.sleep(OUTAGE_SECONDS)
    store.start()
    goes_on("after the S3 server was down", "will be sent again")

    third.cut_link()
    start_ray(spare := Host(4), 2, f"--address={head.address}:6379")  # as an autoscaler would
    wait_for("workers on the spare host", lambda: spare.workers("Runner") and spare.workers("Learner"))
    goes_on("after a host was cut off")

    (NOTES / "win").touch()
    job.wait(300)
    folder = store.fetch("run")
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["finished"] and summary["stopped_by"] == "mean_return", log.read_text()
    assert_rows_are_whole(folder)
    passed(f"it finished, with all rows of {summary['updates']} updates and {summary['episodes']} episodes")


def main():
    lay_bridge()
    set_variables()
    shutil.copytree(FILE.parent, PROJECT)
    (store := Store()).start()
    fs.FileSystem.from_uri(f"s3://runs{QUERY}&allow_bucket_creation=true")[0].create_dir("runs")
    head, *others = map(Host, (1, 2, 3))
    start_ray(head, 0, "--head", f"--dashboard-host={head.address}")
    for host in others:
        start_ray(host, 2, f"--address={head.address}:6379")
    try:
        run_with_faults(head, *others, store)
        sweep(head, store)
    finally:
        for log in SHARED.glob("*.log"):
            print(f"--- {log.name}\n{log.read_text()[-8000:]}")


if __name__ == "__main__":
    main()
