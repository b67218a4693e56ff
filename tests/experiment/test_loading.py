import json
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ntk.constraints.declarations import Budget, Point, Region, Rule
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.loading import dump_experiment, experiment_from, load_experiment, read_yaml
from rllib_ntk.experiment.schema import Experiment, Stop

FULL = """\
env: CartPole-v1
env_config: {sutton_barto_reward: true}
features: [x, on, größe, no]
actions: {off: 0, yes: [1]}
define:
  lean: größe + 0.5 * no
constraints:
  - name: catch
    at: {x: [-2, 0, 2], größe: 0.25}
    action: yes
    at_least: 0.95
  - name: falling
    within: {on: [-2, 2], größe: [0.1, 0.25], no: [0, 2]}
    action: 01
    at_least: 0.95
  - name: <b>=1+1</b>
    when: lean < -0.1 and abs(x) < 2
    action: [off]
    at_least: 0.95
budgets:
  - name: off_centre
    cost: abs(x) > 1
    at_most: 5
algorithm:
  lr: 1e-4
  hidden: [8]
resources: {env_runners: 2}
stop: {env_steps: 1.5e6}
seed: 3
"""


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "a.yaml").write_bytes(text.encode())
        return load_experiment(tmp_path / "a.yaml", **options)

    return load


def test_every_key_is_read(load):
    experiment = load(FULL)
    assert [type(constraint) for constraint in experiment.constraints] == [Point, Region, Rule]
    assert (experiment.algorithm.lr, experiment.resources.env_runners, experiment.seed) == (1e-4, 2, 3)
    assert experiment.stop == Stop(env_steps=1_500_000)
    problem = experiment.problem()
    assert problem.observations.names == ("x", "on", "größe", "no")
    assert problem.actions.names == {"off": (0,), "yes": (1,), "left": (0,), "right": (1,)}
    assert problem.fired(np.array([[0, 0, -0.2, 0]])).tolist() == [[False, True]]
    assert pickle.loads(pickle.dumps(experiment)) == experiment


def test_a_definition_may_take_a_built_in_name():
    rule = Rule(when="angle > 5 and x < 1", action=0, at_least=0.9)
    problem = experiment_from(
        {"env": "CartPole-v1", "define": {"angle": "100 * obs[2]"}, "constraints": [rule]}
    ).problem()
    assert problem.fired(np.array([[0, 0, 0.1, 0], [0, 0, 0.01, 0]])).ravel().tolist() == [True, False]


def test_the_way_a_file_is_saved_does_not_matter(load, tmp_path):
    clean = load(FULL)
    as_json = json.dumps(read_yaml(tmp_path / "a.yaml"), indent="\t")
    for text in ("\ufeff" + FULL, FULL.replace("\n", "  \r\n"), f"---\n{FULL}...\n", as_json):
        assert load(text) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("budgets:", "budget:", "line 20: unknown key 'budget'. Did you mean 'budgets'"),
        ("  lr:", "lr:", "line 2[56]: "),
        ("seed: 3", "episodes: 3", "line 29: .*belongs under `stop:`"),
        ("seed: 3", "folder: here", "line 29: unknown key 'folder'"),
        ("  hidden: [8]", "  seed: 8", "line 26: algorithm.seed: .*top level"),
        ("hidden", "hiden", "line 26: algorithm.hiden: unknown key. Did you mean 'hidden'"),
        ("[8]", "[8, true]", "line 26: algorithm.hidden.1: true and false are not numbers"),
        ("lr: 1e-4", "dual: {initial: [0, -1]}", "line 25: algorithm.dual.initial.1: -1 must be greater"),
        ("lr: 1e-4", "dual: {stpe: 1}", "line 25: algorithm.dual.stpe: .*Did you mean 'step'"),
        ("[8]", "8", "line 26: algorithm.hidden: 8 must be a list"),
        ("1e-4", "0,001", "line 25: algorithm.lr: '0,001' must be a number"),
        ("1e-4", "-1", "line 25: algorithm.lr: -1 must be greater than 0"),
        ("1e-4", ".nan", "line 25: algorithm.lr: nan must be "),
        ("lr: 1e-4", "loss: PPO", "line 25: .*Did you mean 'ppo'"),
        ("1.5e6", "1.5", "line 28: stop.env_steps: 1.5 must be a whole number"),
        ("{env_steps: 1.5e6}", "200", "line 28: stop: 200 must be a mapping. For example"),
        ("{env_steps: 1.5e6}", "{}", "line 28: stop: say when to stop"),
        ("seed: 3", "seed: true", "line 29: seed: true and false are not numbers"),
        ("seed: 3", "format: 3\nnovelty: 1", "line 29: format 3 comes from a newer"),
        ("env: CartPole-v1", "", ": env: this key is required"),
        ("env: CartPole-v1", "env: 3", "line 1: env: give a Gymnasium id"),
        ("yes: [1]", "yes: right", "line 4: actions.yes: 'right' must be a whole number"),
        ("at_most: 5", "at_mots: 5", "line 23: .*Did you mean 'at_most'"),
        ("yes\n    at_least: 0.95", "yes\n    at_least: 95", "line 11: .*'catch'.*0.95"),
        ("name: falling", "name: catch", r"line 12: the name 'catch' is used twice \(see line 8\)"),
        ("name: off_centre", "name: catch", "line 21: the name 'catch' is used twice"),
        # These are found only against the environment.
        ("CartPole-v1", "CartPol-v1", "line 1: env: .*Did you mean 'CartPole-v1'"),
        ("sutton_barto_reward", "sutton_reward", "line 2: env_config: .*'sutton_barto_reward'"),
        ("[x, on, ", "[x, ", "line 3: features: 3 names"),
        ("yes: [1]", "yes: [2]", "line 4: actions: yes"),
        ("0.5 * no", "0.5 * noo", "line [56]: .*Did you mean 'no'"),
        ("action: yes", "action: yess", r"line (8|10): .*Did you mean 'yes'"),
        ("lean < -0.1", "laen < -0.1", r"line 1[67]: .*Did you mean 'lean'"),
        ("-0.1 and", "-0.1 &&", r"line 1[67]: .*and"),
        ("abs(x) > 1", '__import__("os")', r"line 2[12]: .*off_centre"),
    ],
)
def test_mistakes_name_the_file_the_line_and_the_fix(load, old, new, message):
    assert old in FULL
    with pytest.raises(InputError, match=f"^[^:]*a.yaml(, )?{message}") as refusal:
        load(FULL.replace(old, new)).problem()
    assert "pydantic" not in str(refusal.value)


@pytest.mark.parametrize("text", ["", "# nothing", "- env", "env = CartPole-v1"])
def test_a_file_without_keys_is_refused(load, text):
    with pytest.raises(InputError, match="needs keys"):
        load(text)


def test_a_missing_file_offers_the_nearest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").touch()
    for name, nearest in [("cartpol", "cartpole"), ("mine.yml", "mine.yaml")]:
        with pytest.raises(InputError, match=f"no such file or preset. Did you mean '{nearest}'"):
            load_experiment(name)


def test_a_folder_does_not_hide_a_preset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cartpole").mkdir()
    assert load_experiment("cartpole").env == "CartPole-v1"


def test_a_dump_loads_back_equal(load):
    experiment = load(FULL)
    text = dump_experiment(experiment)
    assert load(text) == experiment != load(FULL.replace("seed: 3", "seed: 4"))
    assert text.startswith("format: 2\n")
    assert f"numpy: {np.__version__}" in text
    assert "code_folder" not in text


def test_code_beside_the_file_is_found_from_a_dump_elsewhere(load, tmp_path):
    (tmp_path / "my_pole.py").write_text("from gymnasium.envs.classic_control import CartPoleEnv as Pole")
    (tmp_path / "my_rules.py").write_text("def right_of_centre(observation): return observation[0] > 0")
    rule = "constraints: [{name: r, when: {call: 'my_rules:right_of_centre'}, action: left, at_least: 0.9}]"
    experiment = load(f"env: my_pole.py:Pole\n{rule}\nstop: {{episodes: 1}}")
    run = tmp_path / "run"
    run.mkdir()
    (run / "experiment.yaml").write_text(dump_experiment(experiment))
    assert load_experiment(run / "experiment.yaml") == experiment
    code = """
import sys, numpy
from rllib_ntk.experiment.loading import load_experiment
problem = load_experiment("experiment.yaml").problem()
print(problem.fired(numpy.eye(4)).sum(), {"torch", "ray", "highway_env"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=run, text=True).strip() == "1 set()"


def test_python_gives_classes_and_declarations_and_no_stop(load):
    budget = Budget("far", cost="abs(x) > 1", at_most=5)
    config = {"sutton_barto_reward": np.True_}
    experiment = experiment_from({"env": CartPoleEnv, "env_config": config, "budgets": (budget,)})
    again = load(dump_experiment(experiment), needs_stop=False)
    assert again.budgets == [budget]
    assert type(again.make_env().unwrapped) is CartPoleEnv


def test_an_id_registered_by_a_script_is_stored_as_its_class(load, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", CartPoleEnv, max_episode_steps=1))
        text = dump_experiment(experiment_from({"env": "Mine-v0"}))
    env = load(text, needs_stop=False).make_env()
    env.reset()
    assert env.step(0)[3] is True


@pytest.mark.parametrize(
    "keys",
    [
        {"env": lambda: CartPoleEnv()},
        {"env_config": {"model": object()}},
        {"constraints": [Rule("r", when=lambda _: True, action=0, at_least=0.9)]},
    ],
)
def test_what_cannot_be_saved_is_refused(keys):
    with pytest.raises(InputError, match="cannot be saved"):
        dump_experiment(experiment_from({"env": "CartPole-v1"} | keys))


PIECES = st.sampled_from(
    [*"[]{}:,-&*!|>'\"#%?\t\n ", "null", "true", "1e999", "9" * 400, "<<: ", "[[1]]", "{1: 1}"]
)
EDITS = st.lists(
    st.tuples(st.integers(0, len(FULL)), st.integers(0, 12), PIECES | st.text(max_size=3)), max_size=3
)


def edited(edits):
    text = FULL
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    return text


@settings(derandomize=True, deadline=None, max_examples=300)
@given(EDITS.map(edited) | st.text())
def test_any_text_gives_an_experiment_or_a_message(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzz.yaml"
    path.write_bytes(text.encode())
    try:
        experiment = load_experiment(path)
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert isinstance(experiment, Experiment)
        path.write_bytes(dump_experiment(experiment).encode())
        assert load_experiment(path) == experiment
