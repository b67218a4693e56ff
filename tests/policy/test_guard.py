import cvxpy as cp
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import rel_entr, softmax

from rllib_ntk.constraints.bounds import Bound
from rllib_ntk.constraints.cells import Cells
from rllib_ntk.constraints.priority import winners
from rllib_ntk.policy.active_sets import ActiveSets
from rllib_ntk.policy.guard import guarded
from rllib_ntk.policy.guard_gradient import guarded_log_probabilities
from rllib_ntk.spaces.actions import ActionLayout

CELLS = 6
LAYOUT = Cells(ActionLayout.from_space(Discrete(CELLS)))
ROUNDING = 1e-6
seeds = st.integers(0, 2**32)


def quick(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def bound(members, target, equal=False):
    return Bound(np.isin(np.arange(CELLS), members), target, equal, slice(0, CELLS))


def plans_for(bounds, rows=1):
    return ActiveSets(bounds, LAYOUT)(np.ones((rows, len(bounds)), bool))


def guard(logits, bounds):
    return lifted(np.atleast_2d(logits), plans_for(bounds, len(np.atleast_2d(logits))))


def lifted(logits, active):
    found = guarded(logits[:, None], LAYOUT.valid, active)
    return found._replace(probabilities=found.probabilities[:, 0])


def some_cells(rng):
    return rng.permutation(CELLS)[: rng.integers(1, CELLS)]


def met_by(p, rng, equalities=True):
    """Up to five random bounds that `p` meets: masks where it has no mass outside, and some equalities."""
    bounds = []
    for _ in range(rng.integers(1, 6)):
        members = some_cells(rng)
        mass = p[members].sum()
        if mass > 1 - 1e-12:
            bounds.append(bound(members, 1.0))
        elif mass > 0 and equalities and rng.random() < 0.2:
            bounds.append(bound(members, mass, equal=True))
        else:
            bounds.append(bound(members, mass * rng.uniform(0.7, 0.999)))
    return bounds


def feasible_bounds(rng, equalities=True):
    weights = rng.dirichlet(np.ones(CELLS)) * (rng.permutation(CELLS) >= rng.integers(3))
    return met_by(weights / weights.sum(), rng, equalities)


def assert_met(p, bounds):
    np.testing.assert_allclose(p.sum(1), 1)
    assert (p >= 0).all()
    for each in bounds:
        excess = p @ each.cells - each.target
        assert (-abs(excess) if each.equal else excess).min() > -ROUNDING
        assert each.target < 1 or not p[:, ~each.cells].any()


@quick(80)
@given(seeds, st.sampled_from([0.1, 3, 30, 1e4]))
def test_every_jointly_feasible_set_of_bounds_is_met(seed, spread):
    rng = np.random.default_rng(seed)
    bounds = feasible_bounds(rng)
    assert plans_for(bounds).kept.all()
    assert_met(guard(spread * rng.normal(size=(8, CELLS)), bounds).probabilities, bounds)


@quick(40)
@given(seeds)
def test_nothing_changes_where_the_bounds_hold(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=CELLS)
    p, acted = guard(logits, met_by(softmax(logits), rng))
    np.testing.assert_allclose(p[0], softmax(logits), atol=1e-12)
    assert not acted.any()


def roomy_bounds(rng):
    """Where bounds leave almost no room the sweeps run out, and the result obeys without being the closest."""
    if rng.random() < 0.25:
        return [bound([0, 1], rng.uniform(0.2, 0.8), equal=True), bound([1, 2], rng.uniform(0.2, 0.9))]
    return feasible_bounds(rng, equalities=False)


@quick(40)
@given(seeds)
def test_it_is_the_closest_distribution_in_kl(seed):
    rng = np.random.default_rng(seed)
    bounds, logits = roomy_bounds(rng), 2 * rng.normal(size=CELLS)
    p = cp.Variable(CELLS, nonneg=True)
    demands = [p @ b.cells == b.target if b.equal else p @ b.cells >= b.target for b in bounds]
    closest = cp.Problem(cp.Minimize(cp.sum(cp.rel_entr(p, softmax(logits)))), [cp.sum(p) == 1, *demands])
    closest.solve(solver=cp.CLARABEL)

    ours = guard(logits, bounds).probabilities[0]
    assert rel_entr(ours, softmax(logits)).sum() == pytest.approx(closest.value, abs=1e-4)
    np.testing.assert_allclose(ours, p.value, atol=1e-3)


def can_hold(bounds):
    sets, targets = np.array([b.cells for b in bounds], float), np.array([b.target for b in bounds])
    return linprog(np.zeros(CELLS), -sets, -targets, np.ones((1, CELLS)), [1]).success


@quick(40)
@given(seeds)
def test_in_a_conflict_the_earlier_bound_wins(seed):
    rng = np.random.default_rng(seed)
    bounds = [bound(some_cells(rng), min(rng.uniform(0.3, 1.2), 1.0)) for _ in range(5)]
    winners = []
    for each in bounds:
        if can_hold([*winners, each]):
            winners.append(each)

    assert plans_for(bounds).kept[0].tolist() == [any(each is w for w in winners) for each in bounds]
    assert_met(guard(3 * rng.normal(size=(4, CELLS)), bounds).probabilities, winners)


def test_one_bound_raises_its_logits_by_the_missing_log_odds():
    logits = np.arange(6.0)
    q = softmax(logits)
    missing = np.log(0.9 / 0.1) - np.log(q[:2].sum() / q[2:].sum())
    p, acted = guard(logits, [bound([0, 1], 0.9)])
    np.testing.assert_allclose(p[0], softmax(logits + missing * (np.arange(6) < 2)))
    assert acted.all()


def test_bounds_that_leave_no_room_still_hold():
    bounds = [bound([0], 0.5), bound([1, 2], 0.5)]
    assert_met(guard(np.arange(6.0), bounds).probabilities, bounds)


def test_each_row_gets_the_bounds_that_fire_there_whatever_was_planned_before():
    shared = ActiveSets([bound([0], 0.9), bound([1], 0.9), bound([0, 2], 1.0)], LAYOUT)
    patterns = np.array([[0, 0, 0], [0, 1, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 0, 1]], bool)
    one_by_one = [lifted(np.zeros((1, CELLS)), shared(row[None])).probabilities[0] for row in patterns]
    together = lifted(np.zeros((6, CELLS)), shared(patterns)).probabilities

    np.testing.assert_allclose(together, one_by_one)
    np.testing.assert_allclose(together[:, 0], [1 / 6, 0.02, 0.9, 0.02, 0.9, 0.5])


@quick(25)
@given(seeds)
def test_the_gradient_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    active_sets = plans_for(roomy_bounds(rng), rows=2)
    logits = torch.tensor(rng.normal(size=(2, CELLS)), requires_grad=True)
    weights, direction = torch.tensor(rng.normal(size=(2, 2, CELLS)))

    def loss(logits):
        return (
            guarded_log_probabilities(logits[:, None], LAYOUT.valid, active_sets)[:, 0].clamp(min=-1e4)
            * weights
        ).sum()

    (gradient,) = torch.autograd.grad(loss(logits), logits)
    ends = logits + 1e-3 * direction, logits - 1e-3 * direction
    # Where a bound becomes tight there is a kink, and no derivative to compare with.
    masses = (
        active_sets.sets[:, 0] @ lifted(end.detach().numpy(), active_sets)[0][:, :, None] for end in ends
    )
    assume(np.array_equal(*(mass[:, :, 0] - active_sets.targets[:, 0] < 1e-7 for mass in masses)))
    difference = (loss(ends[0]) - loss(ends[1])) / 2e-3
    assert (gradient * direction).sum().item() == pytest.approx(difference.item(), abs=2e-3)


@quick(60)
@given(seeds, st.booleans())
def test_legal_cells_act_as_a_mask_that_outranks_everything(seed, only_masks):
    rng = np.random.default_rng(seed)
    bounds = [
        bound(some_cells(rng), 1.0 if only_masks or i < 2 else rng.choice([0.3, 0.9])) for i in range(5)
    ]
    fired, legal = rng.random((6, 5)) < 0.6, np.array([bound(some_cells(rng), 1).cells for _ in range(6)])
    logits, found = rng.normal(size=(6, CELLS)), ActiveSets(bounds, LAYOUT)(fired, legal)
    for row, p in enumerate(lifted(logits, found).probabilities):
        demands = [bound(np.flatnonzero(legal[row]), 1), *(bounds[k] for k in np.flatnonzero(fired[row]))]
        won = winners(demands)
        assert np.flatnonzero(found.kept[row][fired[row]]).tolist() == [i - 1 for i in won[1:]]
        assert_met(p[None], [demands[i] for i in won])


@quick(60)
@given(seeds, st.sampled_from([0.1, 3, 30]))
def test_one_row_in_plain_python_is_what_numpy_gives_for_many(seed, spread):
    rng = np.random.default_rng(seed)
    bounds, logits = roomy_bounds(rng), spread * rng.normal(size=(1, CELLS))
    np.testing.assert_allclose(
        guard(logits, bounds)[0][0], guard(logits.repeat(20, 0), bounds)[0][0], atol=1e-6
    )
