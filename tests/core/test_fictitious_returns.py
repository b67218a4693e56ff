import numpy as np
import pytest
import torch
from torch import nn

from rllib_ntk.core.fictitious_returns import MAX_STEP, augment
from rllib_ntk.core.rows import Rows, SolverStats
from rllib_ntk.core.weights import move_weights
from tests.networks import jacobian, stack
from tests.oracles import smallest_returns_cvxpy

SAME = nn.Identity()


class Case:
    """Six constrained states and a batch of 20 steps, on a smooth network."""

    def __init__(self):
        torch.manual_seed(0)
        self.network = stack(8, 100, 3, activation=nn.Tanh).double()
        self.states, self.batch = torch.randn(26, 8, dtype=torch.float64).split([6, 20])
        self.cells = torch.eye(3, dtype=torch.bool)[[0, 1, 2, 0, 1, 2]]
        self.cells[0, 1] = True  # a set of actions
        self.actions, self.returns = torch.randint(3, (20,)), torch.randn(20, dtype=torch.float64)

    def constrained(self, outputs):
        return (outputs.softmax(1) * self.cells).sum(1)

    def taken(self, outputs):
        return outputs.softmax(1)[range(20), self.actions]

    def probabilities(self):
        return self.constrained(self.network(self.states)).detach()

    def gradient(self, fictitious=0.0):
        """REINFORCE's, on the batch and on the constrained pairs with the given returns."""
        gain = (self.returns * self.taken(self.network(self.batch)).log()).sum()
        gain += (fictitious * self.constrained(self.network(self.states)).log()).sum()
        return torch.cat([part.flatten() for part in torch.autograd.grad(gain, self.network.parameters())])

    def solve(self, bounds, equal, lr):
        rows = Rows(self.states, self.cells, bounds.logit(), torch.tensor(equal), torch.ones(6, dtype=bool))
        self.stats = SolverStats()
        return augment(self.network, SAME, rows, self.gradient(), lr, self.stats)


KINDS = {"equalities": [True] * 6, "inequalities": [False] * 6, "mixed": [True, False] * 3}
WANTED = torch.tensor([0.05, 0.05, -0.05, -0.2, 0.02, 0.1], dtype=torch.float64)


@pytest.mark.parametrize("equal", KINDS.values(), ids=KINDS)
def test_the_returns_solve_the_equations_as_printed(equal):
    case, lr = Case(), 1e-3
    p, batch_p = case.probabilities(), case.taken(case.network(case.batch)).detach()
    j = jacobian(case.network, case.states, case.constrained)
    batch_j = jacobian(case.network, case.batch, case.taken)
    drift = lr * (j @ batch_j.T) @ (case.returns / batch_p)
    expected = smallest_returns_cvxpy((lr * j @ j.T / p).numpy(), (WANTED - drift).numpy(), np.array(equal))

    np.testing.assert_allclose(case.solve(p + WANTED, equal, lr).returns, expected, rtol=1e-4, atol=1e-3)
    assert not case.stats.slack


@pytest.mark.parametrize("equal", KINDS.values(), ids=KINDS)
def test_the_step_is_that_of_training_on_the_augmented_batch(equal):
    case = Case()
    returns, added = case.solve(case.probabilities() + WANTED, equal, 1e-3)
    assert returns.abs().max() > 1
    torch.testing.assert_close(case.gradient() + added, case.gradient(returns), rtol=1e-10, atol=1e-10)


def test_the_error_of_the_predicted_change_falls_as_the_square_of_the_rate():
    errors = []
    for lr in (1e-3, 1e-4, 1e-5):
        case = Case()
        predicted = case.probabilities() + 10 * lr * WANTED
        added = case.solve(predicted, KINDS["equalities"], lr).gradient
        move_weights(case.network, lr * (case.gradient() + added))
        errors.append((case.probabilities() - predicted).norm())
    np.testing.assert_allclose(np.diff(np.log10(errors)), -2, atol=0.05)


def test_slack_inequalities_add_nothing():
    case = Case()
    returns, added = case.solve(case.probabilities() / 2, KINDS["inequalities"], 1e-4)
    assert not returns.any() and not added.any() and case.stats.rounds == 0


@pytest.mark.parametrize("distance", [0, 1e-6])
def test_a_conflict_takes_slack_and_says_so(distance):
    case, lr = Case(), 1e-4
    case.states[1], case.cells[1] = case.states[0] + distance, ~case.cells[0]
    bounds = case.probabilities() + 0.03

    added = case.solve(bounds, KINDS["inequalities"], lr).gradient
    move_weights(case.network, lr * (case.gradient() + added))

    assert case.stats.slack and lr * added.norm() <= MAX_STEP
    if not distance:  # the step is then short enough for the other rows to be met
        assert (case.probabilities() - bounds)[2:].min() > -5e-3


def test_a_repeated_equality_is_no_conflict():
    case = Case()
    case.states[1], case.cells[1] = case.states[0], case.cells[0]
    returns = case.solve(case.probabilities() + 0.02, KINDS["equalities"], 1e-3).returns
    assert returns[0] == pytest.approx(returns[1]) and not case.stats.slack
