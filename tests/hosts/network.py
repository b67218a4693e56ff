"""Machines on one bridge with no route out. Each has its own name, temporary folder, home and memory gauge.

It must run in namespaces of its own for the network, mounts and process ids, as `make hosts` arranges.
"""

import os
import re
import subprocess
import time
from pathlib import Path

import psutil

GATEWAY, SHARED = "10.77.0.254", Path("/mnt")  # the latter is how the test steers the environment
MEMORY_KB = 16_000_000
TITLES = {"Runner": "ray::(.*Runner|sample)", "Learner": "ray::(.*Executable|learn)"}


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def wait_for(what, condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(1)
    return found


def lay_bridge():
    assert os.getpid() == 1 and list(psutil.net_if_addrs()) == ["lo"], "run this by `make hosts`"
    shell(f"""mount -t tmpfs shared {SHARED}
        ip link set lo up; ip link add name bridge0 type bridge
        ip address add {GATEWAY}/24 dev bridge0; ip link set bridge0 up""")


def new_home(name):
    """With the file that keeps Ray from asking cloud metadata addresses."""
    (home := SHARED / name).mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return home


class Host:
    def __init__(self, number):
        self.name, self.address = f"host{number}", f"10.77.0.{number}"
        self.home = home = new_home(self.name)
        (home / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n")
        self.use_memory(0.1)
        script = f"""hostname {self.name}; ip link set lo up
            mount --bind {home}/hosts /etc/hosts; mount --bind {home}/meminfo /proc/meminfo
            mount -t tmpfs own /tmp; mount -t tmpfs none /sys/fs/cgroup
            touch {home}/up; exec sleep infinity"""
        self.pid = subprocess.Popen(["unshare", "--net", "--uts", "--mount", "sh", "-ec", script]).pid
        wait_for(self.name, (home / "up").exists, 20)
        shell(f"""ip link add name {self.name} type veth peer name eth0 netns {self.pid}
            ip link set {self.name} master bridge0 up""")
        self.run("sh", "-ec", f"ip address add {self.address}/24 dev eth0; ip link set eth0 up")

    def run(self, *command):
        entering = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", "--"]
        subprocess.run([*entering, *map(str, command)], env=os.environ | {"HOME": str(self.home)}, check=True)

    def use_memory(self, share):
        """As its /proc/meminfo tells. The file is rewritten in place, at one length."""
        free = int(MEMORY_KB * (1 - share))
        lines = {"MemTotal": MEMORY_KB, "MemFree": free, "MemAvailable": free}
        lines |= dict.fromkeys(
            ["Buffers", "Cached", "Active", "Inactive", "Shmem", "SwapTotal", "SwapFree"], 0
        )
        (self.home / "meminfo").touch()
        with (self.home / "meminfo").open("r+") as file:
            file.write("".join(f"{name}: {value:12d} kB\n" for name, value in lines.items()))

    def cut_link(self):
        shell(f"ip link set {self.name} down")

    def workers(self, kind):
        """The runners or the learners here. Ray names a process after its class, or after the call that it is in."""
        found, own = [], os.readlink(f"/proc/{self.pid}/ns/net")
        for process in psutil.process_iter(["cmdline"]):
            title = " ".join(process.info["cmdline"] or [])
            if re.match(TITLES[kind], title) and os.readlink(f"/proc/{process.pid}/ns/net") == own:
                found.append(process)
        return found
