import os

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from PIL import Image

from rllib_ntk import InputError, Rule
from rllib_ntk.runs import video
from rllib_ntk.runs.evaluation import evaluate_run
from rllib_ntk.runs.overlay import TAKEN, Overlay
from rllib_ntk.storage.folder import RunFolder
from tests.short_training import policy_for
from tests.stored_runs import stored_run

WALK = """
import gymnasium, numpy as np

class Walk(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, render_mode=None, draws=True, repeats=True):
        self.render_mode, self.draws, self.repeats = render_mode, draws, repeats

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        rng = self.np_random if self.repeats else np.random.default_rng()
        return np.zeros(1, np.float32), rng.random(), False, False, {}

    def render(self):
        return np.zeros((2000, 30, 3), np.uint8) if self.draws else None
"""


def walk(tmp_path, **config):
    (tmp_path / "walk.py").write_text(WALK)
    config["max_episode_steps"] = 40
    return stored_run(tmp_path / "run", 0, env=f"{tmp_path}/walk.py:Walk", env_config=config)


def test_the_videos_are_the_worst_and_the_median_of_the_evaluated_episodes(tmp_path):
    run, before = RunFolder(stored_run(tmp_path, 0, env="CartPole-v1")), dict(os.environ)
    takes = video.play(run.experiment(), run.policy(), 9, None, 3)
    figures = evaluate_run(run.path, 9, seed=3)
    assert takes[0].total_reward == figures["min_return"]
    assert np.mean([take.total_reward for take in takes]) == pytest.approx(figures["mean_return"])
    paths = video.record(run.path, 9, seed=3)
    assert [path.name for path in paths] == ["worst.gif", "typical.gif"]
    for path, take in zip(paths, (takes[0], takes[4]), strict=True):
        with Image.open(path) as film:
            assert film.n_frames == take.total_reward + 1
            assert min(film.convert("RGB").getpixel((5, 5))) > 250  # CartPole's background
    assert os.environ.get("SDL_VIDEODRIVER") == before.get("SDL_VIDEODRIVER")


def test_frames_are_bounded_in_number_and_size(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_FRAMES", 10)
    with Image.open(video.record(walk(tmp_path), 1)[0]) as film:
        assert 5 < film.n_frames <= 10
        assert film.height == 400


@pytest.mark.parametrize(
    ("fault", "message"), [("draws", "cannot render"), ("repeats", "when it was replayed")]
)
def test_an_environment_that_cannot_be_filmed_is_an_error(tmp_path, fault, message):
    run = walk(tmp_path, **{fault: False})
    with pytest.raises(InputError, match=message):
        video.record(run, 1)
    assert not list(run.glob("*.gif"))


def test_the_overlay_shows_rules_and_the_action_taken():
    rules = [Rule(name, when="x > 0", action=i, at_least=0.9) for i, name in enumerate(["first", "second"])]
    overlay, state = Overlay(policy_for(Discrete(3), rules), None, "title"), np.float32([0.5, 0])
    assert overlay.firing(state) == ["first: p = 0.90", "second: overruled"]
    assert overlay.firing(-state) == []
    assert overlay.bars(state, 0)[0][2:] == ("0.90", True)
    frame = np.array(overlay.draw(Image.new("RGB", (60, 40)), 0, state, 0).convert("RGB"), int)
    assert (np.abs(frame - Image.new("RGB", (1, 1), TAKEN).getpixel((0, 0))).max(2) < 16).sum() > 2000


def test_the_overlay_shows_a_boxs_means():
    policy, state = policy_for(Box(-2, 2, (2,))), np.float32([0.5, 0])
    shares = [share for _, share, _, _ in Overlay(policy, None, "").bars(state, np.zeros(2))]
    np.testing.assert_allclose(shares, (policy.mean_and_std([state])[0][0] + 2) / 4)
