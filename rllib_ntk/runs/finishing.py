"""The end of a run: pick the policy, repair its regions, restore its points, and judge it."""

from typing import Any

from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.learning.teacher import Memory
from rllib_ntk.policy.policy import Policy
from rllib_ntk.runs.candidates import Candidates
from rllib_ntk.runs.progress import Progress


def finish(
    experiment: Experiment, policy: Policy, candidates: Candidates, memory: Memory, progress: Progress
) -> dict[str, Any]:
    """Turn `policy`, the last one trained, into the one to save. Returns what summary.json adds about it."""
    return {}
