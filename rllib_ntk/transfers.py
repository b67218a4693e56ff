"""Between the host and a GPU, with few waits: an upload is only queued, and downloads are made together.

Torch is imported when it is needed, since the guard uses `beside` and must run without it.
"""

from typing import Any

import numpy as np


def upload(array: np.ndarray, device: Any) -> Any:
    """A copy of `array`, as a tensor on `device`. Only from pinned memory does the host go on at once."""
    import torch

    tensor = torch.tensor(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def beside(values: Any, index: Any) -> Any:
    """`index`, ready to index `values` with. On a GPU, torch would upload it and wait."""
    return upload(index, values.device) if getattr(values, "is_cuda", False) else index


def download(*tensors: Any) -> list[np.ndarray]:
    """Copies on the host, for one wait. They travel as float64, which holds integers up to 2⁵³."""
    import torch

    if all(each.is_cpu for each in tensors):
        return [each.detach().numpy().copy() for each in tensors]
    joined = torch.cat([each.detach().reshape(-1).double() for each in tensors]).cpu()
    parts = joined.split([each.numel() for each in tensors])
    return [part.to(each.dtype).view(each.shape).numpy() for part, each in zip(parts, tensors, strict=True)]
