import math

import pytest


@pytest.fixture(scope="session")
def unbroken_run(tmp_path_factory):
    """The folder of a local run on the track that nothing disturbed."""
    from rllib_ntk.rllib.training import train
    from tests.rllib.on_track import experiment

    folder = tmp_path_factory.mktemp("unbroken")
    train(experiment(), folder)
    return folder


@pytest.fixture
def no_timed_checkpoints(monkeypatch):
    monkeypatch.setattr("rllib_ntk.train.run.CHECKPOINT_SECONDS", math.inf)
