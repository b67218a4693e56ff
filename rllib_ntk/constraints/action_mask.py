"""The legal actions, as the environment gives them: one flag for each value of each discrete part."""

import re
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np

from rllib_ntk.errors import EnvironmentFault, InputError, hint
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout
from rllib_ntk.spaces.parts import address

_USUAL = re.compile(r"mask|legal|valid|avail", re.IGNORECASE)


class ActionMask:
    """`source` is `info.KEY`, `obs.KEY` or `METHOD()`."""

    def __init__(self, source: str, observations: ObservationLayout, actions: ActionLayout) -> None:
        self.source, self.size, self.features, self.method = source, int(actions.counts.sum()), None, None
        root, *steps = re.findall(r"[^.\[\]'\"\s]+", source) or [""]
        self.path = tuple(int(step) if step.isdecimal() else step for step in steps)
        if not self.size:
            raise InputError(
                "action_mask: the action has no discrete part. Bound continuous ones with `require`."
            )
        if method := re.fullmatch(r"(?:env\.)?([A-Za-z]\w*)\(\)", source.strip()):
            self.method = method[1]
        elif root == "obs" and steps:
            self.features = observations.root.under(self.path)
            if not self.features:
                known = [address(path) for path, _ in observations.root.leaves()]
                raise InputError(f"action_mask: the observation has no {source}. {hint(source, known)}")
            if len(self.features) != self.size:
                raise InputError(f"action_mask: {source} {self._wrong_size(len(self.features))}.")
        elif not (root == "info" and steps):
            raise InputError(f"action_mask: {source!r} is none of info.KEY, obs.KEY and action_masks().")

    @property
    def given(self) -> int:
        """How many flags come beside the observation."""
        return 0 if self.features else self.size

    def _wrong_size(self, size: int) -> str:
        return f"has {size:,} entries, and must have {self.size:,}: one for each value of each discrete part"

    def read(self, env: Any, info: Mapping[Any, Any], copies: int | None = None) -> np.ndarray:
        """bool [given], after a reset or a step; or [copies, given] of a vector environment."""
        try:
            found: Any = _method(env, self.method) if self.method else reduce(getitem, self.path, info)
        except AttributeError, KeyError, IndexError, TypeError:
            keys = "" if self.method else f" Its keys are: {', '.join(map(str, info)) or 'none'}."
            raise EnvironmentFault(f"action_mask: the environment gave no {self.source}.{keys}") from None
        legal = self.checked(found() if self.method else found, EnvironmentFault, copies or 1)
        return legal.reshape(copies, -1) if copies else legal

    def checked(self, mask: Any, error: type[Exception] = InputError, copies: int = 1) -> np.ndarray:
        """A copy, flat. It may be one array, or one for each part."""
        try:
            flags = mask if type(mask) is np.ndarray else np.concatenate(list(_arrays(mask)), axis=None)
            legal = flags.astype(bool).reshape(-1)
            fits = flags.dtype == bool or (legal == flags.reshape(-1)).all()
        except TypeError, ValueError:
            fits = False
        if not fits:
            raise error(
                f"action_mask: {reprlib.repr(mask)} must hold 1 or True for a legal action, and else 0."
            )
        if len(legal) != copies * self.size:
            raise error(f"action_mask: {self.source} {self._wrong_size(len(legal) // copies)}.")
        return legal

    def of(self, flat: Any, given: Any) -> Any:
        """bool [n, size]: what the observation and any `given` masks both allow. None if neither says."""
        if not self.features:
            return given
        return flat[:, self.features] > 0 if given is None else (flat[:, self.features] > 0) & given


def _method(env: Any, name: str) -> Any:
    if hasattr(env, "get_wrapper_attr"):
        return env.get_wrapper_attr(name)
    return getattr(env.unwrapped, name, None) or partial(env.unwrapped.call, name)


def _arrays(mask: Any) -> Iterator[np.ndarray]:
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask)]  # as Gymnasium orders a Dict
    if isinstance(mask, list | tuple) and len(mask) and not np.isscalar(mask[0]):
        for part in mask:
            yield from _arrays(part) if part is not None else ()
    else:
        yield np.asarray(mask)


def unused_advice(source: str) -> str:
    """For a mask that is on offer."""
    return f"The environment gives its legal actions as {source}, and they are not used. Write `action_mask: {source}`."


def mask_on_offer(env: Any, observations: ObservationLayout, actions: ActionLayout) -> str | None:
    """What to write as `action_mask` for an environment that seems to give one. This resets it."""
    if actions.continuous:
        return None
    info: Any = {}
    with suppress(Exception):  # a faulty environment is reported where it is stepped
        info = dict(env.reset(seed=0)[1])
    sources = [f"info.{key}" for key in info] + [address(path) for path, _ in observations.root.leaves()]
    for source in filter(_USUAL.search, [*sources, "action_masks()"]):
        with suppress(Exception):
            if (mask := ActionMask(source, observations, actions)).given:
                mask.read(env, info, getattr(env, "num_envs", None))
            return source
    return None
