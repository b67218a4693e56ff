"""Independent random streams from a run's one seed."""

from typing import Literal, get_args

import numpy as np

Purpose = Literal["learner", "runner", "selection", "judging", "evaluating", "repair"]


def stream(seed: int, purpose: Purpose, *indices: int) -> np.random.SeedSequence:
    """Neighbouring seeds, runners and purposes share nothing, as they would with `seed + index`."""
    return np.random.SeedSequence(seed, spawn_key=(get_args(Purpose).index(purpose), *indices))
