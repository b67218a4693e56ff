"""Try an experiment's constraints on a random policy, in seconds, with neither Ray nor torch."""

from rllib_ntk.runs.check.findings import check

__all__ = ["check"]
