import csv
import json
import os
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import ray
from ray import tune

from rllib_ntk import Budget, ConstrainedPGConfig, load_policy
from rllib_ntk.cluster.startup import _token_file
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.sweep import load_sweep
from rllib_ntk.rllib.algorithm import ConstrainedPG
from rllib_ntk.rllib.tuning import run_sweep
from rllib_ntk.rllib.tuning_folder import SweepFolder
from rllib_ntk.rllib.tuning_schedulers import scheduler_for
from rllib_ntk.rllib.tuning_search import drawn_settings
from rllib_ntk.rllib.tuning_trial import SweepTrial
from rllib_ntk.storage.folder import RunFolder

# Action 1 earns 1 and costs 1, so the best return belongs to the policy that breaks the budget.
TEMPTATION = """
import os, time
import gymnasium as gym

class Temptation(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def __init__(self, broken=False, gate=None):
        self.broken, self.gate, self.steps = broken, gate, 0

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.broken:
            raise RuntimeError("the simulator crashed")
        while self.gate and self.steps > 40 and os.path.exists(self.gate):
            open(self.gate + ".reached", "w").close()
            time.sleep(0.1)
        return 0, float(action), True, False, {}
"""
TINY = {
    "batch_steps": 128,
    "hidden": [8],
    "critic_hidden": [8],
    "epochs": 2,
    "lr": 0.05,
    "judge_episodes": 1000,
}


def write_sweep(folder, updates=8, **keys):
    """Its trials each take the whole of Ray, so that one actor runs them in turn."""
    (folder / "temptation.py").write_text(TEMPTATION)
    experiment = {
        "env": "temptation.py:Temptation",
        "budgets": [{"name": "spent", "cost": "action", "at_most": 0.3}],
        "algorithm": TINY | {"dual": {"method": "fixed"}},
        "stop": {"env_steps": 128 * updates},
    }
    cpus = int(ray.cluster_resources()["CPU"]) if ray.is_initialized() else 1
    (folder / "sweep.yaml").write_text(json.dumps({"experiment": experiment, "cpus_per_trial": cpus, **keys}))
    return folder / "sweep.yaml"


def trials_in(out):
    return json.loads((out / "sweep.json").read_text())["trials"]


def check_run_folder(path):
    """Finished, with a policy, and every row once. Returns its experiment."""
    folder = RunFolder(path)
    summary = folder.summary()
    assert summary["finished"]
    for table, first, last in ("episode", 1, summary["episodes"]), ("update", 0, summary["updates"]):
        with (path / f"{table}s.csv").open() as file:
            assert [int(row[table]) for row in csv.DictReader(file)] == list(range(first, last + 1))
    assert load_policy(path).problem.actions.size == 2
    return folder.experiment()


def test_early_stopping_and_ranking_put_the_budget_before_return(ray_session, tmp_path):
    file = write_sweep(
        tmp_path,
        seeds=[0, 1],
        search={"algorithm.dual.initial": [5, 0]},
        scheduler={"kind": "asha", "env_steps": 512},
    )
    out, said = tmp_path / "out", []
    careful, reckless = run_sweep(file, out, say=said.append)

    assert (careful["parameters"], careful["met"]) == ({"algorithm.dual.initial": 5}, True)
    assert (reckless["seeds_met"], reckless["stopped_early"], reckless["seeds"]) == (0, 2, [0, 1])
    assert reckless["mean_return"] > careful["mean_return"]
    for trial in trials_in(out):
        experiment = check_run_folder(out / trial["folder"])
        assert experiment.algorithm.dual.initial == trial["parameters"]["algorithm.dual.initial"]
        assert experiment.seed == trial["seed"]
        assert trial["env_steps"] == (512 if trial["stopped_early"] else 1024)
    assert len(said) == 5

    before = (out / "sweep.json").read_bytes()
    with pytest.raises(InputError, match="already holds a sweep"):
        run_sweep(file, out)
    assert run_sweep(file, out, resume=True) == [careful, reckless]
    with pytest.raises(InputError, match="was different"):
        run_sweep(write_sweep(tmp_path, seeds=[0, 2]), out, resume=True)
    assert (out / "sweep.json").read_bytes() == before


def test_a_trial_that_pbt_cloned_is_a_run_folder_with_its_final_parameters(ray_session, tmp_path):
    search = {"algorithm.dual.initial": [5, 0], "algorithm.entropy": {"uniform": [0.001, 0.01]}}
    file = write_sweep(tmp_path, search=search, scheduler={"kind": "pbt", "env_steps": 384})
    run_sweep(file, tmp_path / "out")

    trials, starts = trials_in(tmp_path / "out"), drawn_settings(load_sweep(file))
    assert trials[1]["cloned"]
    assert trials[1]["parameters"] != starts[1]
    for trial in trials:
        settings = check_run_folder(tmp_path / "out" / trial["folder"]).algorithm
        assert list(trial["parameters"].values()) == [settings.dual.initial, settings.entropy]
        assert 0.001 <= settings.entropy <= 0.01
    first, second = ((tmp_path / "out" / trial["folder"] / "episodes.csv").read_text() for trial in trials)
    assert first.splitlines()[:385] == second.splitlines()[:385]


def test_an_actor_that_is_set_up_for_a_trial_leaves_its_folder_alone_until_it_runs_it(tmp_path):
    kind = SweepTrial.of(load_sweep(write_sweep(tmp_path)), str(tmp_path / "out"))
    actor = kind.__new__(kind)
    actor._trial_info = SimpleNamespace(trial_name="trial-000")

    actor.setup({})
    assert not (tmp_path / "out").exists()

    actor.config = {"start": {"parameters": {}, "seed": 0}}
    actor.step()
    actor.hand_over()
    folder = RunFolder(tmp_path / "out" / "trial-000")
    folder.claim()
    folder.release()
    assert actor.save_checkpoint("")["progress"]["updates"] == 1


def test_a_killed_sweep_resumes_without_repeating_what_it_finished(ray_session, tmp_path):
    gate, out = tmp_path / "gate", tmp_path / "out"
    gate.touch()
    file = write_sweep(tmp_path, search={"env_config.gate": [None, str(gate), ""]})
    code = "import sys; from rllib_ntk.rllib.tuning import run_sweep; run_sweep(*sys.argv[1:3], address=sys.argv[3])"
    token = {"RAY_AUTH_TOKEN_PATH": str(_token_file())} if _token_file() else {}
    with subprocess.Popen(
        [sys.executable, "-c", code, file, out, ray.get_runtime_context().gcs_address],
        env=os.environ | token | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"},
    ) as process:
        deadline = time.monotonic() + 240
        while not gate.with_suffix(".reached").exists() and process.poll() is None:
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)
        process.kill()
    assert gate.with_suffix(".reached").exists()
    done = [trial["folder"] for trial in trials_in(out) if trial["finished"]]
    assert done and "trial-001" not in done
    written = [(out / name / "summary.json").stat().st_mtime_ns for name in done]
    while ray.available_resources().get("CPU", 0) < ray.cluster_resources()["CPU"]:
        assert time.monotonic() < deadline, "the killed sweep's actor lives on"
        time.sleep(0.1)
    gate.unlink()

    assert len(run_sweep(file, out, resume=True)) == 3
    assert [(out / name / "summary.json").stat().st_mtime_ns for name in done] == written
    check_run_folder(out / "trial-001")
    assert len({(out / trial["folder"] / "episodes.csv").read_text() for trial in trials_in(out)}) == 1


def test_early_stopping_remembers_its_scores_after_a_resume(tmp_path):
    sweep = load_sweep(write_sweep(tmp_path, seeds=[0, 1], scheduler={"kind": "asha", "env_steps": 512}))
    for name, score in ("trial-000", 2.0), ("trial-001", 1.0):
        folder = SweepFolder(tmp_path / "out", sweep, resume=True)
        scheduler = scheduler_for(sweep, folder)
        trial = Mock(__str__=lambda _, name=name: name, temporary_state=SimpleNamespace(ray_actor=Mock()))
        scheduler.on_trial_add(None, trial)
        scheduler.on_trial_result(None, trial, {"env_steps": 512, "score": score})
    assert [trial["stopped_early"] for trial in trials_in(tmp_path / "out")] == [False, True]


def test_a_trial_that_fails_is_ranked_last_with_its_error(ray_session, tmp_path, monkeypatch):
    monkeypatch.setattr("rllib_ntk.rllib.tuning.RESTARTS", 0)  # each would start a process
    ranking = run_sweep(
        write_sweep(tmp_path, 1, search={"env_config.broken": [False, True]}), tmp_path / "out"
    )
    assert [entry["failed"] for entry in ranking] == [0, 1]
    assert "the simulator crashed" in trials_in(tmp_path / "out")[1]["error"]


def test_what_cannot_work_is_refused_and_nothing_is_written(ray_session, tmp_path):
    pbt = {"kind": "pbt", "env_steps": 1}
    with pytest.raises(InputError, match=r"algorithm\.hidden: pbt copies"):
        run_sweep(
            write_sweep(tmp_path, search={"algorithm.hidden": [[4], [8]]}, scheduler=pbt), tmp_path / "out"
        )
    with pytest.raises(InputError, match="1000"):
        run_sweep(write_sweep(tmp_path, cpus_per_trial=1000), tmp_path / "out")
    with pytest.raises(InputError, match="is not empty"):
        run_sweep(write_sweep(tmp_path), tmp_path, resume=True)
    with pytest.raises(InputError, match="cannot use"):
        run_sweep(write_sweep(tmp_path), tmp_path / "sweep.yaml")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_plain_tuner_searches_inside_our_config_and_leaves_run_folders(ray_session, tmp_path, as_dict):
    config = (
        ConstrainedPGConfig()
        .environment("CartPole-v1")
        .constraints(budgets=[Budget("off_centre", cost="abs(x) > 1", at_most=5)])
        .training(**TINY | {"lr": tune.loguniform(1e-4, 1e-2)}, dual={"step": tune.grid_search([0.7])})
        .debugging(seed=tune.randint(0, 100))
    )
    # One way stops the run by itself, and the other has Tune stop it.
    (result,) = tune.Tuner(
        ConstrainedPG,
        param_space=config.to_dict() if as_dict else config.run(stop={"env_steps": 256}),
        tune_config=tune.TuneConfig(metric="score", mode="max"),
        run_config=tune.RunConfig(
            storage_path=str(tmp_path), stop={"training_iteration": 2} if as_dict else None, verbose=0
        ),
    ).fit()
    experiment = check_run_folder(tmp_path / result.path)
    assert (experiment.algorithm.lr, experiment.seed) == (result.config["lr"], result.config["seed"])
    assert (experiment.algorithm.dual.step, result.metrics["env_steps"]) == (0.7, 256)
    assert result.metrics["score"] > 0 == result.metrics["shortfall"]


def test_optuna_chooses_goes_on_after_a_stop_and_mlflow_gets_every_metric(ray_session, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow

    uri, out, file = (tmp_path / "mlruns").as_uri(), tmp_path / "out", tmp_path / "sweep.json"
    search = {"algorithm.lr": {"log_uniform": [1e-4, 1e-2]}, "algorithm.hidden": [[4], [8, 8]]}
    keys = {
        "experiment": {"env": "CartPole-v1", "stop": {"env_steps": 1024}},
        "seeds": [0, 1],
        "samples": 2,
        "search": search,
    }
    file.write_text(
        json.dumps(
            keys | {"searcher": "optuna", "loggers": {"mlflow": {"tracking_uri": uri}}, "cpus_per_trial": 5}
        )
    )
    assert [entry["seeds"] for entry in run_sweep(file, out)] == [[0, 1], [0, 1]]
    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("rllib-ntk").experiment_id])
    assert (
        len(runs) == 4
        and {"policy_loss", "score", "env_runners/episode_return_mean"} <= runs[0].data.metrics.keys()
    )

    stored = json.loads((out / "sweep.json").read_text())
    for trial in stored["trials"][2:]:
        shutil.rmtree(out / trial["folder"])
    (out / "sweep.json").write_text(json.dumps(stored | {"trials": stored["trials"][:2]}))
    ranking = run_sweep(file, out, resume=True)
    assert len(ranking) == 2 and stored["trials"][0]["parameters"] in [
        entry["parameters"] for entry in ranking
    ]
