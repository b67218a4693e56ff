import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rllib_ntk import __version__
from tests.cli.running import refusal, run

ENV = """
import gymnasium, numpy as np

class Road(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, broken=False):
        print("a chatty simulator")
        self.broken = broken

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        self.clock += 1
        reward = np.nan if self.broken and self.clock == 3 else float(action)
        x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return x, reward, self.clock == 4, False, {"cost": action, "outcome": "arrived"}
"""
FILE = """
env: cli_road.py:Road
features: [x]
constraints:
  - {name: "[/bold] :smile: précis", at: {x: -1}, action: 1, at_least: 0.6}
  - {name: east, within: {x: [0.5, 1]}, action: 0, at_least: 0.6}
budgets:
  - {name: toll, cost: info.cost, at_most: 3.9}
algorithm: {hidden: [8], batch_steps: 64, epochs: 1, judge_episodes: 120}
stop: {env_steps: 128}
"""
NAME = "[/bold] :smile: précis"


def steps_of(folder):
    with Path(folder, "updates.csv").open() as file:
        return [int(row["env_steps"]) for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    (folder / "cli_road.py").write_text(ENV)
    (folder / "road.yaml").write_text(FILE, encoding="utf-8")
    return folder / "road.yaml"


@pytest.fixture(scope="module")
def trained(file):
    folder = file.parent / "a run"
    return folder, run("train", file, "--out", folder, "--seed", 3)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "copy")


def test_train_ends_with_a_line_for_each_constraint_and_budget(trained):
    folder, result = trained
    for line in f"point {NAME}: met.", "region east: proved.", "budget toll: met.", "120 episodes":
        assert line in result.stdout
    assert "seed: 3" in (folder / "experiment.yaml").read_text(encoding="utf-8")


def test_a_budget_that_no_policy_can_meet_finishes_and_says_so(file):
    result = run("train", file, "--out", "r", "--set", "budgets=[{name: time, cost: '1', at_most: 2}]")
    assert "budget time: not met." in result.stdout
    assert "No policy was found" in result.stdout
    assert "time: not met." in run("evaluate", "r", status=1).stdout


def test_the_default_folder_is_new_each_time_and_resume_takes_the_latest(file):
    Path("runs/road").mkdir(parents=True)
    run("train", file)
    run("train", file, "--resume", "--set", "stop.env_steps=192")
    assert sorted(os.listdir("runs")) == ["road", "road-2"]
    assert steps_of("runs/road-2") == [0, 64, 128, 192]


def test_out_may_start_with_a_tilde_and_resume_may_find_nothing_there(file, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run("train", file, "--out", "~/x", "--resume")
    assert steps_of(tmp_path / "x") == [0, 64, 128]


def test_a_finished_run_is_not_overwritten(file, copy):
    before = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
    assert "--resume" in refusal("train", file, "--out", copy)
    assert before == {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}


def test_resume_with_the_same_command_changes_nothing(file, copy):
    before = (copy / "policy.safetensors").read_bytes()
    result = run("train", file, "--out", copy, "--seed", 3, "--resume")
    assert steps_of(copy) == [0, 64, 128]
    assert (copy / "policy.safetensors").read_bytes() == before
    assert "keeps its own" not in result.stderr


def test_resume_follows_an_edited_stop_and_tells_of_other_edits(file, copy):
    edited = file.with_name("edited.yaml")
    edited.write_text(
        FILE.replace("env_steps: 128", "env_steps: 192").replace("3.9", "3.8"), encoding="utf-8"
    )
    assert "keeps its own budgets" in run("train", edited, "--out", copy, "--resume").stderr
    assert steps_of(copy) == [0, 64, 128, 192]


def test_resume_needs_only_the_folder(copy):
    assert "--resume" in refusal("train", copy)
    run("train", copy, "--resume", "--set", "stop.episodes=48")
    assert steps_of(copy) == [0, 64, 128, 192]


def test_resume_refuses_another_experiment(copy):
    assert "not CartPole-v1" in refusal("train", "cartpole", "--out", copy, "--resume")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "algorithm.gama=0.9"], "gamma"),
        (["--set", "constraints=[{when: 'z > 0', action: 0, at_least: 0.9}]"], "'z'"),
        (["--set", "budgets=[{cost: info.cots, at_most: 1}]"], "Did you mean 'cost'"),
        (["--set", "env_config.broken=true"], "step 3: the environment gave a reward of nan"),
        (["--seed", "-1"], "seed"),
        (["--out", os.devnull + "/x"], "is a file"),
    ],
)
def test_mistakes_in_training_end_with_status_two(file, arguments, message):
    assert message in refusal("train", file, *arguments)


def test_evaluate_prints_only_json_and_plays_as_many_episodes_as_judged_the_run(trained):
    result = json.loads(run("evaluate", trained[0], "--json").stdout)
    assert (result["episodes"], result["outcomes"], result["met"]) == (120, {"arrived": 120}, True)
    assert [entry["name"] for entry in result["verdicts"]] == [NAME, "east", "toll"]


def test_evaluate_fails_on_too_few_episodes(trained):
    output = run("evaluate", trained[0], "--episodes", 3, "--no-guard", status=1).stdout
    assert "toll: too few episodes" in output
    assert "The guard was off" in output


def test_verify_report_and_export_work_on_a_run(copy):
    (proof,) = json.loads(run("verify", copy, "--json").stdout)
    assert (proof["name"], proof["verdict"], proof["counterexample"]) == ("east", "proved", None)
    assert "report.html" in run("report", copy).stdout
    run("export", copy, "--out", "policy.onnx")
    assert Path("policy.onnx").stat().st_size


def test_verify_fails_on_a_region_that_was_never_taught(file):
    untaught = "constraints=[{name: east, within: {x: [0.5, 1]}, action: 0, at_least: 0.999}]"
    run("train", file, "--out", "r", "--set", "algorithm.enforce=none", "--set", untaught)
    assert "east: violated" in run("verify", "r", status=1).stdout


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("policy.safetensors", b"\0\1", "truncated"),
        ("experiment.yaml", b"format: 1\nenv: CartPole-v1\n", "truncated"),
        ("experiment.yaml", b"format: 99\nversions: {}\n", "newer"),
        ("code/origin.json", b'{"fol', "truncated"),
        ("summary.json", b'{"form', "truncated"),
        ("summary.json", b'{"format": 99}', "newer version"),
    ],
)
def test_a_damaged_run_folder_says_how(copy, name, content, message):
    (copy / name).write_bytes(content)
    assert message in refusal("evaluate", copy)


@pytest.mark.parametrize(
    "command", ["train", "check", "evaluate", "verify", "report", "tune", "init", "presets"]
)
def test_a_name_that_stands_for_nothing_is_refused_as_it_was_typed(command):
    assert "[red]missing" in refusal(command, "[red]missing")


@pytest.mark.parametrize("option", [("--episodes", 0), ("--seed", -1)])
def test_evaluate_refuses_numbers_out_of_range(trained, option):
    assert option[0].lstrip("-") in refusal("evaluate", trained[0], *option)


def test_init_writes_a_file_that_finds_its_code_and_overwrites_nothing(file):
    arguments = "init", f"{os.path.relpath(file.with_name('cli_road.py'))}:Road", "--out", "new/road.yaml"
    assert run(*arguments).stdout == Path("new/road.yaml").read_text(encoding="utf-8")
    assert "Outcomes: arrived" in run("check", "new/road.yaml").stdout
    assert "exists" in refusal(*arguments)


def test_presets_and_the_version():
    assert "lunar-lander " in run("presets").stdout
    assert "env: CartPole-v1" in run("presets", "cartpole").stdout
    assert run("--version").stdout == f"rllib-ntk {__version__}\n"


def in_a_process(*arguments):
    """Under an ASCII locale. Also returns the packages that it imported."""
    variables = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = [sys.executable, "-X", "importtime", "-m", "rllib_ntk", *map(str, arguments)]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    return result, {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_a_file_that_an_environment_never_closes_is_still_written(tmp_path):
    (tmp_path / "logging_env.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Logging(CartPoleEnv):\n"
        f"    log = open({str(tmp_path / 'steps.txt')!r}, 'w')\n"
        "    def step(self, action):\n"
        "        self.log.write('x')\n"
        "        return super().step(action)\n"
    )
    (tmp_path / "logging.yaml").write_text("{env: 'logging_env.py:Logging', stop: {env_steps: 100}}")

    result, _ = in_a_process("train", tmp_path / "logging.yaml", "--out", tmp_path / "run")

    assert result.returncode == 0 and len((tmp_path / "steps.txt").read_text()) >= 100


def test_check_survives_an_ascii_locale_and_imports_neither_ray_nor_torch(file):
    result, imported = in_a_process("check", file)
    assert (result.returncode, "pr\\xe9cis (point)" in result.stdout) == (0, True)
    assert imported & {"numpy", "ray", "torch"} == {"numpy"}


def test_json_is_alone_on_the_real_standard_output(file):
    result, _ = in_a_process("check", file, "--json")
    assert json.loads(result.stdout)["entries"][0]["name"] == NAME


def test_a_bad_file_is_refused_before_ray_or_torch_is_imported(file):
    result, imported = in_a_process("train", file, "--set", "features=[a, b]")
    assert result.returncode == 2
    assert imported & {"numpy", "ray", "torch"} == {"numpy"}
