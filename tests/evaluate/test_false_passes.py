"""By simulation: a budget whose true mean is just over its limit is called met at most 5% of the time."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy.stats import binom

from rllib_ntk.collect.rollout import Episode
from rllib_ntk.evaluate.history import History
from rllib_ntk.evaluate.judging import judge
from rllib_ntk.evaluate.playing import Played
from tests.short_training import problem_for

TRIALS = 150
TOO_MANY = binom.isf(0.01, TRIALS, 0.05)


def mixture(rate, size):
    return lambda rng, n: rng.uniform(0, 2, n) + size * (rng.random(n) < rate), 1 + rate * size


def passes(draw, limit, looks, trained=0, **budget):
    problem = problem_for(Discrete(2), budgets=[{"name": "b", "cost": "info.c", "at_most": limit} | budget])
    rng, seen, count = np.random.default_rng(0), frozenset(["c", "c != 0"]), 0

    def play(episodes, look):
        return Played([Episode(0, 0, 10, (cost,), None) for cost in draw(rng, episodes)], 0, 0, seen, 10)

    for _ in range(TRIALS):
        history = History(np.full(trained, 10), {"b": draw(rng, trained)}, seen, 10 * trained)
        count += judge(problem, play, looks, history)[1][0].ok
    return count


@pytest.mark.parametrize(
    ("draw", "mean", "evidence"),
    [
        (*mixture(0.005, 1000), {"trained": 1000}),
        (*mixture(0.005, 1000), {"worst": 1002}),
        (*mixture(0.01, 100), {"cost": "clip(info.c, 0, 102)"}),
        (*mixture(0.001, 1000), {"cost": "info.c + 1000 * (info.c > 5)"}),
        (lambda rng, n: rng.lognormal(0, 2, n), np.exp(2), {"trained": 200}),
        (lambda rng, n: rng.pareto(1.5, n), 2, {"trained": 200}),
        (lambda rng, n: 1.0 * (rng.random(n) < 0.03), 0.03, {"trained": 0}),
    ],
)
def test_with_one_look(draw, mean, evidence):
    assert passes(draw, 0.999 * mean, [100], **evidence) <= TOO_MANY


def test_with_many_looks():
    assert passes(lambda rng, n: 1.0 * (rng.random(n) < 0.3), 0.2999, [60, 120, 240, 480, 960]) <= TOO_MANY


def test_a_budget_with_room_is_shown_met():
    assert passes(lambda rng, n: rng.exponential(size=n), 1.5, [100, 300, 900], trained=200) == TRIALS
