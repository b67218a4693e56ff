import numpy as np
import pytest

from rllib_ntk.errors import InputError
from rllib_ntk.experiment.catalogue import preset_names, preset_text, presets
from rllib_ntk.experiment.loading import load_experiment


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_resolves_and_says_what_it_is(name):
    assert load_experiment(name).problem().observations.size > 0
    assert preset_text(name).startswith(f"# {presets()[name]}\n")


def test_an_unknown_preset_offers_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'lunar-lander'"):
        preset_text("lunar_lander")


def rows(name):
    points = load_experiment(name).problem().points
    assert np.allclose(points.target, 0.95) and (points.cells.sum(axis=1) == 1).all()
    return sorted(np.column_stack([points.states, points.cells.argmax(axis=1)]).round(6).tolist())


def test_cartpole_is_table_3():
    sides = [(0.25, 0.05, 1), (-0.25, -0.05, 0)]
    assert rows("cartpole") == sorted([x / 2, 0, *side] for x in range(-4, 5) for side in sides)


def test_lunar_lander_is_table_4():
    table = [
        (0, 0, 0, 0, 1, 0),
        (0, 0.9, -1, 0, 0, 2),
        (0, 0.5, -0.75, 0, 0, 2),
        (0, 0.2, -0.5, 0, 0, 2),
        (0, 0.1, -0.5, 0, 0, 2),
        (0, 1, 0, -0.25, 0, 1),
        (0, 1, 0, 0.25, 0, 3),
        (0, 0.5, 0, -0.25, 0, 1),
        (0, 0.5, 0, 0.25, 0, 3),
        (0.3, 1.3, 0.1, 0, 0, 1),
        (-0.3, 1.3, -0.1, 0, 0, 3),
    ]
    expected = [[x, y, 0, y_dot, angle, 0, legs, legs, action] for x, y, y_dot, angle, legs, action in table]
    assert rows("lunar-lander") == sorted(expected)
