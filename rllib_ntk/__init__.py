"""Constrained reinforcement learning on Ray RLlib.

Names are imported on first use, so that loading a policy imports no Ray and `--help` no torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Budget": "constraints.declarations",
    "Point": "constraints.declarations",
    "Region": "constraints.declarations",
    "Require": "constraints.declarations",
    "Rule": "constraints.declarations",
    "InputError": "errors",
    "EnvironmentFault": "errors",
    "load_policy": "policy.storage",
    "ConstrainedPG": "rllib.algorithm",
    "ConstrainedPGConfig": "rllib.config",
    "constrain": "rllib.adapter",
    "start_ray": "cluster.startup",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
