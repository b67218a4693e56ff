"""Candidates whose episodes are given: a return of mean ± 1, and a cost of mean ± 1 against a limit of 5."""

import pytest
from gymnasium import spaces

from rllib_ntk import Budget
from rllib_ntk.collect.rollout import Episode
from rllib_ntk.evaluate.history import History
from rllib_ntk.evaluate.playing import Played
from rllib_ntk.evaluate.selection import log_chance, select
from tests.short_training import problem_for

PROBLEM = problem_for(spaces.Discrete(2), budgets=[Budget(cost="x", at_most=5, worst=10)])
SAFE, BARELY_INSIDE, OUTSIDE = 1.0, 4.9, 6.0


def picked(**candidates):
    def play(name, episodes, number):
        reward, cost = candidates[name]
        return Played([Episode(1, reward + d, 1, (cost + d,), None) for d in (-1, 1)] * (episodes // 2))

    def chance(played):
        return log_chance(PROBLEM, played, History(), judged=1000)

    return select(list(candidates), play, chance, episodes=600, floor=0)


@pytest.mark.parametrize(("safe_return", "winner"), [(9, "safe"), (0.5, "able")])
def test_being_shown_safe_wins_unless_it_gains_next_to_nothing(safe_return, winner):
    assert picked(safe=(safe_return, SAFE), able=(10, BARELY_INSIDE)) == winner


def test_among_the_safe_the_best_return_wins():
    assert picked(idle=(0, SAFE), lazy=(9.8, SAFE), able=(10, 4.5), reckless=(11, OUTSIDE)) == "able"


def test_no_return_makes_up_for_a_broken_budget():
    assert picked(reckless=(1000, OUTSIDE), idle=(0, SAFE)) == "idle"


def test_among_the_unsafe_the_closest_wins():
    assert picked(reckless=(1000, 9), closer=(1, OUTSIDE)) == "closer"
