from pathlib import Path

import pytest

from rllib_ntk.errors import InputError
from rllib_ntk.experiment.sweep import load_sweep
from rllib_ntk.rllib.tuning_search import drawn_settings

SHIPPED = Path(__file__).parents[2] / "tune_configs"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "sweep.yaml").write_text(text)
        return load_sweep(tmp_path / "sweep.yaml")

    return load


@pytest.mark.parametrize("name", ["seeds", "dual_schedules", "dual_pbt", "hyperparameters"])
def test_a_shipped_sweep_loads_and_has_several_trials(name):
    sweep = load_sweep(SHIPPED / f"{name}.yaml")
    assert 1 < len(drawn_settings(sweep)) * len(sweep.seeds) <= 20


def test_a_grid_is_crossed_with_draws_that_are_the_same_each_time(load):
    text = """
    experiment: cartpole
    set: {stop.env_steps: 10, algorithm.epochs: 3}
    samples: 3
    search:
      algorithm.hidden: [[8], [8, 8]]
      algorithm.lr: {log_uniform: [1e-4, 1e-2]}
      constraints.falling_left.at_least: {choice: [0.8, 0.9]}
    """
    sweep = load(text)
    settings = drawn_settings(sweep)
    assert settings == drawn_settings(load(text))
    assert [setting["algorithm.hidden"] for setting in settings] == [[8], [8, 8]] * 3
    assert (
        len({setting["algorithm.lr"] for setting in settings if 1e-4 < setting["algorithm.lr"] < 1e-2}) == 6
    )
    experiment = sweep.experiment(settings[1], seed=7)
    assert (experiment.algorithm.hidden, experiment.algorithm.epochs, experiment.seed) == ([8, 8], 3, 7)
    assert (experiment.stop.env_steps, experiment.stop.episodes) == (10, None)
    assert experiment.constraints[1].at_least in (0.8, 0.9)


def test_an_experiment_file_is_found_beside_the_sweep(load, tmp_path):
    (tmp_path / "mine.yaml").write_text("{env: Acrobot-v1, stop: {episodes: 1}, seed: 4}")
    sweep = load("experiment: mine.yaml")
    assert (sweep.base.env, sweep.seeds, drawn_settings(sweep)) == ("Acrobot-v1", [4], [{}])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seed: [1]", "Did you mean 'seeds'"),
        ("seeds: 3", "valid list"),
        ("seeds: [1, true]", "seeds.1: True"),
        ("seeds: [1, 1]", "listed twice"),
        ("set: {algorithm.lrr: 1}", "Did you mean 'lr'"),
        ("search: {algorithm.lr: [0.1, -1]}", "algorithm.lr: -1"),
        ("search: {algorithm.dual.stepp: [1]}", "Did you mean 'step'"),
        ("search: {algorithm.lr: 0.1}", "not a search space"),
        ("search: {algorithm.lr: []}", "not a search space"),
        ("search: {algorithm.lr: {loguniform: [1, 2]}}", "log_uniform"),
        ("search: {algorithm.lr: {log_uniform: [0, 1]}}", "0 < low < high"),
        ("search: {algorithm.gamma: {uniform: [0.5, 1.001]}}", "algorithm.gamma: 1.001"),
        ("search: {algorithm.epochs: {uniform: [1, 5]}}", "whole number"),
        ("search: {seed: [1, 2]}", "under `seeds`"),
        ("search: {constraints.falling_left.action: [left, up]}", "'up'"),
        ("samples: 4", "nothing in `search` is drawn"),
        ("search: {algorithm.lr: {uniform: [1, 2]}}\nsamples: 1000000000", "over the limit"),
        ("scheduler: asha", "kind: asha"),
        ("scheduler: {kind: asha}", "env_steps: this key is required"),
        ("scheduler: {kind: pbt, env_steps: 5}", "needs a `search`"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, line, message):
    with pytest.raises(InputError, match=r"sweep\.yaml, line 2") as caught:
        load(f"experiment: cartpole\n{line}")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a sweep"),
        ("env: CartPole-v1", "not a sweep"),
        ("experiment: cartpol", "Did you mean 'cartpole'"),
        ("experiment: {env: CartPole-v1}", "say when trials stop"),
        ("experiment:\n  env: CartPole-v1\n  stopp: 3", "line 3: unknown key 'stopp'"),
    ],
)
def test_a_sweep_needs_a_whole_experiment(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)
