"""Environments with the habits and the faults that real ones have."""

import json
import shutil
import signal
import threading
import time

import gymnasium
import numpy as np
import pandas
import pytest

from rllib_ntk import EnvironmentFault, InputError
from rllib_ntk.experiment.loading import experiment_from
from rllib_ntk.rllib import algorithm, training
from rllib_ntk.runs.evaluation import evaluate_run
from tests.cli.running import run
from tests.rllib.on_track import table
from tests.tiny_envs import Plane
from tests.train.test_requirements import config_for, trained

BUDGET = [{"name": "c", "cost": "action == 1", "at_most": 7}]


class Priced(Plane):
    def __init__(self, prices, mode="runs"):
        assert mode == "runs" and not isinstance(prices, list)
        total = float(np.sum(np.loadtxt(prices) if isinstance(prices, str) else np.asarray(prices)))
        super().__init__(lambda state, action: total)


def test_a_data_file_beside_the_experiment_is_found_from_anywhere(tmp_path, monkeypatch):
    (project := tmp_path / "project" / "runs").mkdir(parents=True)
    (project.parent / "prices.csv").write_text("1\n2\n")
    keys = {
        "env": f"{__name__}:Priced",
        "env_config": {"prices": "prices.csv", "mode": "runs"},
        "stop": {"env_steps": 100},
    }
    (project.parent / "a.json").write_text(json.dumps(keys))
    monkeypatch.chdir(tmp_path)
    run("train", "project/a.json", "--out", "run")
    monkeypatch.chdir(project)
    assert evaluate_run(tmp_path / "run", 2)["mean_return"] == 24


@pytest.mark.parametrize(
    "prices", [np.float32([[1, 2]]), pandas.DataFrame({"a": [1.0, 2.0]})], ids=["array", "table"]
)
def test_data_from_python_is_kept_in_the_run(tmp_path, prices):
    trained(Priced, tmp_path / "a", steps=150, env_config={"prices": prices})
    shutil.move(tmp_path / "a", tmp_path / "b")
    run("train", tmp_path / "b", "--resume", "--set", "stop.env_steps=300")
    shutil.move(tmp_path / "b", tmp_path / "c")
    assert evaluate_run(tmp_path / "c", 2)["mean_return"] == 24


class Configured(Plane):
    def __init__(self, config, fee=0.5):
        super().__init__(lambda state, action: config["pay"] + config.worker_index - fee)


def test_settings_go_into_a_first_argument_called_config(tmp_path):
    assert (
        trained(Configured, tmp_path, env_config={"pay": 2})["mean_return"]
        == evaluate_run(tmp_path, 2)["mean_return"]
        == 12
    )


def test_a_wrapper_with_running_statistics_is_refused():
    with pytest.raises(InputError, match="NormalizeObservation keeps statistics"):
        experiment_from(
            {
                "env": lambda: gymnasium.wrappers.ClipReward(
                    gymnasium.wrappers.NormalizeObservation(Plane()), 0, 1
                )
            },
            None,
        ).problem()


class Only(Plane):
    exists = False

    def __init__(self):
        assert not Only.exists, "the simulator is in use"
        super().__init__()
        Only.exists = True

    def close(self):
        Only.exists = False


def test_a_simulator_that_exists_once_is_judged_and_training_goes_on_as_if_it_had_not_been(tmp_path):
    for name in "ab":
        algo = (
            config_for(Only, tmp_path / name, steps=450, budgets=BUDGET)
            .env_runners(num_envs_per_env_runner=1)
            .build_algo()
        )
        while not algo.done:
            algo.train()
            assert name == "b" or algo.evaluate(3)["episodes"] == 3
        algo.stop()
    assert (
        table(tmp_path / "a", "episodes.csv") == table(tmp_path / "b", "episodes.csv")
        and evaluate_run(tmp_path / "a")["met"]
    )
    with pytest.raises(InputError, match=r"(?s)in use.*envs_per_runner: 1"):
        trained(Only, tmp_path / "c")
    assert not Only.exists


class Scenario(Plane):
    def reset(self, seed=None, options=None):
        assert 3 <= seed <= 7
        return super().reset(seed)


def test_seeds_stay_among_the_scenarios(tmp_path):
    assert (
        3
        <= trained(Scenario, tmp_path, budgets=BUDGET, reset_seeds=[3, 7])["verdicts"][0]["worst_episode"][
            "seed"
        ]
        <= 7
    )
    assert evaluate_run(tmp_path, 5)["episodes"] == 5


class Exploding(Plane):
    def step(self, action):
        state, reward, terminated, *rest = super().step(action)
        return np.float32([np.nan, 0]) if terminated else state, reward, terminated, *rest


def test_nan_after_termination_trains_unless_a_budget_reads_it(tmp_path):
    assert trained(Exploding, tmp_path / "a", budgets=[{"cost": "obs[1] > 2", "at_most": 1}])["finished"]
    with pytest.raises(EnvironmentFault, match=r"obs\[0\] = nan"):
        trained(Exploding, tmp_path / "b", budgets=[{"stay_in": "abs(obs[0]) < 2", "probability": 0.9}])


class Hanging(Plane):
    def step(self, action):
        time.sleep(1000)


def test_a_step_that_hangs_is_told_of_and_one_signal_ends_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "STUCK_SECONDS", 0.3)
    monkeypatch.setattr(training, "PATIENCE_SECONDS", 0.1)
    said = []

    def say(text):
        said.append(text)
        if threading.current_thread() is not threading.main_thread():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    summary = training.train(
        experiment_from({"env": Hanging, "stop": {"episodes": 5}}, None), tmp_path, say=say
    )
    assert summary["interrupted"] == signal.SIGTERM and f"in step ({__file__}" in said[0]


def test_episodes_that_never_end_are_told_of(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(algorithm, "ENDLESS_STEPS", 200)
    trained(Plane, tmp_path, env_config={"length": -1})
    assert caplog.text.count("No episode has ended") == 1


def test_a_rollout_ends_when_the_runs_time_is_up(tmp_path):
    keys = {"env": Plane, "algorithm": {"batch_steps": 100_000}, "stop": {"seconds": 1e-6}}
    assert training.train(experiment_from(keys, None), tmp_path)["env_steps"] == 16
