import socket

import pytest
import ray

from rllib_ntk import InputError, start_ray
from rllib_ntk.cluster.startup import _require_listener
from rllib_ntk.storage.folder import RunFolder
from tests.rllib.on_track import assert_rows_are_whole, resets
from tests.rllib.sealed import run_sealed

LOOPBACK = ("127.0.0.1:", "[::ffff:127.0.0.1]:", "[::1]:")


def test_a_ray_that_starts_by_itself_stays_on_loopback_and_leaves_no_trace(tmp_path):
    found = run_sealed("private_ray.py", tmp_path)
    assert found["alone"] == {"address": "127.0.0.1", "sockets": [], "ray": False}
    assert found["remote"]["address"] == "127.0.0.1" and found["remote"]["sockets"]
    assert [address for address in found["remote"]["sockets"] if not address.startswith(LOOPBACK)] == []
    assert (found["packets"], found["packets_with_probe"]) == (0, 1)
    assert found["statuses"] == [401, 200]
    assert found["changed_variables"] == [] and found["workers_home"] == str(tmp_path / "home")
    assert list((tmp_path / "home").iterdir()) == []


def test_a_cluster_of_two_nodes_gets_the_users_files(tmp_path):
    found = run_sealed("two_nodes.py", tmp_path)
    for notes in tmp_path / "joined", tmp_path / "submitted":
        assert RunFolder(notes / "run").summary()["finished"]
        assert_rows_are_whole(notes / "run")
        assert {file.name for file in (notes / "run" / "code").glob("*.py")} == {
            "track.py",
            "track_physics.py",
        }
        on_second = [reset for reset in resets(notes) if reset["node"] == found["second_node"]]
        assert len(on_second) >= RunFolder(notes / "run").summary()["episodes"] > 0
        assert all("working_dir_files" in reset["file"] for reset in on_second)
    status, message = found["too_large"]
    assert status == 2 and "needs 2 CPU" in message


def test_a_ray_that_is_up_is_left_alone(ray_session):
    job = ray.get_runtime_context().get_job_id()
    assert start_ray(dashboard=True) == "This Ray was started without its dashboard."
    assert ray.get_runtime_context().get_job_id() == job


@pytest.mark.parametrize("address", ["head", "head:port", "http://127.0.0.1:8265", "ray://127.0.0.1:10001"])
def test_an_address_of_the_wrong_form_is_refused(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        _require_listener(address)


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as silent, pytest.raises(InputError, match="nothing answers"):
        silent.bind(("127.0.0.1", 0))
        _require_listener(f"127.0.0.1:{silent.getsockname()[1]}")
