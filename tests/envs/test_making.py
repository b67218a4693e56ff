import pickle
import subprocess
import sys

import cloudpickle
import gymnasium
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec

from rllib_ntk.envs.making import import_path, make_env, portable
from rllib_ntk.errors import InputError

TANK = """
import gymnasium
from tank_physics import LEVEL

class Tank(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(100)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, extra=0):
        self.level = LEVEL + extra

    def reset(self, seed=None, options=None):
        return self.level, {}
"""


class SixValues(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, 2.0, 3.0, False, False, {"kept": 4}


def write_tank(folder, level, more=""):
    folder.mkdir(exist_ok=True)
    (folder / "tank.py").write_text(TANK + more)
    (folder / "tank_physics.py").write_text(f"LEVEL = {level}")
    return folder


@pytest.fixture
def register(monkeypatch):
    return lambda spec: monkeypatch.setitem(gymnasium.registry, spec.id, spec)


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        "gymnasium:CartPole-v1",
        "gymnasium.envs.classic_control:CartPoleEnv",
        CartPoleEnv,
        gymnasium.spec("CartPole-v1"),
        lambda **keywords: CartPoleEnv(**keywords),
    ],
)
def test_every_form_steps_as_gymnasium_does(env):
    ours = make_env(env, {"sutton_barto_reward": True})
    theirs = gymnasium.make("CartPole-v1", sutton_barto_reward=True)
    assert ours.reset(seed=1)[0].tolist() == theirs.reset(seed=1)[0].tolist()
    step, expected = ours.step(1), theirs.step(1)
    assert (step[0].tolist(), *step[1:]) == (expected[0].tolist(), *expected[1:])


def test_the_time_limit_is_kept_and_the_checkers_are_not():
    env = make_env("CartPole-v1", {})
    assert env.spec.max_episode_steps == 500
    assert "Checker" not in str(env) and "OrderEnforcing" not in str(env)
    assert make_env("CartPole-v1", {"max_episode_steps": 200}).spec.max_episode_steps == 200


def test_render_mode_is_passed_on():
    assert make_env("CartPole-v1", {}, render_mode="rgb_array").render_mode == "rgb_array"


def test_six_values_become_five_under_a_time_limit(register):
    register(EnvSpec("Six-v0", SixValues, max_episode_steps=2))
    env = make_env("Six-v0", {})
    env.reset()
    assert env.step(0) == (1, 2.0, False, False, {"kept": 4, "cost": 3.0})
    assert env.step(0)[3] is True


def test_an_rllib_style_constructor_gets_one_dict():
    class OneDict(SixValues):
        def __init__(self, config):
            self.config = config

    assert make_env(OneDict, {"size": 3}).unwrapped.config == {"size": 3}


def test_files_and_their_siblings_with_the_same_names_stay_apart(tmp_path):
    folders = [write_tank(tmp_path / "a b", 1), write_tank(tmp_path / "c", 2)]
    envs = [make_env("tank.py:Tank", {"extra": 10}, folder) for folder in [*folders, folders[0]]]
    assert [pickle.loads(pickle.dumps(env)).reset()[0] for env in envs] == [11, 12, 11]


def test_a_module_beside_the_experiment_may_register_an_id(tmp_path):
    write_tank(tmp_path, 7, "gymnasium.register('BesideTank-v0', Tank, max_episode_steps=3)")
    env = make_env("tank:BesideTank-v0", {}, tmp_path)
    del gymnasium.registry["BesideTank-v0"]
    assert (env.reset()[0], env.spec.max_episode_steps) == (7, 3)


def test_portable_forms_work_in_a_process_that_knows_nothing(tmp_path, register):
    folder = write_tank(tmp_path / "code", 5)
    tank = type(make_env("tank.py:Tank", {}, folder).unwrapped)
    register(EnvSpec("DriverTank-v0", tank, kwargs={"extra": 1}))
    forms = [portable(env, folder) for env in ("tank.py:Tank", "tank:Tank", tank, "DriverTank-v0")]
    code = (
        "import pickle, sys; from rllib_ntk.envs.making import make_env;"
        "print([make_env(env, {}).reset()[0] for env in pickle.load(sys.stdin.buffer)])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], input=cloudpickle.dumps(forms), cwd=tmp_path, capture_output=True
    )
    assert done.stdout.strip() == b"[5, 5, 5, 6]", done.stderr


def test_import_paths():
    assert import_path(CartPoleEnv) == "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
    assert import_path(gymnasium.spec("CartPole-v1")) == "CartPole-v1"
    assert import_path(lambda: CartPoleEnv()) is None


def test_a_class_in_the_running_script_is_named_by_its_file(tmp_path):
    main = """
if __name__ == "__main__":
    from rllib_ntk.envs.making import import_path, make_env
    assert type(make_env(import_path(Tank), {}).unwrapped) is Tank
    print(import_path(Tank))
"""
    write_tank(tmp_path, 9, main)
    path = subprocess.check_output([sys.executable, "tank.py"], cwd=tmp_path, text=True).strip()
    assert path == f"{tmp_path.resolve() / 'tank.py'}:Tank"
    assert make_env(path, {}).reset()[0] == 9


@pytest.mark.parametrize("config", [{"vehicles_count": 2}, {"config": {"vehicles_count": 2}}])
def test_highway_settings_are_flat_or_nested(config):
    assert len(make_env("highway-fast-v0", config).unwrapped.road.vehicles) == 3


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("LunarLander-v2", {}, "Did you mean 'LunarLander-v3'"),
        ("LunarLander-v3", {"gravty": -5}, "no setting 'gravty'. Did you mean 'gravity'"),
        ("LunarLander-v3", {"enable_wind": "no"}, "true or false"),
        ("LunarLander-v3", {"gravity": 5}, "gravity"),
        ("CartPole-v1", {"max_episode_steps": 0}, "whole number"),
        ("gymnasim:CartPole-v1", {}, "no module 'gymnasim'.*Did you mean 'gymnasium'"),
        ("tnak.py:Tank", {}, "no file .*Did you mean 'tank.py'"),
        ("tank.py:Tnak", {}, "Did you mean 'Tank'"),
        ("tank.py", {}, "tank.py:MyEnv"),
        ("broken.py:Env", {}, r"ZeroDivisionError.*broken.py, line 2"),
        ("builtins:dict", {}, "must give a gymnasium.Env"),
        (gymnasium.Env, {}, "self.observation_space"),
        (lambda size, depth: None, {"depth": 2}, "needs 'size'"),
        (SixValues(), {}, "Give a class"),
        ("highway-fast-v0", {"lane_count": 2}, "Did you mean 'lanes_count'"),
        ("highway-fast-v0", {"config": {"lane_count": 2}}, "Did you mean 'lanes_count'"),
        ("highway-fast-v0", {"observation": {"vehicles_count": 3}}, "type: Kinematics"),
        ("highway-fast-v0", {"action": {"lateral": False}}, "type: DiscreteMetaAction"),
        ("highway-fast-v0", {"observation": {"type": "Kinematics", "normalise": False}}, "'normalize'"),
        ("highway-fast-v0", {"observation": {"type": "Kinematic"}}, "Unknown observation type"),
    ],
)
def test_mistakes_are_refused_with_the_fix(tmp_path, env, config, message):
    write_tank(tmp_path, 1)
    (tmp_path / "broken.py").write_text("\n1 / 0")
    with pytest.raises(InputError, match=message):
        make_env(env, config, tmp_path)


def test_annotations_may_name_types_that_were_never_imported():
    def make(steps: Unimported = 5) -> Unimported:  # noqa: F821
        return gymnasium.make("CartPole-v1", max_episode_steps=steps)

    assert make_env(make, {"steps": 7}).spec.max_episode_steps == 7


def test_without_box2d_the_message_has_the_command():
    code = "import sys; sys.modules['Box2D'] = None; from rllib_ntk.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "check", "lunar-lander"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "--no-build-isolation box2d-py" in done.stderr
