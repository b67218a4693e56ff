"""Budgets on `Toll`, where the best policy spends exactly its limit."""

import numpy as np
import pytest

from rllib_ntk import Budget, InputError
from tests.short_training import Training
from tests.tiny_envs import Fork, Toll

PID = {"method": "pid", "step": 0.8, "proportional": 2.0, "schedule": "constant"}


def toll(*budgets, price=1.0, length=4, **settings):
    settings = {"dual": PID, "lr": 3e-3, "judge_episodes": 10_000, "hidden": [8]} | settings
    return Training(lambda: Toll(price, length), budgets=budgets, envs=16, **settings)


def at_most(limit, **keys):
    return Budget(cost="info.cost", at_most=limit, **keys)


def paying(training):
    return training.policy.probs([[0, 0]])[0, 1]


def test_one_dual_step_matches_a_hand_calculation():
    budgets = at_most(1), Budget(cost="info.cost", at_least=3), at_most(4)
    training = toll(
        *budgets, dual={"method": "ascent", "step": 0.1, "schedule": "constant", "initial": [1, 2, 0.1]}
    )
    training.run(1, episodes=20)
    cost = training.batch.actions.sum() / 20
    assert training.figures[-1]["multipliers"] == pytest.approx(
        [1 + 0.1 * (cost - 1), 2 - 0.1 * (cost - 3), 0]
    )


def test_fixed_weights_stay_and_enter_the_advantage_with_their_budgets_sign():
    training = toll(
        at_most(1), Budget(cost="info.cost", at_least=3), dual={"method": "fixed", "initial": [2, 5]}
    )
    lagrangian = training.run(2).trainer.lagrangian
    combined = lagrangian.weights(np.ones(3))
    assert lagrangian.multipliers.tolist() == [2, 5]
    assert combined / combined[0] == pytest.approx([1, -2, 5])


def test_initial_multipliers_must_match_the_budgets():
    with pytest.raises(InputError, match="2 numbers for 1 budgets"):
        toll(at_most(1), dual={"initial": [1, 2]})


def test_a_binding_budget_is_spent_and_a_slack_ones_multiplier_ends_at_zero():
    training = toll(at_most(1), at_most(1.6)).run(50, 256)
    multipliers = training.column("multipliers")
    assert training.column("costs")[25:, 0].mean() == pytest.approx(1, abs=0.1)
    assert multipliers[:, 1].max() > 0 == multipliers[-1, 1]
    assert multipliers[25:, 0].mean() > 0.3


@pytest.mark.parametrize(
    "budget",
    [
        at_most(0.25, over="mean"),
        at_most(0.25 * 1.875, over="discounted", gamma=0.5),
        Budget(cost="1 - action", at_least=3),
        Budget(stay_in="action == 0", probability=0.75),
    ],
    ids=["mean", "discounted", "at_least", "stay_in"],
)
def test_every_kind_of_budget_settles_at_its_limit(budget):
    training = toll(budget, length=1 if budget.stay_in else 4).run(40, 256)
    assert training.column("costs")[15:].mean() == pytest.approx(training.problem.limits[0].limit, rel=0.2)


@pytest.mark.parametrize("price", [1000, 0.001])
def test_the_units_of_a_cost_do_not_matter(price):
    plain, scaled = toll(at_most(1)).run(8), toll(at_most(price), price=price).run(8)
    assert paying(scaled) == pytest.approx(paying(plain), abs=1e-3)
    np.testing.assert_allclose(scaled.column("multipliers") * price, plain.column("multipliers"), rtol=1e-2)


@pytest.mark.parametrize("limit", [0, -1], ids=["zero", "impossible"])
def test_a_limit_with_no_room_drives_the_cost_down_and_stays_finite(limit):
    training = toll(at_most(limit), lr=0.02).run(30, 64)
    assert training.is_finite() and paying(training) < 0.05


@pytest.mark.parametrize("limit", [0, 1])
def test_a_cost_that_is_always_zero_costs_nothing(limit):
    training = toll(at_most(limit), price=0.0, lr=0.02).run(8)
    assert training.is_finite() and not training.column("multipliers").any() and paying(training) > 0.8


@pytest.mark.parametrize("length", [1, 60, None], ids=["one step", "longer than a batch", "endless"])
@pytest.mark.parametrize("over", ["sum", "mean", "discounted"])
def test_multipliers_move_whatever_the_episodes_length(length, over):
    training = toll(at_most(0.1, over=over), length=length).run(10, 160)
    assert training.is_finite() and training.column("multipliers").min() > 0
    assert paying(training) < 0.5


def count_numbers(state):
    if isinstance(state, dict):
        return sum(map(count_numbers, state.values()))
    return sum(map(count_numbers, state)) if isinstance(state, list) else np.size(state)


def test_the_state_stops_growing_once_the_critics_replay_is_full(monkeypatch):
    monkeypatch.setattr("rllib_ntk.agents.value_function.REPLAY_STEPS", 96)
    training = toll(at_most(1)).run(8, 32)
    size = count_numbers(training.trainer.state())
    assert count_numbers(training.run(20, 32).trainer.state()) == size


def test_a_mean_is_kept_as_the_verdict_measures_it_where_long_episodes_cost_more():
    training = Training(Fork, budgets=[at_most(0.5, over="mean")], dual=PID, hidden=[8], lr=3e-3).run(60, 256)
    assert training.column("costs")[30:].mean() == pytest.approx(0.45, abs=0.08)
