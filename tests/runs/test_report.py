import json
import re
import shutil
from dataclasses import asdict
from html.parser import HTMLParser

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from rllib_ntk import InputError, Point, Region, Rule, load_policy
from rllib_ntk.runs.report import write_report
from rllib_ntk.runs.report.charts import styled
from rllib_ntk.runs.report.curves import band
from rllib_ntk.runs.report.plane import choose_plane
from rllib_ntk.runs.report.prices import rankings
from rllib_ntk.runs.report.records import Record, grouped
from rllib_ntk.runs.report.slices import policy_slice
from rllib_ntk.storage.sweeps import TrialRecord, ranking
from rllib_ntk.train.trainer import build_policy
from tests.short_training import policy_for, problem_for, settings_with
from tests.stored_runs import stored_run

BOLD, MATH = "<b>x</b>", r"$\nonsense$"
CARTPOLE = {
    "env": "CartPole-v1",
    "env_config": {"max_episode_steps": 20},
    "constraints": [
        {"name": "point", "at": {"angle": -0.2}, "action": "left", "at_least": 0.9},
        {"name": BOLD, "when": "angle > 0.02 and angle_dot >= 0", "action": "right", "at_least": 0.95},
        {"name": "idle", "when": "x > 100", "action": "left", "at_least": 0.6},
    ],
    "budgets": [{"name": MATH, "stay_in": "abs(angle) < 0.05", "at_least": 0.9}],
}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(text for _, text in self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append((self.tags[-1] if self.tags else None, data))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return stored_run(tmp_path_factory.mktemp("finished"), 6, finished=True, **CARTPOLE)


@pytest.fixture(scope="module")
def page(finished):
    return Page(write_report([finished]))


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def test_verdicts_come_first_and_every_part_follows(page, finished):
    parts = ["Verdicts", "Return", "Worst margin", "Guard rate", ": cost", ": multiplier", "costs the most"]
    parts += ["The likeliest action", "To repeat it", "versions: {rllib-ntk"]
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)
    for verdict in json.loads((finished / "summary.json").read_text())["verdicts"]:
        assert verdict["detail"] in page.text[: places[1]]


def test_the_page_needs_nothing_else(page):
    assert "script" not in page.tags
    assert page.links
    assert all(link.startswith(("#", "data:")) for link in page.links)


def test_names_stay_text(page):
    assert ("text", BOLD) in page.texts  # in a figure
    assert ("th", BOLD) in page.texts
    assert ("h3", f"{MATH}: cost") in page.texts
    assert ("b", "x") not in page.texts


def test_corrections_are_charged_to_the_point_that_pushed_back(tmp_path):
    points = [
        {"name": name, "at": {"angle": theta}, "action": 0, sense: bound}
        for name, theta, sense, bound in (("idle", -0.1, "at_least", 0.01), ("pressed", 0.1, "equals", 0.9))
    ]
    record = Record(stored_run(tmp_path, 3, env="CartPole-v1", constraints=points), "")
    duals = rankings(record, load_policy(tmp_path), record.folder.last_checkpoint()["learner"]["enforcer"])[0]
    assert duals.entries == [("pressed", 1, "100.0%"), ("idle", 0, "0.0%")]


def test_prices_match_their_definitions(finished):
    record, policy = Record(finished, ""), load_policy(finished)
    learner = record.folder.last_checkpoint()["learner"]["enforcer"]
    *_, guard, budgets = rankings(record, policy, learner)
    states = learner["memory"]["states"]
    states = states[policy.problem.fired(states)[:, 0]]
    p, q = policy.probs(states), policy.probs(states, guard=False)
    words = {name: words for name, _, words in guard.entries}[BOLD]
    assert float(words.split()[0]) == pytest.approx((p * np.log(p / q)).sum(1).mean(), abs=1e-4)
    assert budgets.entries[0][2].startswith(f"{record.updates[f'multiplier/{MATH}'][-2:].mean():.3g} × 0.1 =")


def test_a_sweep_groups_seeds_and_says_what_is_unfinished(tmp_path):
    trials = {"a": (0, 0.01), "b": (0, 0.02), "c": (1, 0.01)}
    for name, (seed, lr) in trials.items():
        stored_run(tmp_path / name, 2, env="FrozenLake-v1", seed=seed, algorithm={"lr": lr})
    groups = grouped([Record(tmp_path / name, name) for name in trials])
    assert {group.label: [run.name for run in group.runs] for group in groups} == {
        "lr=0.01": ["a", "c"],
        "lr=0.02": ["b"],
    }
    records = [TrialRecord(name, {"lr": lr}, seed) for name, (seed, lr) in trials.items()]
    records[1].finish({"env_steps": 256, "mean_return": 0.0})
    records.append(TrialRecord("d", {"lr": 0.02}, 1, error="out of memory"))
    sweep = {"format": 1, "ranking": ranking(records), "trials": list(map(asdict, records))}
    (tmp_path / "sweep.json").write_text(json.dumps(sweep))
    assert write_report(tmp_path) == tmp_path / "report.html"
    text = Page(tmp_path / "report.html").text
    assert text.count("This run is unfinished") == 3
    assert text.index("b lr=0.02") < text.index("a lr=0.01") < text.index("d It failed: out of memory")
    (tmp_path / "sweep.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match=r"sweep\.json is from a newer version"):
        write_report(tmp_path)


def test_outcomes_are_counted_and_a_half_written_row_is_ignored(copy):
    header, *rows = (copy / "episodes.csv").read_text().splitlines()
    ends = ["'=crash"] * 3 + ["fine"] * (len(rows) - 3)
    lines = [f"{header},outcome", *map(",".join, zip(rows, ends, strict=True)), "99,1"]
    (copy / "episodes.csv").write_text("\n".join(lines))
    assert f"fine ({len(rows) - 3}) =crash (3)" in Page(write_report(copy)).text


def test_a_run_without_an_update_has_a_report(tmp_path):
    assert "No episode has ended" in Page(write_report(stored_run(tmp_path, 0, env="Pendulum-v1"))).text


def test_code_is_not_run_unless_allowed(tmp_path):
    stored_run(tmp_path, 0, env="CartPole-v1", algorithm={"network": "tests.networks:normalised"})
    assert "a report does not run" in Page(write_report(tmp_path)).text
    assert "The likeliest action" in Page(write_report(tmp_path, allow_code=True)).text


@pytest.mark.parametrize("name", ["summary.json", "episodes.csv", "updates.csv", "policy.safetensors"])
def test_a_truncated_file_is_named(copy, name):
    content = (copy / name).read_bytes()
    (copy / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=f"{re.escape(name)} is truncated"):
        write_report(copy)


def test_a_newer_folder_and_a_stray_one_are_told_apart(copy, tmp_path):
    (copy / "summary.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="from a newer version"):
        write_report(copy)
    with pytest.raises(InputError, match="not a run folder"):
        write_report(tmp_path)


def test_a_band_over_seeds_spans_those_that_are_still_running():
    steps = np.arange(1.0, 41)
    tables = [
        {"env_steps": steps[:n], "y": np.full(n, level)} for n, level in [(40, 1.0), (40, 2.0), (20, 6.0)]
    ]
    rows = band(tables, "y")
    assert rows[:, 0].tolist() == [1, 3, 1, 6]
    assert rows[:, -1].tolist() == [40, 1.5, 1, 2]


def test_one_broken_update_is_not_averaged_away():
    margins = np.where(np.arange(1000) == 500, -0.2, 0.1)
    assert band([{"env_steps": np.arange(1000.0), "worst_margin": margins}], "worst_margin")[1].min() == -0.2


def test_the_plane_follows_the_constraints_and_cuts_the_region():
    space = Box(-1, 1, (5,))
    constraints = [
        Rule(when="obs[1] > obs[3]", action=0, at_least=0.9),
        Rule(when="obs[1] < -obs[3]", action=0, at_least=0.9),
        Region(within={"obs[1]": [0, 1], "obs[3]": [0, 1], "obs[4]": [0.8, 0.9]}, action=0, at_least=0.9),
    ]
    policy = build_policy(problem_for(Discrete(2), constraints, space=space), settings_with())
    plane = choose_plane(policy, {})
    assert plane.features == [1, 3]
    assert policy.problem.fired(plane.states()).any(0).all()
    assert (plane.image(plane.states())[0, :, 1] == plane.ticks[0]).all()


def test_slices_of_box_actions_and_of_one_feature():
    point = Point(at={"x": 0.5}, action={0: [0, None]}, at_least=0.9)
    rule = Rule(MATH, when="obs[0] > 0", action=1, at_least=0.9)
    narrow = build_policy(problem_for(Discrete(2), [rule], space=Box(-1, 1, (1,))), settings_with())
    with styled():
        means = policy_slice(policy_for(Box(-1, 1, (2,)), [point]), {}).charts
        svg = policy_slice(narrow, {}).charts[0].svg(2)
    assert [chart.title for chart in means] == ["Mean of action[0]", "Mean of action[1]"]
    assert f">{MATH}</text>" in svg
