"""Note, for each raw observation, which conditions fire and which actions are illegal."""

from collections import defaultdict
from typing import Any

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.policy.guard import Guard

NOTES = "constraint_notes"
MAX_EPISODES = 100_000  # whose memory is held; RLlib drops some without ending them


def notes_at(guard: Guard, flat: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """bool [n, conditions + cells]. All false, as RLlib pads a sequence, restricts nothing."""
    legal = guard.legal(flat, fired := guard.problem.fired(flat), masks)
    return np.hstack([fired, np.zeros((len(flat), guard.cells.count), bool) if legal is None else ~legal])


class NoteConstraints(ConnectorV2):
    """It adds the column `NOTES`, and keeps what each episode's constraints remember."""

    def __init__(self, problems: dict[str, Problem]) -> None:
        super().__init__()
        self.guards = {name: Guard(problem) for name, problem in problems.items()}
        self._last: dict[Any, tuple[int, np.ndarray]] = {}  # by episode: its step, and its features then

    def __call__(self, *, batch: dict[str, Any], episodes: list[Any], **kwargs: Any) -> dict[str, Any]:
        by_module = defaultdict(list)
        for episode in self.single_agent_episode_iterator(episodes):
            if (module := episode.module_id or DEFAULT_MODULE_ID) in self.guards:
                by_module[module].append(episode)
        for module, own in by_module.items():
            guard, problem = self.guards[module], self.guards[module].problem
            flat = np.array([self._features(problem, episode) for episode in own])
            masks = (
                np.array([self._mask(problem, episode) for episode in own])
                if problem.mask and problem.mask.given
                else None
            )
            for episode, notes in zip(own, notes_at(guard, flat, masks), strict=True):
                self.add_batch_item(batch, NOTES, notes, episode)
        return batch

    def _features(self, problem: Problem, episode: Any) -> np.ndarray:
        key = episode.multi_agent_episode_id or episode.id_, episode.agent_id
        step, flat = self._last.pop(key, (None, None))
        if step != episode.t:
            memory = problem.observations.first_memory
            if flat is not None:
                (memory,) = problem.remembered(
                    flat[None], problem.actions.flattened([episode.get_actions(-1)])
                )
            raw = problem.observations.raw.flatten(episode.get_observations(-1))
            flat = np.append(raw, memory) if len(memory) else raw
        assert flat is not None
        if problem.monitors and not episode.is_done:
            self._last[key] = episode.t, flat
            if len(self._last) > MAX_EPISODES:
                del self._last[next(iter(self._last))]
        return flat

    def _mask(self, problem: Problem, episode: Any) -> np.ndarray:
        assert problem.mask
        if episode.is_done:
            return np.ones(problem.mask.size, bool)
        return problem.mask.read(None, episode.get_infos(-1))
