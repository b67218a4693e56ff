"""A loop that runs on NumPy's arrays, and can also be written into an ONNX graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def repeat(body: Callable[..., Sequence[Any]], limit: int, go: Any, *state: Any) -> Sequence[Any]:
    """While `go`, and at most `limit` times: `go, *state = body(*state)`. Returns the state."""
    if not isinstance(go, np.generic):
        return go.tape.repeat(body, limit, go, *state)
    for _ in range(limit):
        if not go:
            break
        go, *state = body(*state)  # type: ignore[assignment]
    return state
