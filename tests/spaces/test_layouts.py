import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from rllib_ntk.constraints.cells import Cells
from rllib_ntk.errors import InputError
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout

NESTED = spaces.Dict(
    {
        "grid": spaces.Box(0, 1, (2, 3)),
        "pair": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
        "the goal": spaces.Box(-np.inf, np.inf, (1,), np.float64),
    }
)
SPACES = [
    spaces.Box(-1, 1, (3,)),
    spaces.Box(-1, 1, ()),
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(0, 255, (4, 4, 3), np.uint8),
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [0, -2]]),
    spaces.MultiBinary(3),
    spaces.Tuple([spaces.Discrete(32), spaces.Discrete(2)]),
    NESTED,
]


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_round_trips(space, build):
    space.seed(0)
    stored = json.dumps(ObservationLayout.from_space(space).to_json(), allow_nan=False)
    layout = ObservationLayout.from_json(json.loads(stored))
    assert layout == ObservationLayout.from_space(space)
    samples = [space.sample() for _ in range(5)]
    rows = np.array([layout.flatten(sample) for sample in samples])
    assert rows.dtype == layout.dtype and ((layout.low <= rows) & (rows <= layout.high)).all()
    assert (layout.flatten_batch(samples) == rows).all() and (layout.flatten_batch(rows) == rows).all()
    for row in rows:
        assert layout.unflatten(row) in space and data_equivalence(layout.flatten(layout.unflatten(row)), row)
    problem = build(observations=layout)
    assert [problem.expression(name).features for name in layout.names] == [(i,) for i in range(layout.size)]


def test_expressions_address_parts(build):
    layout = ObservationLayout.from_space(NESTED)
    raw = {"grid": np.arange(6).reshape(2, 3), "pair": (-1, [0, 1]), "the goal": [7.5]}
    expected = {"obs.grid[1, 0]": 3, "obs['grid'][1][2]": 5, "obs.pair[0]": -1, "obs['the goal']": 7.5}
    for text, value in expected.items():
        assert build(observations=layout).expression(text).evaluate(layout.flatten(raw)[None]) == [value]
    assert layout.categories.tolist() == [0] * 6 + [3, 2, 2, 0]
    with pytest.raises(InputError, match=r"Did you mean 'obs\.grid'"):
        build(observations=layout).expression("obs.gird[0, 0]")


def test_the_largest_float_is_no_bound():
    most = np.finfo(np.float32).max
    assert ObservationLayout.from_space(spaces.Box(-most, most, (1,))).high == [np.inf]


@pytest.mark.parametrize(
    ("space", "batch", "message"),
    [
        (SPACES[0], [0, 0, 0], "Put a single observation in a list"),
        (SPACES[0], [[0, 0]], r"got shape \(1, 2\)"),
        (SPACES[0], [[0, np.nan, 0]], r"obs\[1\] is nan"),
        (SPACES[4], [2], "from -2 to 1"),
        (NESTED, [{"grid": np.zeros((2, 3))}], "pair"),
    ],
)
def test_bad_batches(space, batch, message):
    with pytest.raises(InputError, match=message):
        ObservationLayout.from_space(space).flatten_batch(batch)


@pytest.mark.parametrize(
    ("layout", "space", "names", "message"),
    [
        (ObservationLayout, spaces.Text(5), None, "no fixed vector form"),
        (ObservationLayout, SPACES[0], ["a"], "1 names for an observation of 3"),
        (ObservationLayout, SPACES[0], ["a", "b", "a"], "'a' is used 2 times"),
        (ActionLayout, spaces.Text(5), None, "no fixed vector form"),
        (ActionLayout, spaces.Discrete(2), {"up": 2}, "from 0 to 1"),
        (ActionLayout, SPACES[0], {"both": [0, 1]}, "one dimension"),
    ],
)
def test_bad_spaces_and_names(layout, space, names, message):
    with pytest.raises(InputError, match=message):
        layout.from_space(space, names)


def test_actions_keep_the_environments_values(build, box_actions):
    problem = build()
    assert [problem.actions.label(i) for i in range(3)] == ["left", "idle", "right"]
    assert problem.actions.select(-1)[0].tolist() == [True, False, False]
    assert problem.actions.select(["move", 1])[0].tolist() == [True, False, True]
    for actions in (problem.actions, box_actions):
        assert ActionLayout.from_json(json.loads(json.dumps(actions.to_json()))) == actions


def test_cells_agree_with_testing_the_clipped_action(box_actions):
    declared = [{"steer": (0.2, None)}, {"0": (-0.4, 1), "gas": (0.5, 2)}, {"gas": (0, 0.5)}]
    cells = Cells(box_actions, [box_actions.select(action) for action in declared])
    raw = np.random.default_rng(0).normal(0.5, 2, (500, 2))
    index = cells.index(raw)[:, 0]
    assert cells.count == 9 and ((cells.low[index] <= raw) & (raw < cells.high[index])).all()
    steer, gas = raw.clip(-0.4, 2).T
    expected = [steer >= 0.2, (steer <= 1) & (gas >= 0.5), (gas >= 0) & (gas <= 0.5)]
    for action, inside in zip(declared, expected, strict=True):
        assert (cells.select(box_actions.select(action))[0][index] == inside).all()


def test_cells_are_limited():
    actions = ActionLayout.from_space(spaces.Box(-1, 1, (13,)))
    with pytest.raises(InputError, match="8,192 cells"):
        Cells(actions, [actions.select(dict.fromkeys(range(13), (0, None)))])
