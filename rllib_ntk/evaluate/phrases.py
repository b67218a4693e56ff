"""Numbers as they stand in sentences."""

from math import floor
from typing import Any


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{floor(share * 1000 + 1e-9) / 10:g}%"


def counted(count: int, noun: str) -> str:
    """Such as "1 step" or "2,000 steps"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def change_in_words(change: dict[str, Any]) -> str:
    """How a policy differs from the one that its run started from."""
    text = f"The policy that it started from returned {change['return_before']:.5g}, "
    text += f"and this one {change['return_after']:.5g} on the same seeds."
    if not change["states"]:
        return text
    return (
        f"{text} Where no rule or region fires, the network's likeliest action changed at {change['other_action']:.1%} "
        f"of {counted(change['states'], 'visited state')}; the mean KL divergence is {change['kl']:.2g}."
    )
