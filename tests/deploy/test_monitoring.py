import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import pytest

MONITORING = Path(__file__).parents[2] / "deploy" / "monitoring"
DASHBOARD = json.loads((MONITORING / "grafana-dashboard.json").read_text())
BUDGET = 'off "centre" é'

pytestmark = pytest.mark.skipif(not shutil.which("prometheus"), reason="prometheus is not installed")


def get(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


@contextmanager
def prometheus(folder):
    """With the shipped configuration, pointed at this test's Ray. Yields a function that runs a query."""
    import ray
    from ray._private.metrics_agent import PrometheusServiceDiscoveryWriter

    from rllib_ntk.cluster.startup import _token_file

    # The dashboard would run this writer, and the tests' Ray has none.
    PrometheusServiceDiscoveryWriter(ray.get_runtime_context().gcs_address, str(folder), str(folder)).write()
    shipped = (MONITORING / "prometheus.yml").read_text()
    assert "/tmp/ray/session_latest" in shipped
    (folder / "prometheus.yml").write_text(shipped.replace("/tmp/ray/session_latest", str(folder)))
    if not _token_file():
        pytest.skip("the token is not in a file")
    (folder / "auth_token").symlink_to(_token_file())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def query(expression):
        try:
            status, body = get(port, f"/api/v1/query?{urlencode({'query': expression})}")
        except ConnectionError:
            return []
        assert status in (200, 503), body  # 503 while it starts
        return json.loads(body)["data"]["result"] if status == 200 else []

    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder) as process:
        try:
            yield query
        finally:
            process.terminate()


def test_every_query_of_the_dashboard_returns_a_runs_figures(ray_session, tmp_path):
    import ray

    from rllib_ntk import ConstrainedPGConfig

    budgets = [{"name": BUDGET, "cost": "abs(x) > 0.01", "at_most": 2}]
    config = ConstrainedPGConfig.from_file("cartpole", {"budgets": budgets, "algorithm.batch_steps": 256})
    algorithm = config.run(out=tmp_path / "runs" / "watched").build_algo()
    algorithm.finishes_itself = False
    while not (row := algorithm.train())["episodes"]:  # until then there is no return
        pass
    algorithm.stop()
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    queries = [each.replace("$run", "runs/watched") for each in queries]
    (variable,) = (each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query")
    queries.append(variable.removeprefix("label_values(").removesuffix(", run)"))

    with prometheus(tmp_path) as query:
        deadline = time.monotonic() + 90
        while empty := [each for each in queries if not query(each)]:
            assert time.monotonic() < deadline, empty
            time.sleep(1)
            algorithm.monitor.record(row)  # Ray drops a gauge that is not renewed

        def value(name):
            (series,) = query(f'ray_rllib_ntk_{name}{{run="runs/watched"}}')
            return series["metric"].get("budget"), float(series["value"][1])

        for name in "mean_return", "worst_margin", "guard_rate", "kernel_seconds", "qp_seconds", "env_steps":
            assert value(name) == (None, row[name])
        for name in "multiplier", "cost":
            assert value(name) == (r'off "centre" \xe9', row[f"{name}/{BUDGET}"])
    assert get(ray.nodes()[0]["MetricsExportPort"], "/metrics")[0] == 401
