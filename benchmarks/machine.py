"""The hardware and the versions behind the other tables."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks.harness import Row, main, publish

PACKAGES = ("torch", "numpy", "ray", "gymnasium", "stable-baselines3", "asdfghjkl", "cvxpy")


def processor() -> str:
    linux = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", linux.read_text()) if linux.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def hardware() -> Row:
    return {
        "Processor": f"{processor()}, {torch.backends.cpu.get_cpu_capability()}",
        "Cores": os.cpu_count(),
        "GPU": torch.cuda.get_device_name() if torch.cuda.is_available() else "none",
    }


def describe() -> None:
    versions = [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in PACKAGES)]
    publish("machine", [hardware() | {"Software": ", ".join(versions)}])


if __name__ == "__main__":
    main(__doc__, describe)
