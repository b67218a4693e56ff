"""Starting from a trained policy, and the evidence that is kept about the result."""

import json
import shutil
import warnings

import gymnasium
import numpy as np
import onnx
import pytest
import torch
from torch import nn

from rllib_ntk import InputError, load_policy
from rllib_ntk.experiment.loading import experiment_from
from rllib_ntk.runs.report import write_report
from rllib_ntk.train.origin import load_origin
from tests.cli.running import run
from tests.stored_runs import stored_run

REGION = {
    "name": "falling",
    "within": {"x": [-1, 1], "x_dot": [-1, 1], "angle": [0.1, 0.2], "angle_dot": [0, 1]},
    "action": "right",
    "at_least": 0.9,
}
STATES = np.random.default_rng(0).normal(0, 0.3, (50, 4)).astype(np.float32)


def written(path, **keys):
    path.write_text(json.dumps({"env": "CartPole-v1", "stop": {"env_steps": 0}} | keys))
    return path


def exported(path, module, example):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, example, path, dynamo=False)
    return str(path)


class ActorCritic(nn.Module):
    """The shape of Stable-Baselines3's exports: the action, a value and a log-probability."""

    def __init__(self, inputs, outputs, finish):
        super().__init__()
        torch.manual_seed(0)
        self.actor, self.critic = (
            nn.Sequential(
                nn.Flatten(), nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, n)
            )
            for n in (outputs, 1)
        )
        self.finish = finish

    def forward(self, observation):
        outputs = self.actor(observation.float())
        return self.finish(outputs), self.critic(observation), outputs.logsumexp(1)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return stored_run(tmp_path_factory.mktemp("first"), 3, True, env="CartPole-v1")


def test_a_run_is_taken_over_as_it_is_even_by_constraints_that_remember(first, tmp_path):
    rule = {"when": "steps_since(angle > 0.1) < 3", "action": "right", "at_least": 0.9}
    file = written(tmp_path / "a.json", constraints=[rule], algorithm={"enforce": "none"})
    assert "changed at 0.0% of" in run("train", file, "--from", first, "--out", tmp_path / "b").stdout
    np.testing.assert_allclose(
        load_policy(tmp_path / "b").probs(STATES, False), load_policy(first).probs(STATES), atol=1e-6
    )


def test_the_policy_waits_for_the_critics_and_the_run_resumes_without_its_origin(first, tmp_path):
    origin, out = shutil.copytree(first, tmp_path / "origin"), tmp_path / "b"
    file = written(
        tmp_path / "a.json", start_from="origin", algorithm={"warm_up_steps": 1024}, stop={"env_steps": 1024}
    )
    run("train", file, "--out", out)
    np.testing.assert_allclose(load_policy(out).probs(STATES), load_policy(first).probs(STATES), atol=1e-5)
    shutil.rmtree(origin)
    run("train", file, "--out", out, "--resume", "--set", "stop.env_steps=3000")
    assert json.loads((out / "summary.json").read_text())["change"]["kl"] > 1e-6


def test_with_no_steps_an_onnx_network_is_corrected_and_proved(tmp_path):
    model = exported(
        tmp_path / "m.onnx", ActorCritic(4, 2, lambda z: z.softmax(1).argmax(1)), torch.zeros(1, 4)
    )
    run("train", written(tmp_path / "a.json", constraints=[REGION]), "--from", model, "--out", tmp_path / "b")
    summary = json.loads((tmp_path / "b/summary.json").read_text())
    assert (summary["env_steps"], summary["verdicts"][0]["verdict"]) == (0, "proved") and summary["change"][
        "kl"
    ] > 0
    assert "The policy that it started from" in write_report(tmp_path / "b").read_text()


@pytest.mark.parametrize(
    ("env", "outputs", "finish"), [("CartPole-v1", 2, lambda z: z.argmax(1)), ("Pendulum-v1", 1, lambda z: z)]
)
def test_an_exported_actor_acts_as_it_did(tmp_path, env, outputs, finish):
    problem = experiment_from({"env": env}, None).problem()
    states, network = (
        STATES[:, : problem.observations.size],
        ActorCritic(problem.observations.size, outputs, finish),
    )
    policy = load_origin(exported(tmp_path / "m.onnx", network, torch.tensor(states[:1])), problem)
    np.testing.assert_allclose(
        [policy.act(state, deterministic=True) for state in states],
        network(torch.tensor(states))[0].detach(),
        atol=1e-5,
    )


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_so_does_a_module_of_rllibs_ppo(tmp_path, env):
    from ray.rllib.algorithms.ppo import PPOConfig

    made, problem = gymnasium.make(env), experiment_from({"env": env}, None).problem()
    module = PPOConfig().environment(env).get_rl_module_spec(env=made, inference_only=True).build()
    states = STATES[:, : problem.observations.size]
    policy = load_origin(
        exported(tmp_path / "m.onnx", module, {"batch": {"obs": torch.tensor(states[:1])}}), problem
    )
    given = module.forward_inference({"obs": torch.tensor(states)})["action_dist_inputs"].detach()
    if env == "CartPole-v1":
        np.testing.assert_allclose(policy.probs(states), given.softmax(1), atol=1e-5)
    else:
        np.testing.assert_allclose(policy.mean_and_std(states)[0], 2 * given[:, :1], atol=1e-5)


def test_what_cannot_be_taken_over_is_refused(first, tmp_path):
    pendulum = experiment_from({"env": "Pendulum-v1"}, None).problem()
    (tmp_path / "model.zip").write_bytes(b"PK\x03\x04 a pickle")
    cases = {
        exported(
            tmp_path / "a.onnx", ActorCritic(3, 1, lambda z: 2 * z.tanh()), torch.zeros(1, 3)
        ): "squashes its outputs",
        exported(tmp_path / "b.onnx", ActorCritic(4, 1, lambda z: z), torch.zeros(1, 4)): r"shape \[1, 4\]",
        tmp_path / "model.zip": "cannot be read as ONNX",
        tmp_path / "nothing": "there is no policy",
        first: "other observations or actions",
    }
    for source, message in cases.items():
        with pytest.raises(InputError, match=message):
            load_origin(str(source), pendulum)
    file = written(tmp_path / "a.json", algorithm={"hidden": [5]})
    assert "Leave it out" in run("train", file, "--from", first, "--out", tmp_path / "b", status=2).stderr


def test_a_budget_that_only_the_mixed_policy_keeps_is_not_met_by_the_deterministic_one(tmp_path):
    """The point has it pay the toll on 60% of its four steps, which costs 2.4."""
    keys = {
        "env": "tests.tiny_envs:Toll",
        "constraints": [{"at": [0, 0], "action": 1, "equals": 0.6}],
        "budgets": [{"name": "toll", "cost": "info.cost", "at_most": 3}],
    }
    out, model = tmp_path / "run", tmp_path / "p.onnx"
    run("train", written(tmp_path / "a.json", **keys), "--out", out)
    assert "evaluate --deterministic" in run("export", out, "--out", model).stderr
    sampled = json.loads(run("evaluate", out, "--json").stdout)["verdicts"][1]
    assert (
        sampled["share_over"]
        == sampled["histogram"]["counts"][-1] / sampled["episodes"]
        == pytest.approx(0.13, abs=0.1)
    )
    assert sampled["worst_episode"]["cost"] == 4 and sampled["worst_episode"]["seed"] >= 0
    point, toll = json.loads(run("evaluate", out, "--deterministic", "--json", status=1).stdout)["verdicts"]
    assert (point["verdict"], toll["verdict"], toll["mean"]) == ("not met", "not met", 4)
    assert "its deterministic action is not shown" in run("export", out, "--out", model, status=2).stderr
    run("export", out, "--out", model, "--sample")
    metadata = {each.key: json.loads(each.value) for each in onnx.load(model).metadata_props}
    assert {name: found[1]["ok"] for name, found in metadata["verdicts"].items()} == {
        "train": True,
        "evaluate": True,
        "evaluate-deterministic": False,
    }
    page = write_report(out).read_text()
    assert (
        metadata["policy_sha256"] in page
        and "evaluate --deterministic" in page
        and "see later checks" in page
    )

    run("train", out, "--resume", "--set", "stop.env_steps=512")
    assert "evaluate --deterministic" not in write_report(out).read_text()


def test_of_200_constraints_the_failure_leads_and_the_rest_are_folded(tmp_path):
    rules = [
        {"name": f"fine {i}", "when": f"x > {100 + i}", "action": "left", "at_least": 0.9} for i in range(199)
    ]
    file = written(
        tmp_path / "a.json",
        constraints=rules,
        budgets=[{"name": "time", "cost": "1", "at_most": 2}],
        algorithm={"enforce": "none"},
    )
    lines = run("train", file, "--out", tmp_path / "run").stdout.splitlines()
    assert len(lines) < 12 and "time: not met" in lines[3] and "199 never fired" in lines[5]
    shown, _, folded = write_report(tmp_path / "run").read_text().partition("199 are as asked")
    assert "<th>time</th>" in shown and "<th>fine 0</th>" not in shown and "<th>fine 198</th>" in folded
