import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback

from rllib_ntk import ConstrainedPG, ConstrainedPGConfig, EnvironmentFault, InputError, Rule, load_policy
from rllib_ntk.runs.evaluation import evaluate_run
from rllib_ntk.storage.folder import RunFolder
from tests.rllib.on_track import FILE, assert_same_run, config, table


def to_the_end(algo):
    while not algo.done:
        algo.train()
    algo.stop()
    return algo.run_folder


def test_the_seed_decides_the_run(unbroken_run, tmp_path):
    assert_same_run(to_the_end(config(tmp_path / "same").build_algo()), unbroken_run)
    other = to_the_end(config(tmp_path / "other", {"seed": 1}).build_algo())
    assert table(other, "episodes.csv") != table(unbroken_run, "episodes.csv")


def test_a_run_that_is_stopped_and_resumed_equals_one_that_was_not(unbroken_run, tmp_path):
    to_the_end(config(tmp_path, {"stop.env_steps": 130}).build_algo())
    assert_same_run(to_the_end(config(tmp_path).run(resume=True).build_algo()), unbroken_run)
    last = table(tmp_path, "updates.csv")[-1]
    assert float(last["multiplier/ahead"]) > 0 and int(last["memory"]) > 0 and last["worst_margin"]
    np.testing.assert_equal(load_policy(tmp_path).weights(), load_policy(unbroken_run).weights())


def test_rllib_checkpoints_restore_into_a_live_algorithm_and_a_new_one(unbroken_run, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path / "results"))
    monkeypatch.chdir(tmp_path)
    algo = config("run").build_algo()
    algo.train()
    algo.save("saved")
    algo.train()
    algo.restore("saved")
    assert algo.train()["training_iteration"] == 2
    assert_same_run(to_the_end(algo), unbroken_run)
    assert_same_run(to_the_end(ConstrainedPG.from_checkpoint("saved")), unbroken_run)


def test_an_environments_error_leaves_the_last_checkpoint_to_go_on_from(
    unbroken_run, tmp_path, no_timed_checkpoints
):
    algo = config(tmp_path / "run", {"env_config.notes": str(tmp_path)}).build_algo()
    algo.train()
    algo.save_run()
    algo.train()
    (tmp_path / "raise").touch()
    with pytest.raises(EnvironmentFault, match="the wheel came off"):
        algo.train()
    assert RunFolder(tmp_path / "run").last_checkpoint()["progress"]["updates"] == 1
    (tmp_path / "raise").unlink()
    assert_same_run(to_the_end(algo), unbroken_run)


def test_weights_move_between_algorithms(tmp_path):
    source, target = config(tmp_path / "a").build_algo(), config(tmp_path / "b", {"seed": 1}).build_algo()
    source.train()
    target.set_weights(source.get_weights())
    np.testing.assert_equal(target.get_weights(), source.get_weights())
    np.testing.assert_equal(target.get_state()["learner"]["policy"], source.policy.weights())
    outputs = target.get_module().forward_inference({"obs": torch.tensor([[1.5, 0.0]])})
    assert outputs["action_dist_inputs"].softmax(1)[0, 0] >= 0.9
    source.stop()
    target.stop()


def test_callbacks_and_evaluation_do_not_change_the_run(unbroken_run, tmp_path):
    seen = []

    class Watcher(RLlibCallback):
        def on_evaluate_end(self, *, evaluation_metrics, **_):
            seen.append(evaluation_metrics["env_runners"]["num_episodes"])

    watched = (
        config(tmp_path)
        .callbacks(Watcher, on_train_result=lambda result, **_: seen.append("evaluation" in result))
        .evaluation(evaluation_interval=3, evaluation_duration=4)
    )
    assert_same_run(to_the_end(watched.build_algo()), unbroken_run)
    assert seen == [False, False, 4, True] * 2


def test_the_config_survives_a_dict_and_a_copy(tmp_path):
    original = config(tmp_path).training(gamma=0.5, clip_param=0.1).env_runners(num_env_runners=3)
    for copied in ConstrainedPGConfig().update_from_dict(original.to_dict()), original.copy():
        assert copied.to_experiment() == original.to_experiment()
    assert original.to_experiment().algorithm.clip == 0.1


def test_an_environment_from_tunes_registry_trains_but_is_not_recorded(tmp_path):
    tune.register_env(
        "short-pole", lambda given: gymnasium.make("CartPole-v1", max_episode_steps=given["steps"])
    )
    registered = ConstrainedPGConfig().environment("short-pole", env_config={"steps": 3})
    algo = registered.training(batch_steps=48).run(out=tmp_path).build_algo()
    assert algo.train()["env_runners"]["episode_len_mean"] == algo.evaluate()["mean_length"] == 3
    algo.stop()
    assert load_policy(tmp_path).probs([[0, 0, 0, 0]]).shape == (1, 2)
    with pytest.raises(InputError, match="got its environment from Python"):
        evaluate_run(tmp_path)


def test_a_lambda_in_a_constraint_is_refused_before_training(tmp_path):
    rule = Rule("odd", when=lambda observation: True, action=0, at_least=0.5)
    with pytest.raises(InputError, match="cannot be saved"):
        config(tmp_path).constraints([rule]).build_algo()
    assert not RunFolder(tmp_path).holds_a_run()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(InputError, match="sees no GPU"):
        config(tmp_path, {"resources.gpus_per_learner": 1}).build_algo()


def test_a_script_holds_its_folder_until_it_exits_and_need_not_call_stop(unbroken_run, tmp_path):
    script = (
        "import sys, ray, rllib_ntk\n"
        "algo = rllib_ntk.ConstrainedPGConfig.from_file(sys.argv[1]).run(out=sys.argv[2]).build_algo()\n"
        "algo.train(); algo.train(); print(ray.is_initialized(), flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", script, FILE, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "False\n"
        with pytest.raises(InputError, match="being written by another process"):
            config(tmp_path).run(resume=True).build_algo()
    assert process.returncode == 0 and RunFolder(tmp_path).summary()["updates"] == 2
    algo = config(tmp_path).run(resume=True).build_algo()
    np.testing.assert_equal(load_policy(tmp_path).weights(), algo.policy.weights())
    assert_same_run(to_the_end(algo), unbroken_run)
