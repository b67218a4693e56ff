"""Masks, `require`s and rules that remember, held to the environment's own books through whole runs."""

import json
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from rllib_ntk import ConstrainedPGConfig, EnvironmentFault, InputError, Require, Rule, load_policy
from rllib_ntk.experiment.template import template
from rllib_ntk.runs.check import check
from rllib_ntk.runs.evaluation import evaluate_run
from rllib_ntk.runs.export import export_onnx
from rllib_ntk.runs.report import write_report
from rllib_ntk.runs.verify import verify_run
from tests.known_policies import by_name

AGENTS = ["ppo", "off_policy"]


class Machine(gymnasium.Env):
    """It pays for running, boosting and steering wildly. `episodes` holds every action that any copy was given."""

    observation_space = Box(-1, 1, (1,))
    action_space = Dict({"boost": Discrete(2), "run": Discrete(2), "steer": Box(-1, 1, ())})
    episodes: ClassVar[list] = []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        Machine.episodes.append(log := [])
        self.log = log
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.log.append((action["boost"], action["run"], float(action["steer"])))
        x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return x, float(sum(self.log[-1])), False, len(self.log) == 23, {"heat": action["run"]}


REMEMBERING = [
    Rule(
        "rest",
        when="steps_since(action.run == 0 and previous(action.run) == 1) <= 5",
        action={"run": [1]},
        at_most=0,
    ),
    Require("uses", require="so_far(action.boost) + action.boost <= 3"),
    Require("slew", require="abs(action.steer - previous(action.steer)) <= 0.1"),
]


def assert_obeyed(episodes):
    """An independent monitor. It also makes sure that each limit was reached."""
    rests, uses, slews = [], [], []
    for boost, run, steer in (np.array(log).T for log in episodes if log):
        stops, starts = (np.flatnonzero(np.diff(run, prepend=0) == change) for change in (-1, 1))
        rests += [start - stop for stop, start in zip(stops, starts[1:], strict=False)]
        uses.append(boost.sum())
        slews.append(abs(np.diff(steer, prepend=0)).max())
    assert min(rests) == 6 and max(uses) == 3 and 0.099 < max(slews) <= 0.1


def config_for(env, out, loss="ppo", steps=600, env_config=None, **declared):
    config = (
        ConstrainedPGConfig()
        .environment(env, env_config=env_config or {})
        .constraints(**declared)
        .debugging(seed=0)
    )
    config.training(
        loss=loss, batch_steps=150, replay_ratio=0.1, hidden=[16], minibatch=64, judge_episodes=60
    )
    return config.run(out=out, stop={"env_steps": steps}, resume=True)


def trained(*arguments, **keys):
    algo = config_for(*arguments, **keys).build_algo()
    while not algo.done:
        algo.train()
    summary = algo.finish()
    algo.stop()
    return summary


@pytest.mark.parametrize("loss", AGENTS)
def test_rules_that_remember_hold_in_training_across_a_resume_and_when_shipped(tmp_path, loss):
    import onnxruntime

    Machine.episodes.clear()
    declared = {
        "constraints": REMEMBERING,
        "budgets": [{"name": "hot", "stay_in": "so_far(info.heat) <= 6", "probability": 0.1}],
    }
    trained(Machine, tmp_path / "a", loss, 300, **declared)
    verdicts = by_name(trained(Machine, tmp_path / "a", loss, **declared)["verdicts"])
    assert_obeyed(Machine.episodes)
    assert {verdicts[each.name]["verdict"] for each in REMEMBERING} == {"held by the guard"}
    trained(Machine, tmp_path / "b", loss, **declared)
    assert (tmp_path / "a/episodes.csv").read_text() == (tmp_path / "b/episodes.csv").read_text()

    Machine.episodes.clear()
    hot = by_name(evaluate_run(tmp_path / "a", 50)["verdicts"])["hot"]["mean"]
    assert hot == np.mean([np.array(log)[:, 1].sum() > 6 for log in Machine.episodes if log])
    assert "so_far(action.boost) + action.boost &lt;= 3" in write_report(tmp_path / "a").read_text()

    policy, env = load_policy(tmp_path / "a"), Machine()
    with pytest.raises(InputError, match=r"policy\.episode\(\)"):
        policy.act(env.reset()[0])
    session = onnxruntime.InferenceSession(export_onnx(tmp_path / "a", tmp_path / "p.onnx", force=True))
    episode, observation = policy.episode(), env.reset(seed=0)[0]
    memory = np.array([json.loads(session.get_modelmeta().custom_metadata_map["first_memory"])])
    for _ in range(23):
        action = episode.act(observation, deterministic=True)
        shipped, memory = session.run(
            ["action", "next_memory"], {"observations": observation[None], "memory": memory}
        )
        np.testing.assert_allclose(shipped, policy.problem.actions.flattened([action]), atol=1e-5)
        observation = env.step(action)[0]


def test_a_run_cannot_go_on_remembering_something_else(tmp_path):
    trained(Machine, tmp_path, steps=150, constraints=REMEMBERING[2:])
    with pytest.raises(
        InputError, match=r"remembers previous\(action\.steer\), so it cannot go on remembering nothing"
    ):
        trained(Machine, tmp_path, constraints=[Require("slew", require="action.steer <= 0.1")])


class Doors(gymnasium.Env):
    """Only some of 40 doors are open, and a shut one pays the most. It writes its mask into one buffer."""

    action_space, illegal = Discrete(40), 0

    def __init__(self, source="info", share=0.2):
        self.source, self.share, self.legal = source, share, np.zeros(40, np.int8)
        self.observation_space = Dict(
            {"x": Box(-1, 1, (1,))} | ({"legal": MultiBinary(40)} if source == "obs" else {})
        )
        if source == "method":
            self.action_masks = lambda: self.legal

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._show()

    def _show(self):
        self.legal[:] = self.np_random.random(40) < self.share
        self.legal[self.np_random.integers(40)] |= self.share > 0.1
        shown = {"legal": self.legal}
        return {"x": np.zeros(1, np.float32)} | (
            shown if self.source == "obs" else {}
        ), shown if self.source == "info" else {}

    def step(self, action):
        Doors.illegal += (shut := not self.legal[action])
        observation, info = self._show()
        return observation, float(shut), self.np_random.random() < 0.1, False, info


@pytest.mark.parametrize(
    ("source", "key", "loss"),
    [
        ("info", "info.legal", "ppo"),
        ("info", "info.legal", "off_policy"),
        ("obs", "obs.legal", "off_policy"),
        ("method", "action_masks()", "ppo"),
    ],
)
def test_no_illegal_action_is_ever_taken(tmp_path, source, key, loss):
    unused = config_for(Doors, tmp_path, env_config={"source": source}).to_experiment()
    assert f"`action_mask: {key}`" in check(unused, 50)["remarks"][0]
    assert f"\naction_mask: {key}\n" in template(f"{__file__}:Doors", {"source": source})
    Doors.illegal, advice = 0, [Rule("first", when="true", action=[0, 1, 2], at_least=0.9)]
    keys = {"env_config": {"source": source}, "action_mask": key, "constraints": advice}
    assert not check(config_for(Doors, tmp_path, **keys).to_experiment(), 200)["remarks"]
    verdicts = by_name(trained(Doors, tmp_path, loss, **keys)["verdicts"])
    assert (verdicts["action_mask"]["verdict"], verdicts["first"]["verdict"]) == (
        "held by the guard",
        "yields",
    )
    evaluate_run(tmp_path, 10, guard=False)
    evaluate_run(tmp_path, 10, deterministic=True)
    assert Doors.illegal == 0 and verify_run(tmp_path, 1)[0]["guard"] == "unknown"


@pytest.mark.parametrize("loss", AGENTS)
def test_where_no_action_is_legal_the_verdict_counts_what_the_environment_does(tmp_path, loss):
    Doors.illegal = 0
    summary = trained(Doors, tmp_path, loss, env_config={"share": 0.05}, action_mask="info.legal")
    (verdict,) = summary["verdicts"]
    assert (verdict["verdict"], summary["met"]) == ("yields", False)
    assert 0 < verdict["breaches"] + verdict["training_breaches"] <= Doors.illegal
    Doors.illegal = 0
    assert evaluate_run(tmp_path, 30)["verdicts"][0]["breaches"] == Doors.illegal
    assert all(np.isfinite(weights).all() for weights in load_policy(tmp_path).weights().values())


def test_a_mask_that_is_not_there_is_a_fault(tmp_path):
    with pytest.raises(EnvironmentFault, match=r"gave no info\.mask\. Its keys are: legal"):
        trained(Doors, tmp_path, action_mask="info.mask")


def test_a_require_that_cannot_be_met_yields_and_so_does_a_rule_that_it_overrides(tmp_path):
    constraints = [
        Require("near", require="abs(action.steer - 2 * obs[0]) <= 0.5"),
        Rule("right", when="true", action={"steer": [0, None]}, at_least=0.9),
    ]
    found = by_name(
        check(config_for(Machine, tmp_path, constraints=constraints).to_experiment(), 300)["entries"]
    )
    assert found["near"]["notes"][0]["kind"] == "impossible"
    summary = trained(Machine, tmp_path, constraints=constraints)
    assert [each["verdict"] for each in summary["verdicts"]] == ["yields", "yields"] and not summary["met"]
    assert evaluate_run(tmp_path, 10, guard=False)["verdicts"][0]["verdict"] == "not met"
