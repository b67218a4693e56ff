import numpy as np
import pytest
from gymnasium import spaces

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout


@pytest.fixture(scope="session")
def ray_session():
    """One private Ray on loopback, shared by all tests that need one."""
    import ray

    from rllib_ntk import start_ray

    start_ray("local")
    yield
    ray.shutdown()


@pytest.fixture(scope="session")
def build():
    """Makes a Problem on x in [-5, 5], an unbounded v and a 0/1 flag, with three named actions."""
    space = spaces.Box(np.float32([-5, -np.inf, 0]), np.float32([5, np.inf, 1]))
    observations = ObservationLayout.from_space(space, ["x", "v", "flag"])
    names = {"left": -1, "idle": 0, "right": 1, "move": [-1, 1]}
    discrete = ActionLayout.from_space(spaces.Discrete(3, start=-1), names)

    def make(*constraints, budgets=(), define=None, actions=discrete, observations=observations):
        return Problem(observations, actions, define or {}, constraints, budgets)

    return make


@pytest.fixture(scope="session")
def box_actions():
    return ActionLayout.from_space(spaces.Box(-0.4, 2, (2,)), {"steer": 0, "gas": 1})
