"""Action heads: what the network's outputs mean. To add one, subclass `Head` and list it here."""

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.policy.heads.categorical import Categorical
from rllib_ntk.policy.heads.head import Head
from rllib_ntk.policy.heads.product import Product

HEADS: list[type[Head]] = [Categorical, Product]


def head_for(problem: Problem) -> Head:
    """The first kind of head that takes the problem's actions."""
    return next(kind for kind in HEADS if kind.takes(problem.actions))(problem)
