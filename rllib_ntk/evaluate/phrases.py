"""Numbers as they stand in sentences."""

from math import floor


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{floor(share * 1000 + 1e-9) / 10:g}%"


def counted(count: int, noun: str) -> str:
    """Such as "1 step" or "2,000 steps"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
