"""Running a script in a network that nothing can leave, with an empty home and none of Ray's variables."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# Everything that is not for loopback is routed to `out`, whose other end is in the same namespace.
NETWORK = """set -e
ip link set lo up
ip link add name out type veth peer name end
for link in out end; do ip link set $link addrgenmode none; ip link set $link up; done
ip address add 192.0.2.1/24 broadcast + dev out
ip route add default dev out
exec "$@"
"""
# With process ids of its own, so that whatever the script starts ends with it.
SEALED = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", NETWORK, "sh"]


def run_sealed(script, folder):
    """Run a script from `scripts/` in `folder`, and return the JSON that it leaves in `found.json`."""
    if not all(map(shutil.which, ("unshare", "ip", "ss"))) or subprocess.run([*SEALED, "true"]).returncode:
        pytest.skip("needs Linux, iproute2 and the right to make network namespaces")
    (folder / "home").mkdir()
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "GLOO_"))}
    with tempfile.TemporaryDirectory() as short:  # the paths of Ray's sockets must be short
        subprocess.run(
            [*SEALED, sys.executable, Path(__file__).parent / "scripts" / script],
            env=kept | {"HOME": str(folder / "home"), "RAY_TMPDIR": short},
            cwd=folder,
            check=True,
            timeout=600,
        )
    return json.loads((folder / "found.json").read_text())
