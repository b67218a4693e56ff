"""What each released version stored must still open. Never regenerate a fixture: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from rllib_ntk import ConstrainedPGConfig, load_policy
from rllib_ntk.experiment.sweep import load_sweep
from rllib_ntk.rllib.tuning_folder import SweepFolder
from rllib_ntk.runs.evaluation import evaluate_run
from rllib_ntk.runs.report import write_report
from rllib_ntk.runs.verify import verify_run
from rllib_ntk.storage.folder import RunFolder

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "stored"))


@pytest.mark.parametrize("run", ["discrete", "continuous"])
def test_the_policy_gives_the_probabilities_that_it_gave(stored, run):
    expected, policy = json.loads((stored / "expected.json").read_text())[run], load_policy(stored / run)
    for guard in True, False:
        np.testing.assert_allclose(
            policy.probs(expected["states"], guard), expected[f"guard={guard}"], atol=1e-6
        )


@pytest.mark.parametrize("run", ["discrete", "continuous"])
def test_the_run_resumes_and_keeps_its_rows(stored, run):
    folder = RunFolder(stored / run)
    rows, updates = (folder.path / "episodes.csv").read_text(), folder.summary()["updates"]
    algo = (
        ConstrainedPGConfig.from_experiment(folder.experiment())
        .run(out=folder.path, resume=True)
        .build_algo()
    )
    algo.finishes_itself = False
    assert algo.train()["update"] == updates + 1
    algo.stop()
    assert (folder.path / "episodes.csv").read_text().startswith(rows)


def test_rllibs_checkpoint_restores(stored, tmp_path):
    experiment = RunFolder(stored / "discrete").experiment()
    algo = ConstrainedPGConfig.from_experiment(experiment).run(out=tmp_path / "new").build_algo()
    algo.finishes_itself = False
    algo.restore(str(stored / "saved"))
    np.testing.assert_equal(algo.policy.weights(), load_policy(stored / "saved").weights())
    algo.stop()


def test_the_commands_read_the_run(stored):
    names = ["catch", "falling", "leaning", "off_centre"]
    assert [entry["name"] for entry in evaluate_run(stored / "discrete", 5)["verdicts"]] == names
    assert verify_run(stored / "discrete")[0]["verdict"] == "proved"
    assert "off_centre" in write_report([stored / "discrete"]).read_text(encoding="utf-8")


def test_the_sweep_is_reported(stored):
    assert "brake" in write_report([stored / "sweep"]).read_text(encoding="utf-8")


def test_a_sweep_of_format_1_goes_on_with_the_values_that_it_drew(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "unstarted-sweep-1", tmp_path / "stored")
    drawn = [trial["parameters"] for trial in json.loads((folder / "out/sweep.json").read_text())["trials"]]
    for _ in range(2):  # the second time, from the present format
        opened = SweepFolder(folder / "out", load_sweep(folder / "sweep.yaml"), resume=True)
        assert [trial.parameters for trial in opened.trials.values()] == drawn and opened.count == 4
        opened.save()


def test_a_finished_checkpoint_gives_the_judged_policy_after_an_upgrade(tmp_path, monkeypatch):
    config = ConstrainedPGConfig.from_experiment(RunFolder(FORMATS[-1] / "discrete").experiment())
    algo = config.run(out=tmp_path / "old").build_algo()
    while not algo.done:
        algo.train()
    judged, saved = algo.policy.weights(), algo.save_to_path(tmp_path / "saved")
    algo.stop()
    monkeypatch.setattr("rllib_ntk.experiment.dumping.__version__", "99.0")
    algo = config.run(out=tmp_path / "new").build_algo()
    algo.restore(saved)
    assert algo.run.summary
    np.testing.assert_equal(algo.policy.weights(), judged)
    algo.stop()
