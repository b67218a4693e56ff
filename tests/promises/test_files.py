"""Nothing of the user's is destroyed, and damage does not pass unseen."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pyarrow import fs

from rllib_ntk import InputError, load_policy
from rllib_ntk.storage import mirror
from rllib_ntk.storage.checkpoints import read_checkpoint
from rllib_ntk.storage.locations import joined, redacted, scrubbed
from tests.cli.running import refusal, run

RULE = {"name": "r", "when": "obs[0] > 0.5", "action": 0, "at_most": 0}
JUDGED = "experiment.yaml", "policy.safetensors", "summary.json"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("resume", [(), ("--resume",)])
@pytest.mark.parametrize("own", ["experiment.yaml", "episodes.csv", "code/env.py", "extension/notes.txt"])
def test_a_folder_with_her_own_files_is_refused(write, tmp_path, own, resume):
    file = write("Drift")
    (tmp_path / own).parent.mkdir(exist_ok=True)
    shutil.copy(file, tmp_path / own)
    before = contents(tmp_path)
    assert "would overwrite" in refusal("train", file, "--out", tmp_path, *resume)
    assert contents(tmp_path) == before


def test_any_flipped_bit_is_noticed(train, tmp_path):
    train("Drift", algorithm={"hidden": [2]})
    rng, damaged = np.random.default_rng(0), tmp_path / "damaged"
    checkpoint = max((tmp_path / "run" / "checkpoints").iterdir())
    for file, read in (tmp_path / "run" / "policy.safetensors", load_policy), (checkpoint, read_checkpoint):
        whole = file.read_bytes()
        for place in [*range(200), *rng.integers(len(whole), size=200)]:
            damaged.write_bytes(
                whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :]
            )
            with pytest.raises(InputError, match="damaged"):
                read(damaged)


def test_at_no_moment_of_an_extension_do_verdicts_lie_beside_what_they_are_not_about(
    train, tmp_path, monkeypatch
):
    train("Drift", constraints=[RULE])
    folder, moments, replace = tmp_path / "run", [], Path.replace

    def watched(path, target):
        replace(path, target)
        moments.append(tuple((folder / name).read_bytes() for name in JUDGED))

    old = tuple((folder / name).read_bytes() for name in JUDGED)
    monkeypatch.setattr(Path, "replace", watched)
    run("train", folder, "--resume", "--set", "constraints.r.when=obs[0] > 0", "--set", "stop.env_steps=2000")
    judged = [moment for moment in moments if json.loads(moment[2])["finished"]]
    assert set(judged) == {old, moments[-1]} and len(moments) - len(judged) <= 3
    assert old[0] != moments[-1][0] and not (folder / "extension").exists()


def test_an_extension_that_fails_leaves_the_judged_run_and_goes_on_with_its_own_file(
    train, tmp_path, monkeypatch
):
    train("Drift", constraints=[RULE])
    folder = tmp_path / "run"
    before = [(folder / name).read_bytes() for name in JUDGED]
    with monkeypatch.context() as patch:
        patch.setattr("rllib_ntk.train.trainer.Trainer.update", fill_the_disk)
        refusal("train", folder, "--resume", "--set", "stop.env_steps=2000")
    assert [(folder / name).read_bytes() for name in JUDGED] == before
    run("evaluate", folder, "--episodes", 5)
    run("train", folder, "--resume")
    assert json.loads((folder / "summary.json").read_text())["env_steps"] >= 2000


def test_export_leaves_the_old_file_if_it_fails_and_takes_only_a_judged_policy(train, tmp_path, monkeypatch):
    train("Drift", constraints=[RULE])
    train("Drift", out="other", seed=1)
    folder, out = tmp_path / "run", tmp_path / "policy.onnx"
    out.write_text("the old one")
    with monkeypatch.context() as patch:
        patch.setattr(
            os, "fsync", lambda _: (_ for _ in ()).throw(OSError(errno.ENOSPC, "No space left on device"))
        )
        assert "No space" in refusal("export", folder, "--out", out)
    assert "not overwritten" in refusal("export", folder, "--out", folder / "policy.safetensors")
    shutil.copy(tmp_path / "other" / "policy.safetensors", folder)
    assert "not the one that was judged" in refusal("export", folder, "--out", out)
    (folder / "summary.json").write_text(json.dumps({"format": 2, "finished": False}))
    assert "has not been judged" in refusal("export", folder, "--out", out)
    assert out.read_text() == "the old one"


def test_leaving_the_process_in_step_is_a_fault(write, tmp_path):
    assert "step 5: the environment raised SystemExit" in refusal(
        "train", write("Quitter"), "--out", tmp_path / "run"
    )


def fill_the_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("target", "fault", "message"),
    [
        ("os.fsync", fill_the_disk, "the disk is full"),
        ("rllib_ntk.train.trainer.Trainer.update", lambda *_: np.zeros(2**55), "out of memory"),
        ("rllib_ntk.train.trainer.Trainer.update", lambda *_: torch.zeros(2**55), "out of memory"),
    ],
)
def test_a_machine_that_runs_short_is_a_fault(write, tmp_path, monkeypatch, target, fault, message):
    monkeypatch.setattr(target, fault)
    assert message in refusal("train", write("Drift"), "--out", tmp_path / "run")


class Flaky:
    """A file system whose uploads break half way while `failures` last."""

    def __init__(self, root):
        self.real, self.failures = fs.SubTreeFileSystem(str(root), fs.LocalFileSystem()), 0

    def __getattr__(self, name):
        return getattr(self.real, name)

    def open_output_stream(self, path):
        stream = self.real.open_output_stream(path)
        if self.failures:
            self.failures -= 1
            raise OSError("the key s3cr3t was turned down")
        return stream


def test_an_upload_is_tried_again_and_the_only_copy_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(mirror.time, "sleep", lambda seconds: None)
    folder = mirror.MirroredFolder(bucket := Flaky(tmp_path), "run", "s3://me:s3cr3t@bucket/run")
    bucket.failures = 2
    folder.write("summary.json", b"first")
    folder.publish()
    bucket.failures = 100
    folder.write("summary.json", b"second")
    folder.publish(must=False)
    with pytest.raises(InputError, match=f"kept in {folder.path}") as raised:
        folder.publish()
    folder.release()
    assert "s3cr3t" not in str(raised.value)
    assert ((tmp_path / "run" / "summary.json").read_text(), (folder.path / "summary.json").read_text()) == (
        "first",
        "second",
    )
    bucket.failures = 0
    folder.publish()
    folder.release()
    assert (tmp_path / "run" / "summary.json").read_text() == "second" and not folder.path.exists()


@pytest.mark.parametrize(
    "uri", ["s3://me:hu/nter2@bucket/run", "s3://bucket/run/?access_key=me&secret_key=hunter2"]
)
def test_credentials_are_kept_out_of_what_is_shown(uri):
    assert redacted(uri) == "s3://bucket/run"
    assert redacted(joined(uri, "trial")) == "s3://bucket/run/trial"
    assert "nter2" not in scrubbed(f"cannot parse {uri!r}", uri)


@pytest.mark.parametrize("command", ["train", "tune"])
def test_a_refused_address_does_not_show_its_secret(write, tmp_path, command):
    (tmp_path / "sweep.json").write_text(json.dumps({"experiment": str(write("Drift"))}))
    file = tmp_path / ("task.json" if command == "train" else "sweep.json")
    assert "hunter2" not in refusal(command, file, "--out", "unknown://me:hunter2@bucket/run")
