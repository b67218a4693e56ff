"""What users bring, taken through the command line from the file to the exported model."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from rllib_ntk import load_policy
from rllib_ntk.storage.folder import RunFolder
from tests.cli.running import refusal, run

PROJECT = Path(__file__).with_name("project")
QUICK = {
    "env": "rig.py:Rig",
    "algorithm": {"hidden": [8], "critic_hidden": [8], "batch_steps": 32, "epochs": 1, "judge_episodes": 12},
    "resources": {"envs_per_runner": 2},
    "stop": {"env_steps": 64},
}
TOLL = {"name": "toll", "cost": "info.cost", "at_most": 2, "worst": 4}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return shutil.copytree(PROJECT, tmp_path / "my project", ignore=shutil.ignore_patterns("__pycache__"))


def written(**keys):
    path = Path("my project", "rig.yaml")
    path.write_text(json.dumps(QUICK | keys), encoding="utf-8")
    return path


def trained(**keys):
    run("train", written(**keys), "--out", "./runs/a run")
    return Path("runs", "a run")


def table(folder, name):
    with (folder / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def verdicts(folder):
    return {entry["name"]: entry for entry in RunFolder(folder).summary()["verdicts"]}


@pytest.mark.parametrize(
    ("sees", "when"),
    [
        ("discrete", "obs == 6"),
        ("multi_discrete", "obs[1] == 3"),
        ("dict", "obs.gear == 2 and obs.goal[1] > 0"),
        ("tuple", "obs[0] == 1"),
        ("table", "obs[1, 2] > 100"),
        ("image", "obs[5, 0, 2] > 127"),
    ],
)
def test_every_kind_of_observation_goes_through_every_command(sees, when):
    rule = {"name": "stop", "when": when, "action": -1, "at_least": 1}
    folder = trained(env_config={"sees": sees, "does": "signed"}, constraints=[rule], budgets=[TOLL])
    assert "Fires on" in run("check", folder / "experiment.yaml").stdout
    assert json.loads(run("evaluate", folder, "--episodes", 12, "--json").stdout)["met"]
    run("verify", folder, "--seconds", 0.1)
    run("report", folder)
    run("export", folder, "--out", "~/a model.onnx")

    policy, env = load_policy(folder), RunFolder(folder).experiment().make_env()
    observations = [env.reset(seed=seed)[0] for seed in range(40)]
    flat = policy.problem.observations.flatten_batch(observations)
    fired = policy.problem.fired(flat)[:, 0]
    assert {policy.act(each) for each, fires in zip(observations, fired, strict=True) if fires} == {-1}
    session = onnxruntime.InferenceSession("a model.onnx")
    batch = flat.astype(np.float64 if sees == "table" else np.float32)
    exported = session.run(None, {"observations": batch})[0]
    np.testing.assert_allclose(exported, policy.probs(observations), atol=1e-5)


def test_box_actions_are_in_the_environments_units():
    rule = {"name": "low", "when": "obs[0] > 0", "action": {"flow": [None, 15]}, "at_least": 1}
    folder = trained(env_config={"does": "valve"}, actions=["flow"], constraints=[rule])
    policy = load_policy(folder)
    assert all(10 <= policy.act([0.5, 0])[0] <= 15 for _ in range(50))
    assert all(40 <= float(row["return"]) <= 200 for row in table(folder, "episodes.csv"))


@pytest.mark.parametrize("six_values", [False, True])
def test_a_cost_is_read_wherever_the_environment_puts_it(six_values):
    folder = trained(env_config={"six_values": six_values}, budgets=[TOLL])
    assert {float(row["toll"]) for row in table(folder, "episodes.csv")} == {1}


def test_a_key_that_info_never_has_is_never_met():
    folder = trained(budgets=[TOLL | {"cost": "info.radiation"}])
    assert verdicts(folder)["toll"]["verdict"] == "never observed"
    assert "Keys seen: cost, outcome" in run("evaluate", folder, status=1).stdout


@pytest.mark.parametrize("loss", ["ppo", "reinforce"])
def test_episodes_of_one_step_move_the_multipliers(loss):
    algorithm = QUICK["algorithm"] | {"loss": loss}
    folder = trained(env_config={"length": 1}, budgets=[TOLL | {"at_most": 0}], algorithm=algorithm)
    assert 0 < float(table(folder, "updates.csv")[-1]["multiplier/toll"]) < np.inf
    assert verdicts(folder)["toll"]["verdict"] == "not met"


def test_a_run_whose_episodes_never_end_stops_when_told():
    folder = trained(env_config={"length": -1})
    assert (RunFolder(folder).summary()["env_steps"], table(folder, "episodes.csv")) == (64, [])


@pytest.mark.parametrize(
    ("fault", "value"), [("exception", "a loose wire"), ("observation", "inf"), ("cost", "nan")]
)
def test_a_fault_is_named_and_the_run_goes_on_once_it_is_mended(fault, value):
    file = written(env_config={"fault": fault}, budgets=[TOLL])
    message = refusal("train", file, "--out", "r")
    assert all(word in message for word in ("episode", "step 3", value)), message
    assert value in refusal("check", file)
    run("train", file, "--out", "r", "--resume", "--set", "env_config.fault=null")
    assert RunFolder("r").summary()["finished"]


def test_the_tables_have_their_columns_and_names_stay_text():
    point = {"name": "<b>x</b>", "at": {"obs[0]": [0, 0]}, "action": 1, "at_least": 0.7}
    folder = trained(constraints=[point], budgets=[TOLL | {"name": "=1+1"}])
    episodes, updates = table(folder, "episodes.csv"), table(folder, "updates.csv")
    assert list(episodes[0]) == ["episode", "env_steps", "return", "length", "'=1+1", "outcome"]
    assert episodes[0]["outcome"] == "'=done"
    assert list(updates[0])[:5] == ["update", "episodes", "env_steps", "worst_margin", "multiplier/=1+1"]
    assert (updates[0]["update"], updates[0]["episodes"]) == ("0", "0")
    assert all(float(row["worst_margin"]) >= -1e-4 for row in updates)
    assert list(folder.glob("events.out.*"))


def point(name, x, action, at_least=0.9):
    return {"name": name, "at": {"obs[0]": x}, "action": action, "at_least": at_least}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"constraints": [point("go", 0.5, 1), point("stay", 0.5, 0)]}, ["'go'", "'stay'"]),
        ({"constraints": [point("go", 0.5, 1), point("stay", 0.500001, 0)]}, ["'go'", "'stay'"]),
        ({"constraints": [point("go", 0.5, 1, at_least=1)]}, ["'go'"]),
        ({"constraints": [point("go", 0.5, 1, at_least=95)]}, ["0.95"]),
        ({"budgets": [TOLL | {"cost": "info.cots"}]}, ["Did you mean 'cost'"]),
        ({"budgets": [TOLL | {"name": "return"}]}, ["'return'"]),
        ({"env_config": {"lenght": 3}}, ["Did you mean 'length'"]),
        ({"algorithm": {"network": "rig_network:missing"}}, ["rig_network:missing"]),
    ],
)
def test_a_refusal_names_the_file_and_leaves_the_folder_free(keys, words):
    message = refusal("train", written(**keys), "--out", "r")
    assert all(word in message for word in ["rig.yaml", *words]), message
    run("train", written(), "--out", "r")


def test_a_network_beside_the_experiment_is_found():
    algorithm = QUICK["algorithm"] | {"network": "rig_network:linear"}
    folder = trained(env="CartPole-v1", algorithm=algorithm)
    assert (folder / "code" / "rig_network.py").is_file()
    run("evaluate", folder, "--episodes", 2)


def test_a_run_that_is_moved_away_from_its_code_opens_in_a_new_process(project, tmp_path):
    rule = {"name": "dear", "when": {"call": "rig_parts.prices:is_dear"}, "action": 0, "at_least": 0.8}
    moved = shutil.move(trained(constraints=[rule], budgets=[TOLL]), tmp_path / "far" / "run")
    copied = {path.relative_to(moved / "code").as_posix() for path in (moved / "code").rglob("*.py")}
    assert copied == {"rig.py", "rig_parts/__init__.py", "rig_parts/prices.py"}
    shutil.rmtree(project)
    command = [sys.executable, "-m", "rllib_ntk", "evaluate", "~/far/run", "--episodes", "12", "--json"]
    assert json.loads(subprocess.check_output(command, cwd=moved.parent))["mean_length"] == 4


@pytest.mark.parametrize("env", ["rig.py:Rig", "rig:Rig", "../my project/rig.py:Rig", "{project}/rig.py:Rig"])
def test_a_run_resumes_from_its_copy_however_often_it_is_moved(project, env):
    folder = trained(env=env.format(project=project))
    shutil.rmtree(project)
    for steps in 96, 128:
        folder = shutil.move(folder, f"moved {steps}")
        run("train", folder, "--resume", "--set", f"stop.env_steps={steps}")
    assert RunFolder(folder).summary()["env_steps"] == 128


def test_the_original_code_is_used_while_it_is_there(project):
    assert RunFolder(trained()).experiment().code_folder == project


def test_resume_follows_a_project_that_has_moved(project):
    folder, moved = trained(), shutil.move(project, project.with_name("renamed"))
    run("train", moved / "rig.yaml", "--out", folder, "--resume", "--set", "stop.env_steps=96")
    assert RunFolder(folder).experiment().code_folder == moved
