"""A checkpoint is one safetensors file: a tree of plain values as JSON metadata, with its arrays beside it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rllib_ntk.policy.storage import read_stored, stored_bytes

FORMAT = 2
_ARRAY = "$array"


def checkpoint_bytes(state: dict[str, Any]) -> bytes:
    """Nested plain values and arrays, as safetensors with JSON."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray | np.generic) -> dict[str, str]:
        arrays[name := str(len(arrays))] = np.array(array, order="C")
        return {_ARRAY: name}

    description = json.dumps({"format": FORMAT, "state": state}, default=set_aside)
    return stored_bytes(description, arrays)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The inverse of `checkpoint_bytes`."""
    description, arrays = read_stored(path, FORMAT)

    def filled(node: Any) -> Any:
        if isinstance(node, dict):
            return (
                arrays[node[_ARRAY]]
                if _ARRAY in node
                else {key: filled(value) for key, value in node.items()}
            )
        return [filled(value) for value in node] if isinstance(node, list) else node

    return filled(description["state"])
