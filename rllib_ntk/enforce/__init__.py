"""Keeping the network itself to its constraints: before, during and after training."""

from rllib_ntk.core.process_group import SOLO, ProcessGroup
from rllib_ntk.enforce.enforcer import Enforcer
from rllib_ntk.enforce.fictitious_returns import FictitiousReturns
from rllib_ntk.enforce.projection import FitOnce, Projection
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.policy.policy import Policy

ENFORCERS = {
    "project": Projection,
    "fictitious_returns": FictitiousReturns,
    "once": FitOnce,
    "none": Enforcer,
}


def enforcer_for(policy: Policy, settings: Settings, group: ProcessGroup = SOLO) -> Enforcer:
    """The one that `settings.enforce` names."""
    return ENFORCERS[settings.enforce](policy, settings, group)
