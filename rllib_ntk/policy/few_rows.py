"""The usual network on NumPy. For a few rows that takes a third of torch's time, which is nearly all overhead."""

from typing import Any

import numpy as np
from torch import nn

from rllib_ntk.core.passes import linear_stack
from rllib_ntk.policy.encoder import OUT_OF_RANGE
from rllib_ntk.policy.network import Network
from rllib_ntk.spaces.parts import UNBOUNDED

MAX_ROWS = 64


class FewRows:
    """It reads the network's weights in place, so it is never out of date."""

    def __init__(self, network: Network) -> None:
        self.network, encoder, self.layers = network, network.encoder, linear_stack(network.mlp) or []
        known = all(
            type(each) in (nn.Linear, nn.ReLU, nn.Tanh) and getattr(each, "bias", 0) is not None
            for each in self.layers
        )
        self.works = bool(self.layers) and known and not encoder.rbf
        self.encoder, self.weights = encoder, list(network.mlp.parameters())
        self._views: tuple[Any, list[np.ndarray]] = None, []

    def __reduce__(self) -> tuple[Any, ...]:
        return FewRows, (self.network,)  # a copy must look at its own network's weights

    def takes(self, rows: int) -> bool:
        return self.works and rows <= MAX_ROWS and self.weights[0].is_cpu

    def __call__(self, flat: np.ndarray) -> np.ndarray:
        """As `Network.forward`."""
        encoder, (places, arrays) = self.encoder, self._views
        tensors = [*encoder._buffers.values(), *self.weights]
        if places != (now := [each.data_ptr() for each in tensors]):  # type: ignore[union-attr]
            arrays = [each.detach().numpy() for each in tensors]  # type: ignore[union-attr]
            self._views = now, arrays
        continuous, categorical, code_start, _, mean, scale, *weights = arrays
        raw = flat[:, continuous] if encoder.codes else flat
        hidden = (raw - mean) / scale
        if encoder.open_ended and abs(raw).max(initial=0) >= UNBOUNDED:
            hidden = np.where(abs(raw) < UNBOUNDED, hidden, np.sign(raw) * OUT_OF_RANGE)
        with np.errstate(all="ignore"):  # the caller looks for outputs that are not finite
            hidden = hidden.astype(weights[0].dtype)
            if encoder.codes:
                codes = np.zeros((len(flat), encoder.codes), hidden.dtype)
                codes[np.arange(len(flat))[:, None], flat[:, categorical].astype(int) + code_start] = 1
                hidden = np.hstack([hidden, codes])
            for layer in self.layers:
                if type(layer) is nn.Linear:
                    hidden = hidden @ weights.pop(0).T + weights.pop(0)
                else:
                    hidden = np.maximum(hidden, 0) if type(layer) is nn.ReLU else np.tanh(hidden)
        return hidden
