"""Remote runners and learners, as real processes. Each takes seconds to start, so the tests share them."""

import os
import signal
import time

import numpy as np
import pytest
import ray
import tree
from pyarrow import fs
from ray import tune

from rllib_ntk import ConstrainedPG, EnvironmentFault, InputError
from rllib_ntk.rllib.evaluating import remote_player
from rllib_ntk.rllib.learner import interface_of
from rllib_ntk.rllib.training import train
from rllib_ntk.runs.evaluation import evaluate_run
from rllib_ntk.storage.folder import RunFolder
from tests.rllib.on_track import ENDLESS, assert_rows_are_whole, config, experiment, record, resets

EXACT = ENDLESS | {"algorithm.precision": "float64"}


def on_each(actors, function):
    return ray.get([actor.__ray_call__.remote(function) for actor in actors])


def kill(actor):
    os.kill(*on_each([actor], lambda worker: os.getpid()), signal.SIGKILL)


def trained(algo, updates):
    for _ in range(updates):
        algo.train()
    algo.save_run()
    return record(algo.run_folder)


@pytest.fixture(scope="class")
def notes(tmp_path_factory):
    return tmp_path_factory.mktemp("notes")


@pytest.fixture(scope="class")
def algo(request, ray_session, notes):
    algo = config(notes / "run", request.cls.overrides | {"env_config.notes": str(notes)}).build_algo()
    yield algo
    algo.stop()


class TestTwoLearners:
    overrides = EXACT | {"resources.learners": 2}

    @pytest.mark.parametrize("steps", [64, 65, 1], ids=["even shares", "uneven shares", "an empty share"])
    def test_they_make_the_same_step_as_one(self, algo, steps, tmp_path):
        alone = config(tmp_path, EXACT).build_algo()
        alone.train()
        alone.train()
        start = alone.get_state()
        algo.set_state(start)
        alone.set_state(start)
        # Weights that break a constraint, so that the kernel has work to do whatever the batch says.
        bias = [name for name in start["learner"]["policy"] if name.endswith("bias")][-1]
        broken = alone.policy.weights() | {bias: np.array([-3.0, 3.0])}
        batch, states = alone.env_runner.sample(num_timesteps=steps), []
        for workers in alone.workers, algo.workers:
            workers.load_weights(broken)
            figures, _ = workers.learners.call("learn", rollout=batch)
            assert figures["rounds"] > 0
            assert figures["memory"] > 0 and figures["worst_margin"] >= 0
            state = workers.state()["learner"]
            assert state["enforcer"]["duals"][0] > start["learner"]["enforcer"]["duals"][0]
            states.append(
                [state["policy"], state["agent"]["optimiser"], state["agent"]["value_function"]["critics"]]
            )
        tree.map_structure(lambda one, two: np.testing.assert_allclose(two, one, rtol=0, atol=1e-6), *states)
        assert not np.allclose(states[0][0][bias], broken[bias])
        alone.stop()

    def test_they_are_identical_after_50_updates(self, algo):
        trained(algo, 50)
        states = on_each(algo.workers.learners.actors, lambda learner: learner.trainer_state())
        np.testing.assert_equal(*states)
        np.testing.assert_equal(states[0]["policy"], algo.policy.weights())

    def test_after_one_is_killed_the_run_goes_on_as_it_would_have(self, algo, no_timed_checkpoints):
        start = algo.get_state()
        expected = trained(algo, 3)
        algo.set_state(start)
        algo.train()
        kill(algo.workers.learners.actors[1])
        np.testing.assert_equal(trained(algo, 3), expected)
        assert_rows_are_whole(algo.run_folder)

    def test_a_failure_on_one_stops_both_with_its_message(self, algo):
        def failing_loss(*_):
            raise ArithmeticError("only the second learner fails")

        algo.train()
        actors = algo.workers.learners.actors
        on_each(actors[1:], lambda learner: setattr(learner.trainer.agent, "surrogate", failing_loss))
        with pytest.raises(ArithmeticError, match="only the second learner fails"):
            algo.train()
        for actor in actors:
            with pytest.raises(ray.exceptions.RayActorError):
                on_each([actor], repr)


class TestTwoRunners:
    overrides = ENDLESS | {"resources.env_runners": 2}

    def test_one_that_is_killed_comes_back_with_new_seeds_and_no_update_is_short(self, algo, notes):
        trained(algo, 2)
        kill(algo.workers.runners.actors[2])
        trained(algo, 3)
        assert_rows_are_whole(algo.run_folder)
        assert len({reset["pid"] for reset in resets(notes)} - {os.getpid()}) == 3
        assert len({reset["seed"] for reset in resets(notes)}) == len(resets(notes))

    def test_they_resume_exactly(self, algo):
        start = algo.get_state()
        expected = trained(algo, 2)
        algo.set_state(start)
        np.testing.assert_equal(trained(algo, 2), expected)

    def test_one_that_hangs_is_restarted(self, algo, notes, monkeypatch, caplog):
        monkeypatch.setenv("RLLIB_NTK_HANG_SECONDS", "3")
        (pid,) = on_each([algo.workers.runners.actors[1]], lambda runner: os.getpid())
        (notes / f"hang.{pid}").touch()
        trained(algo, 2)
        assert "Runner 1 gave no answer" in caplog.text
        assert_rows_are_whole(algo.run_folder)

    def test_a_slow_one_is_given_fewer_steps(self, algo, notes):
        (pid,) = on_each([algo.workers.runners.actors[2]], lambda runner: os.getpid())
        (notes / f"slow.{pid}").touch()
        trained(algo, 4)
        assert algo.workers._shares.of(65) == {1: 49, 2: 16}
        (notes / f"slow.{pid}").unlink()
        trained(algo, 1)
        assert algo.workers._shares.of(65) == {1: 33, 2: 32}
        assert_rows_are_whole(algo.run_folder)

    def test_an_environments_error_is_reported_and_not_retried(self, algo, notes):
        actors = algo.workers.runners.actors.values()
        before = on_each(actors, lambda runner: os.getpid())
        (notes / "raise").touch()
        with pytest.raises(EnvironmentFault, match=r"^episode \d+, step \d+: .* the wheel came off"):
            algo.train()
        (notes / "raise").unlink()
        assert on_each(actors, lambda runner: os.getpid()) == before

    def test_an_environment_that_keeps_killing_its_process_ends_the_run(self, algo, notes, monkeypatch):
        monkeypatch.setattr("rllib_ntk.cluster.remote.MAX_RESTARTS", 0)
        (notes / "crash").touch()
        with pytest.raises(EnvironmentFault, match="may be crashing its process"):
            algo.train()


class TestAnOffPolicyLearnerBesideItsRunner:
    overrides = ENDLESS | {
        "resources.env_runners": 1,
        "algorithm.loss": "off_policy",
        "algorithm.minibatch": 16,
        "algorithm.replay_ratio": 0.2,
    }

    def test_the_runner_samples_while_the_learner_learns(self, algo, notes, monkeypatch):
        trained(algo, 1)
        learner, before = algo.workers.learners.local, len(resets(notes))
        learn = learner.learn

        def learn_once_the_runner_has_moved(**keywords):
            deadline = time.monotonic() + 60
            while len(resets(notes)) == before:
                assert time.monotonic() < deadline
                time.sleep(0.05)
            return learn(**keywords)

        monkeypatch.setattr(learner, "learn", learn_once_the_runner_has_moved)
        result = algo.train()
        assert result["worst_margin"] >= 0 and (
            result["env_steps"],
            learner.trainer.lagrangian.env_steps,
        ) == (130, 65)

    def test_it_resumes_exactly(self, algo):
        trained(algo, 1)
        start = algo.get_state()
        expected = trained(algo, 3)
        algo.set_state(start)
        np.testing.assert_equal(trained(algo, 3), expected)
        assert_rows_are_whole(algo.run_folder)

    def test_without_the_runner_it_catches_up_and_holds_each_step_once(self, algo, tmp_path):
        alone = config(tmp_path, self.overrides | {"resources.env_runners": 0}).build_algo()
        alone.set_state(algo.get_state())
        steps, trainer = alone.train()["env_steps"], alone.workers.learners.local.trainer
        assert trainer.lagrangian.env_steps == trainer.agent.replay.columns["is_step"].sum() == steps
        alone.stop()


def test_evaluate_plays_on_runners(ray_session, tmp_path):
    train(experiment({"env_config.notes": str(tmp_path)}), tmp_path / "run")
    file = tmp_path / "run" / "experiment.yaml"  # the saved policy's rule must be played, and not this one
    assert file.read_text().count("x < -0.5") == 1
    file.write_text(file.read_text().replace("x < -0.5", "x < 1"))
    with remote_player(tmp_path / "run", 2, None) as player:
        found = evaluate_run(tmp_path / "run", 400, player=player)
    played = resets(tmp_path)[-400:]
    assert len({reset["pid"] for reset in played} - {os.getpid()}) == 2
    assert len({reset["seed"] for reset in played}) == found["episodes"] == 400
    here = evaluate_run(tmp_path / "run", 400)
    assert found["mean_return"] == pytest.approx(here["mean_return"], abs=1.5)
    assert found["guard_rate"] == pytest.approx(here["guard_rate"], abs=0.1)


def test_a_runner_that_cannot_make_its_environment_says_why(ray_session, tmp_path):
    (tmp_path / f"licence.{os.getpid()}").touch()
    with pytest.raises(EnvironmentFault, match=r"runner 1 cannot start: .*no licence for this process"):
        config(tmp_path / "run", {"resources.env_runners": 1, "env_config.notes": str(tmp_path)}).build_algo()


@pytest.mark.parametrize(
    ("resources", "missing"),
    [({"env_runners": 10_000}, "10000 CPU"), ({"learners": 128, "gpus_per_learner": 1}, "128 GPU")],
)
def test_resources_that_are_not_there_are_refused_at_once(ray_session, tmp_path, resources, missing):
    greedy = config(tmp_path, {"resources": resources})
    with pytest.raises(InputError, match=f"needs {missing}"):
        greedy.build_algo()
    with pytest.raises(InputError, match=f"needs .*{missing[-3:]}"):
        ConstrainedPG.default_resource_request(greedy.to_dict())


def test_a_tune_trial_with_remote_workers_leaves_a_run_folder_in_a_bucket(ray_session, tmp_path):
    bucket = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    (result,) = tune.Tuner(
        ConstrainedPG,
        param_space=config(None, {"resources.env_runners": 1, "resources.learners": 1}),
        run_config=tune.RunConfig(storage_path="trials", storage_filesystem=bucket, verbose=0),
    ).fit()
    assert result.error is None and RunFolder(tmp_path / result.path).summary()["finished"]
    assert_rows_are_whole(tmp_path / result.path)


def test_learners_talk_on_the_interface_that_has_the_nodes_address():
    assert interface_of("127.0.0.1") in ("lo", "lo0") and interface_of("192.0.2.1") is None
