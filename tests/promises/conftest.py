import json

import pytest

from tests.cli.running import run


@pytest.fixture
def write(tmp_path):
    """Writes an experiment on one of the witnesses, with the default settings."""

    def write(env, steps=1024, **keys):
        experiment = {"env": f"tests.promises.witnesses:{env}", "stop": {"env_steps": steps}} | keys
        (tmp_path / "task.json").write_text(json.dumps(experiment))
        return tmp_path / "task.json"

    return write


@pytest.fixture
def train(write, tmp_path):
    """Trains it from the command line into `tmp_path / "run"`, and returns the summary."""

    def train(env, steps=1024, out="run", **keys):
        run("train", write(env, steps, **keys), "--out", tmp_path / out)
        return json.loads((tmp_path / out / "summary.json").read_text())

    return train
