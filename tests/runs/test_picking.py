"""Candidates whose episodes are given: a return of mean ± 1, and a cost of mean ± 1 against a limit of 5."""

import pytest
from gymnasium import spaces

from rllib_ntk import Budget
from rllib_ntk.learning.batch import Episode
from rllib_ntk.runs.picking import pick
from rllib_ntk.runs.playing import Played
from tests.short_training import problem_for

LIMITS = problem_for(spaces.Discrete(2), budgets=[Budget(cost="x", at_most=5)]).limits
SAFE, BARELY_INSIDE, OUTSIDE = 1.0, 4.99, 6.0


def picked(**candidates):
    def play(name, episodes, heat):
        reward, cost = candidates[name]
        return Played([Episode(1, reward + d, 1, (cost + d,), None) for d in (-1, 1)] * (episodes // 2))

    return pick(
        list(candidates), play, LIMITS, lambda played: [played.costs.max()], judged=400, affordable=400
    )


@pytest.mark.parametrize(("lag", "winner"), [(1.8, "safe"), (2.4, "safe"), (2.6, "able")])
def test_being_shown_safe_wins_unless_the_return_is_far_behind(lag, winner):
    assert picked(safe=(10 - lag, SAFE), able=(10, BARELY_INSIDE)) == winner


def test_idle_candidates_do_not_take_the_able_ones_place_in_the_final():
    assert picked(idle=(0, SAFE), lazy=(1, SAFE), able=(10, BARELY_INSIDE)) == "able"


def test_no_return_makes_up_for_a_broken_budget():
    assert picked(reckless=(1000, OUTSIDE), idle=(0, SAFE)) == "idle"


def test_a_broken_budget_sets_no_standard_for_the_others_returns():
    assert picked(reckless=(1000, OUTSIDE), idle=(0, SAFE), able=(10, BARELY_INSIDE)) == "able"
