"""Meet the points before the first episode, or refuse them."""

import numpy as np

from rllib_ntk.core.process_group import ProcessGroup
from rllib_ntk.core.projection import project
from rllib_ntk.core.rows import SolverStats
from rllib_ntk.enforce.teaching import point_rows
from rllib_ntk.errors import InputError
from rllib_ntk.policy.policy import Policy

SATURATED = 0.999  # a state where one choice has this probability no longer explores
MAX_SATURATED_SHARE = 2 / 3
_PROBES = 512


def fit_points(
    policy: Policy, spread: tuple[np.ndarray, np.ndarray], stats: SolverStats, group: ProcessGroup
) -> None:
    """Project onto the points. `spread` is the mean and scale of the states that the policy is likely to meet."""
    if not len(policy.problem.points.target):
        return
    before = saturated_share(policy, spread)
    converged, duals = project(policy.network.mlp, policy.head.cell_logits, point_rows(policy), stats, group)
    if not converged:
        raise InputError(
            f"constraints: the network cannot meet {_culprits(policy, duals)}. Move such points apart, "
            "loosen a bound, or give the network more width with algorithm.hidden."
        )
    share = saturated_share(policy, spread)
    if share > MAX_SATURATED_SHARE > before:
        raise InputError(
            f"constraints: meeting {_culprits(policy, duals)} saturates the policy at {share:.0%} of other states, "
            "where it would never explore. Move opposed points apart or loosen the bounds; for a sharp switch, "
            "use rules. If the features really are that small, bound them in the observation space."
        )


def saturated_share(policy: Policy, spread: tuple[np.ndarray, np.ndarray]) -> float:
    """The share of states, drawn around `spread`, at which the network no longer explores."""
    layout, rng = policy.problem.observations, np.random.default_rng(0)
    probes = rng.normal(*spread, (_PROBES, layout.size)).clip(layout.low, layout.high)
    whole = layout.categories > 0
    probes[:, whole] = layout.low[whole] + rng.integers(layout.categories[whole], size=(_PROBES, whole.sum()))
    tops = policy.problem.cells.padded(policy.cell_probabilities(probes, guard=False)).max(2)
    return float(np.mean((tops > SATURATED) & (policy.problem.cells.widths > 1), 0).max())


def _culprits(policy: Policy, duals: np.ndarray) -> str:
    """The point that had to push hardest, and the hardest pushing one that wants something else."""
    problem, points = policy.problem, policy.problem.points
    first, *others = (-duals).argsort().tolist()
    opposed = [
        row
        for row in others
        if duals[row] > 0
        and (points.equal[[first, row]].any() or (points.cells[row] != points.cells[first]).any())
    ]
    return " together with ".join(
        f"{problem.constraints[points.owner[row]].name!r} (at {problem.describe_state(points.states[row])})"
        for row in [first, *opposed[:1]]
    )
