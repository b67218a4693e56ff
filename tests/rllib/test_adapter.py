"""`constrain`, on RLlib's own algorithms. The environments raise on a forbidden action."""

import traceback

import numpy as np
import pytest
import ray.cloudpickle
import torch
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule

from rllib_ntk import InputError, Point, Require, Rule, constrain
from tests.rllib import counted_envs
from tests.rllib.counted_envs import Pair, Tempting

pytestmark = pytest.mark.usefixtures("ray_session")
ray.cloudpickle.register_pickle_by_value(counted_envs)

SMALL = {"fcnet_hiddens": [16]}
POINT = Point(at={"obs[0]": [-0.9, -0.5]}, action=1, at_least=0.9)


def rules(forbidden=0):
    return [
        Rule(when="obs[0] > 0", action=forbidden, at_most=0),
        Require(require="not (action == 2 and previous(action == 2))"),
        Rule(when="obs[1] > 0", action=[2, 3], at_least=0.6),
    ]


def ppo(env=Tempting, **model):
    config = (
        PPOConfig()
        .environment(env)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=2)
        .debugging(seed=0)
    )
    config.training(train_batch_size_per_learner=200, minibatch_size=200, num_epochs=1, lr=1e-2)
    return config.rl_module(model_config=SMALL | model).fault_tolerance(restart_failed_env_runners=False)


def results_of(config, updates=3):
    algo = config.build_algo()
    try:
        return [algo.train() for _ in range(updates)]
    finally:
        algo.stop()


def test_without_the_guard_the_environment_does_raise():
    with pytest.raises(Exception) as caught:
        results_of(ppo())
    assert "a forbidden action was taken" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "config",
    [
        ppo(use_lstm=True, lstm_cell_size=8, max_seq_len=7),
        ppo().env_runners(env_to_module_connector=lambda env, spaces, device: MeanStdFilter()),
    ],
    ids=["lstm", "a connector that overwrites observations"],
)
def test_no_forbidden_action_and_the_learner_sees_what_was_sampled(config):
    for result in results_of(constrain(config.training(lr=1e-8), rules(), action_mask="info.legal")):
        learned = result["learners"]["default_policy"]
        assert learned["mean_kl_loss"] < 1e-5 and 0.3 < learned["entropy"] < 1.2


def test_two_agents_obey_different_rules():
    config = ppo(Pair).multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, *_, **__: agent)
    result = results_of(constrain(config, {"a": rules(0), "b": rules(1)}, action_mask="info.legal"))[-1]
    assert min(result["env_runners"]["agent_episode_returns_mean"].values()) > 0


def test_appo_with_a_remote_runner():
    config = APPOConfig().environment(Tempting).env_runners(num_env_runners=1).rl_module(model_config=SMALL)
    config.training(train_batch_size_per_learner=100).reporting(min_time_s_per_iteration=1).fault_tolerance(
        restart_failed_env_runners=False
    )
    algo = constrain(config, rules(), action_mask="info.legal").build_algo()
    learned = next(
        found for _ in range(60) if (found := algo.train().get("learners", {}).get("default_policy"))
    )
    algo.stop()
    assert np.isfinite(learned["total_loss"]) and 0.5 < learned["mean_IS"] < 1.5


class Own(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        self.net = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 5))

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.net(batch["obs"])[:, :4]}

    def compute_values(self, batch, embeddings=None):
        return self.net(batch["obs"])[:, 4]


@pytest.mark.parametrize("spec", [RLModuleSpec(), RLModuleSpec(Own)], ids=["default", "own"])
def test_points_hold_from_the_start_and_after_every_update_and_the_saved_module_is_guarded(spec, tmp_path):
    config = (
        ppo().environment(env_config={"strict": False}).training(num_epochs=10).rl_module(rl_module_spec=spec)
    )
    algo, states = (
        constrain(config, [POINT, rules()[0]]).build_algo(),
        torch.tensor([[-0.9, 0], [-0.5, 0], [0.5, 0]]),
    )
    for _ in range(4):
        p = algo.get_module().forward_inference({"obs": states})["action_dist_inputs"].softmax(1)
        assert p[:2, 1].min() >= 0.9 - 1e-4 and p[2, 0] == 0
        result = algo.train()
    assert -1e-4 < result["learners"]["default_policy"]["worst_margin"] < 0.01
    saved = RLModule.from_checkpoint(
        f"{algo.save_to_path(tmp_path)}/learner_group/learner/rl_module/default_policy"
    )
    algo.stop()
    assert saved.forward_inference({"obs": states})["action_dist_inputs"].softmax(1)[2, 0] == 0


def test_what_cannot_work_is_refused():
    with pytest.raises(InputError, match="also has a memory"):
        constrain(ppo(use_lstm=True), [POINT]).build_algo()
    cases = [
        (DQNConfig().environment(Tempting), rules(), "takes a PPOConfig"),
        (PPOConfig().environment("Pendulum-v1"), [], "only on a Discrete"),
        (ppo(), {"nobody": rules()}, "no module 'nobody'"),
        (ppo(), [POINT, *rules()], "Write them as rules"),
        (constrain(ppo(), rules()), rules(), "constrained already"),
    ]
    for config, constraints, message in cases:
        with pytest.raises(InputError, match=message):
            constrain(config, constraints)
