import signal
import subprocess
import sys

import fsspec
import pytest

from rllib_ntk import InputError
from rllib_ntk.rllib.training import train
from tests.rllib.on_track import FILE, assert_rows_are_whole, assert_same_run, experiment, table

KILLED_WHILE_SAVING = """
import os, signal, sys
import rllib_ntk.train.run
from rllib_ntk.experiment.loading import load_experiment
from rllib_ntk.rllib.training import train

def die_with_half_a_checkpoint(event, arguments):
    if event == "os.rename" and "update-000000004" in str(arguments[0]):
        os.truncate(arguments[0], 100)
        os.kill(os.getpid(), signal.SIGKILL)

rllib_ntk.train.run.CHECKPOINT_SECONDS = 0
sys.addaudithook(die_with_half_a_checkpoint)
train(load_experiment(sys.argv[1]), sys.argv[2])
"""


def signalling(*numbers):
    def on_update(progress, row):
        for number in numbers if progress.updates == 2 else ():
            signal.raise_signal(number)

    return on_update


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_go_on(number, unbroken_run, tmp_path):
    said, handler = [], signal.getsignal(number)
    summary = train(experiment(), tmp_path, on_update=signalling(number), say=said.append)
    assert (summary["finished"], summary["updates"], summary["interrupted"]) == (False, 2, number)
    assert "--resume" in said[-1] and signal.getsignal(number) == handler
    assert train(experiment(), tmp_path, resume=True)["finished"]
    assert_same_run(tmp_path, unbroken_run)


def test_a_second_signal_does_not_wait_to_save(unbroken_run, tmp_path, no_timed_checkpoints):
    assert train(experiment(), tmp_path, on_update=signalling(signal.SIGINT, signal.SIGINT))["updates"] == 0
    train(experiment(), tmp_path, resume=True)
    assert_same_run(tmp_path, unbroken_run)


def test_resuming_a_run_that_is_at_its_stop_only_finishes_it(unbroken_run, tmp_path):
    first = train(experiment(), tmp_path)
    again = train(experiment(), tmp_path, resume=True, on_update=lambda *_: pytest.fail("it trained"))
    assert again["finished"] and again["verdicts"] == first["verdicts"]
    assert_same_run(tmp_path, unbroken_run)


def test_a_run_that_is_killed_in_the_middle_of_a_checkpoint_resumes_exactly(unbroken_run, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, FILE, tmp_path], timeout=300)
    assert killed.returncode == -signal.SIGKILL and table(tmp_path, "updates.csv")[-1]["update"] == "4"
    said = []
    train(experiment(), tmp_path, resume=True, say=said.append)
    assert said == ["Resuming after update 3."]
    assert_same_run(tmp_path, unbroken_run)
    assert_rows_are_whole(tmp_path)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2


def test_a_run_in_a_bucket_resumes_from_it(unbroken_run, tmp_path):
    bucket, name = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    uri = f"fsspec+memory://{name}"
    train(experiment(), uri, on_update=signalling(signal.SIGTERM))
    with pytest.raises(InputError, match=f"{tmp_path.name} already holds a run"):
        train(experiment(), uri)
    train(experiment(), uri, resume=True)
    bucket.get(f"{name}/", str(tmp_path), recursive=True)
    assert_same_run(tmp_path, unbroken_run)
    assert (tmp_path / "code" / "track_physics.py").is_file()
    assert len(bucket.ls(f"{name}/checkpoints")) == 2 and b'"finished": true' in bucket.cat(
        f"{name}/summary.json"
    )


def test_an_out_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for out in tmp_path / "file" / "run", "nonsense://bucket/run":
        with pytest.raises(InputError, match="--out"):
            train(experiment(), out)
