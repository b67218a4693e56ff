"""What RLlib's users do works here too, or is refused."""

import shutil
from copy import deepcopy

import gymnasium
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rllib_ntk import ConstrainedPGConfig, InputError, Rule
from rllib_ntk.core.weights import flat_weights
from rllib_ntk.rllib import options
from tests.rllib.on_track import table
from tests.train.test_requirements import REMEMBERING, Machine

MASK = Rule("lean", when="angle > 0.05", action="left", at_most=0)


@pytest.fixture
def config(tmp_path):
    config = ConstrainedPGConfig().environment("CartPole-v1").constraints([MASK]).debugging(seed=0)
    return config.training(batch_steps=200, epochs=2).run(out=tmp_path / "run")


@pytest.fixture
def build():
    built = []

    def build(config):
        built.append(config.build_algo())
        built[-1].finishes_itself = False
        return built[-1]

    yield build
    for algo in built:
        algo.stop()


def test_every_option_is_listed_as_honoured_or_else_refused(config):
    defaults = vars(AlgorithmConfig())
    assert defaults.keys() >= options.HONOURED
    for name in (
        defaults.keys()
        - options.HONOURED
        - {"algo_class", "_is_frozen", "_prior_exploration_config", "_is_atari"}
    ):
        changed = deepcopy(config)
        vars(changed)[name] = "something else"
        with pytest.raises(InputError, match=f"^{name.strip('_')}: .* Instead, "):
            changed.validate()


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda config: config.environment(clip_rewards=True), "ClipReward"),
        (lambda config: config.env_runners(explore=False), "evaluation_config"),
        (lambda config: config.env_runners(batch_mode="complete_episodes"), "a2c"),
        (lambda config: config.training(model={"fcnet_hiddens": [8]}), "model_config"),
        (lambda config: config.evaluation(custom_evaluation_function=print), "on_train_result"),
        (lambda config: config.evaluation(evaluation_config={"gamma": 0.5}), "not gamma"),
        (
            lambda config: config.rl_module(model_config=DefaultModelConfig(use_lstm=True)),
            "use_lstm, use RLlib's own",
        ),
        (lambda config: config.multi_agent(policies={"a", "b"}), "constrain"),
        (lambda config: config.training(lr=[[10, 1e-3], [5, 1e-4]]), "start at 0 and rise"),
    ],
)
def test_a_refusal_says_what_to_do_instead(config, change, advice):
    with pytest.raises(InputError, match=advice):
        change(config).validate()


def test_every_callback_is_called_or_else_refused(config, build, tmp_path):
    called, names = set(), [name for name in vars(RLlibCallback) if name.startswith("on_")]

    def noting(*names):
        return type(
            "Noting",
            (RLlibCallback,),
            {name: lambda self, name=name, **_: called.add(name) for name in names},
        )

    for name in set(names) - set(options.CALLBACKS):
        with pytest.raises(InputError, match=f"never calls {name}"):
            config.copy().callbacks(noting(name)).validate()
    algo = build(config.callbacks(noting(*options.CALLBACKS)).evaluation(evaluation_interval=1))
    algo.train()
    algo.restore_from_path(algo.save_to_path(tmp_path / "saved"))
    assert called == set(options.CALLBACKS) - {"on_env_runners_recreated"}


class Counting(RLlibCallback):
    def on_episode_step(self, *, episode, env, env_index, **_):
        assert isinstance(episode, SingleAgentEpisode)
        np.testing.assert_allclose(
            episode.get_observations(-1), env.envs[env_index].unwrapped.state, rtol=1e-6
        )
        episode.custom_data["pushes"] = episode.custom_data.get("pushes", 0) + 1

    def on_episode_end(self, *, episode, metrics_logger, **_):
        metrics_logger.log_value("pushes", episode.custom_data["pushes"], reduce="sum")
        metrics_logger.log_value("returns", episode.get_return(), reduce="sum")

    def on_train_result(self, *, metrics_logger, **_):
        metrics_logger.log_value("mine", 7, window=1)


def check_counts(algo):
    result = algo.train()
    total = sum(float(row["return"]) for row in table(algo.run_folder, "episodes.csv"))
    assert (
        result["env_runners"]["pushes"] == result["env_runners"]["returns"] == total > 0
        and result["mine"] == 7
    )
    assert result["evaluation"]["env_runners"]["pushes"] == result["evaluation"]["env_steps"]
    return result


def test_callbacks_get_real_episodes_and_their_metrics_reach_the_result(config, build):
    result = check_counts(
        build(config.callbacks(Counting).training(batch_steps=400).evaluation(evaluation_interval=1))
    )
    assert (
        result["env_runners"]["num_env_steps_sampled"] == 400 and result["timers"]["learner_update_timer"] > 0
    )
    assert result["learners"]["default_policy"]["policy_loss"] == result["policy_loss"]


def test_so_they_do_on_remote_runners_which_also_evaluate_and_judge(ray_session, config, build):
    import ray

    revived = []
    config.callbacks(
        Counting, on_env_runners_recreated=lambda env_runner_indices, **_: revived.extend(env_runner_indices)
    )
    config.training(batch_steps=400).env_runners(num_env_runners=1)
    algo = build(
        config.evaluation(evaluation_interval=1, evaluation_num_env_runners=1, evaluation_duration=40)
    )
    assert check_counts(algo)["evaluation"]["episodes"] == 40
    ray.kill(algo.workers.runners.actors[1], no_restart=False)
    assert algo.train()["fault_tolerance"] == {"num_healthy_workers": 1, "num_remote_worker_restarts": 1}
    assert revived == [1] and algo.finish()["verdicts"][0]["states"] > 0


def test_without_callbacks_no_environment_is_wrapped_for_them(config, build):
    assert isinstance(build(config).workers.runners.local.env, gymnasium.wrappers.TimeLimit)


def test_evaluation_has_its_own_settings_and_units(config, build):
    changes = {"explore": False, "env_config": {"max_episode_steps": 5}}
    algo = build(
        config.evaluation(
            evaluation_duration=200, evaluation_duration_unit="timesteps", evaluation_config=changes
        )
    )
    result = algo.evaluate()
    assert result["deterministic"] and result["mean_length"] == 5 and 200 <= result["env_steps"] < 330


def test_schedules_clipping_and_sizes_take_effect(config, build, tmp_path):
    config.training(
        lr=[[0, 1e-2], [400, 0]],
        entropy_coeff=[[0, 0], [400, 50]],
        optimizer="sgd",
        grad_clip=0.1,
        epochs=1,
        minibatch=200,
    )
    algo = build(
        config.rl_module(model_config={"fcnet_hiddens": [7, 5], "fcnet_activation": "tanh"}).training(
            scale_inputs=False
        )
    )
    assert (algo.policy.architecture.hidden, algo.policy.architecture.activation) == ([7, 5], "tanh")
    moves = []
    for _ in range(2):
        before, result = flat_weights(algo.policy.network), algo.train()
        moves.append((flat_weights(algo.policy.network) - before).norm().item())
    assert (
        moves == pytest.approx([0.1 * 5e-3, 0], rel=1e-2)
        and result["learners"]["default_policy"]["curr_entropy_coeff"] == 50
    )


def test_an_environment_gets_its_context(config, build):
    contexts = []

    def creator(anything):
        contexts.append(anything)
        return gymnasium.make("CartPole-v1")

    build(config.environment(creator, env_config={"size": 3}).env_runners(num_envs_per_env_runner=3))
    own = [each for each in contexts if isinstance(each, EnvContext)]
    assert [(each["size"], each.worker_index, each.vector_index) for each in own] == [
        (3, 0, 0),
        (3, 0, 1),
        (3, 0, 2),
    ]


def saved_module(algo, tmp_path):
    return RLModule.from_checkpoint(
        f"{algo.save_to_path(tmp_path / 'saved')}/learner_group/learner/rl_module/default_policy"
    )


def test_the_module_infers_explores_and_trains_through_the_guard(config, build, tmp_path):
    (algo := build(config)).train()
    module, states = saved_module(algo, tmp_path), torch.tensor([[0, 0, 0.1, 0], [0, 0, 0, 0]]).repeat(100, 1)
    inferred, explored = (
        forward({"obs": states})["actions"]
        for forward in (module.forward_inference, module.forward_exploration)
    )
    assert inferred.tolist() == [algo.policy.act(state.numpy(), deterministic=True) for state in states]
    assert explored[::2].all() and set(explored[1::2].tolist()) == {0, 1}
    trained = module.forward_train({"obs": states, "actions": explored})
    np.testing.assert_allclose(
        trained["action_dist_inputs"].detach().exp(), algo.policy.probs(states.numpy()), atol=1e-6
    )
    trained["action_logp"].sum().backward()
    assert all(weight.grad.any() for weight in module.parameters())


def test_a_module_that_remembers_takes_and_gives_its_memory(build, tmp_path):
    config = ConstrainedPGConfig().environment(Machine).constraints(REMEMBERING).run(out=tmp_path / "run")
    module, batch = saved_module(build(config), tmp_path), {"obs": torch.zeros(50, 1)}
    with pytest.raises(InputError, match="no 'memory'"):
        module.forward_exploration(batch)
    memory = np.tile(module.policy.problem.observations.first_memory, (50, 1))
    found = module.forward_exploration(batch | {"memory": memory})
    assert found["actions"]["steer"].abs().max() <= 0.1 and found["next_memory"].shape == memory.shape


def test_a_checkpoint_from_when_options_were_ignored_still_opens(config, build, tmp_path, caplog):
    vars((algo := build(config)).config)["sample_timeout_s"] = 5
    (restored := type(algo).from_checkpoint(algo.save_to_path(tmp_path / "saved"))).finishes_itself = False
    assert restored.train()["update"] == 1 and "sets sample_timeout_s" in caplog.text
    restored.stop()
    shutil.rmtree(restored.run_folder)
