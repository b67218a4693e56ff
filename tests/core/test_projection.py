import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from rllib_ntk.core.projection import MAX_ROUNDS, MAX_STEP, WORST_ROWS, project
from rllib_ntk.core.rows import Rows, SolverStats
from rllib_ntk.core.weights import flat_weights
from tests import networks
from tests.networks import jacobian, stack

SAME = nn.Identity()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rows_for(states, actions, bound=0.95, equal=False, hard=True):
    every = torch.ones(len(states), dtype=bool)
    cells = torch.eye(3, dtype=bool)[actions]
    return Rows(states, cells, (every.double() * bound).logit(), every & equal, every & hard)


def margins(network, rows):
    """p − c, or −|p − c| for an equality, from the softmax itself."""
    excess = (network(rows.inputs).double().softmax(1) * rows.cells).sum(1) - rows.target.sigmoid()
    return torch.where(rows.equal, -excess.abs(), excess).detach()


def scattered(count=18, **keys):
    return rows_for(torch.randn(count, 4), torch.randint(3, (count,)), **keys)


def badly_scaled():
    """Opposed pairs that differ only in a feature of size 1, beside features of up to 500."""
    states = torch.randn(9, 4).repeat(2, 1) * torch.tensor([0.01, 1, 30, 500])
    states[:9, 1], states[9:, 1] = 1, -1
    return rows_for(states, [0] * 9 + [1] * 9)


def repeated(**keys):
    return Rows.join([scattered(5, **keys)] * 4)


def on_a_line():
    """More rows than a linear network has weights."""
    return rows_for(torch.linspace(-1, 1, 30)[:, None] * torch.ones(4), [0] * 30, 0.8)


HARD_CASES = {
    "deep": lambda: (stack(4, *[32] * 6, 3), scattered()),
    "deep tanh": lambda: (stack(4, *[32] * 6, 3, activation=nn.Tanh), scattered()),
    "wide": lambda: (stack(4, 5000, 3), scattered()),
    "badly scaled": lambda: (stack(4, 64, 64, 3), badly_scaled()),
    "repeated rows": lambda: (stack(4, 64, 3), repeated()),
    "repeated equalities": lambda: (stack(4, 64, 3), repeated(bound=0.7, equal=True)),
    "more rows than weights": lambda: (nn.Linear(4, 3), on_a_line()),
    "mixed": lambda: (stack(4, 64, 64, 3), Rows.join([scattered(9), scattered(9, bound=0.3, equal=True)])),
    "general path": lambda: (networks.normalised(4, 3), scattered(6)),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", HARD_CASES)
def test_it_converges_on_hard_cases(case, seed):
    torch.manual_seed(seed)
    network, rows = HARD_CASES[case]()
    assert project(network, SAME, rows).converged
    assert margins(network, rows).min() > -3e-5


def test_two_thousand_points_take_small_programs():
    states = torch.randn(2600, 4)
    states = states[(states[:, 0] + states[:, 1]).abs() > 0.3][:2000]
    network, stats = stack(4, 64, 64, 3), SolverStats()
    rows = rows_for(states, (states[:, 0] + states[:, 1] > 0).long())

    assert len(rows) == 2000 and project(network, SAME, rows, stats).converged
    assert margins(network, rows).min() > -1e-6
    assert stats.rows <= 2 * WORST_ROWS


def test_rows_that_hold_leave_the_weights_alone():
    network, stats = stack(4, 16, 3), SolverStats()
    before = flat_weights(network)
    assert project(network, SAME, scattered(bound=0.01), stats).converged
    assert torch.equal(flat_weights(network), before) and stats.rounds == 0


def test_a_small_correction_is_the_least_norm_one():
    network, states = stack(4, 32, 3, activation=nn.Tanh).double(), torch.randn(5, 4).double()

    def odds(outputs):
        return outputs.softmax(1)[:, 0].logit()

    shortfall, before = 1e-3 * torch.randn(5).double(), flat_weights(network)
    expected = jacobian(network, states, odds).pinverse() @ shortfall
    bounds = (odds(network(states)).detach() + shortfall).sigmoid()

    assert project(network, SAME, rows_for(states, [0] * 5, bounds, equal=True)).converged
    assert (flat_weights(network) - before - expected).norm() < 1e-3 * expected.norm()


def test_a_round_moves_the_weights_only_so_far():
    network = stack(4, 8, 3)
    before = flat_weights(network)
    assert not project(network, SAME, scattered(bound=0.9999), max_rounds=1).converged
    assert (flat_weights(network) - before).norm() == pytest.approx(MAX_STEP, rel=1e-3)


def test_a_contradiction_never_converges_and_its_rows_push_hardest():
    network, states, stats = stack(4, 32, 3), torch.randn(5, 4), SolverStats()
    states[3] = states[1]
    converged, duals = project(network, SAME, rows_for(states, [0, 0, 1, 1, 2]), stats)
    assert not converged and stats.rounds == MAX_ROUNDS
    assert set(duals.argsort()[-2:].tolist()) == {1, 3}
    assert flat_weights(network).isfinite().all()


def test_soft_rows_are_served_but_yield_to_hard_ones():
    network, hard = stack(4, 64, 3), rows_for(torch.randn(1, 4), [0])
    opposed, free = rows_for(hard.inputs, [1], hard=False), rows_for(-hard.inputs, [2], hard=False)
    before = margins(network, free)

    assert project(network, SAME, Rows.join([hard, opposed, free]), soft_rounds=10).converged
    assert margins(network, hard) >= 0
    assert margins(network, free) > before


def test_weights_that_are_not_finite_are_reported_at_once():
    network, stats = stack(4, 8, 3), SolverStats()
    nn.init.constant_(network[0].bias, math.nan)
    assert not project(network, SAME, scattered(), stats).converged and stats.rounds == 0


def test_anchors_keep_the_policy_as_it_is_elsewhere():
    wanted, elsewhere = (
        rows_for(torch.randn(3, 4) + 2, [0, 0, 0], hard=False),
        scattered(400, equal=True, hard=False),
    )

    def moved(count):
        torch.manual_seed(1)
        network = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 3))
        before = replace(elsewhere, target=elsewhere.score(network, SAME))
        project(network, SAME, wanted, soft_rounds=50, anchors=before[:count])
        assert margins(network, wanted).min() > -0.01
        return before.miss(before.score(network, SAME))[200:].mean()  # at states that were no anchors

    assert moved(200) < moved(0) / 2
