"""Play fresh episodes until every budget's verdict is clear, or no more can be afforded."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Self

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.evaluate.budgets import budget_verdicts
from rllib_ntk.evaluate.confidence import ERROR_RATE
from rllib_ntk.evaluate.history import History
from rllib_ntk.evaluate.playing import LONGEST, Played
from rllib_ntk.evaluate.verdicts import Verdict, Word

FIRST_LOOK, MOST_EPISODES = 100, 100_000
MIN_STEPS = 10_000  # that judging may take, however short the training was
SPARE_STEPS, SPARE_SECONDS = (
    400_000,
    20.0,
)  # a quick environment may play this much, if training's steps are fewer
GROWTH = 3  # from each look to the next


@dataclass(frozen=True)
class Allowance:
    """What may be spent on fresh episodes, going by the training."""

    steps: int
    length: float  # of an episode, as expected
    longest: int  # steps after which an episode is taken to have no end

    @classmethod
    def after(cls, history: History) -> Self:
        steps, recent = max(history.env_steps, 1 if history.hurried else MIN_STEPS), history.lengths[-100:]
        if not len(recent):
            return cls(steps, *((steps, MIN_STEPS) if history.env_steps else (100, LONGEST)))
        return cls(steps, float(recent.mean()), max(LONGEST, 4 * int(recent.max())))

    @property
    def episodes(self) -> int:
        """As many as fit in the training's own steps."""
        return max(int(self.steps / self.length), 1)

    @property
    def to_select(self) -> int:
        """The episodes for model selection."""
        return min(max(self.episodes // 2, min(self.episodes, 2 * FIRST_LOOK)), MOST_EPISODES // 4)

    def looks(self, first: int) -> list[int]:
        """The rising totals of episodes at which budgets are judged, from `first` to all that can be afforded."""
        total = min(int(max(2 * self.steps, SPARE_STEPS) / self.length), MOST_EPISODES)
        looks: list[int] = []
        while total >= 2 * first:
            looks.insert(0, total)
            total //= GROWTH
        return [first, *looks]


def judge(
    problem: Problem, play: Callable[[int, int], Played], looks: list[int], history: History
) -> tuple[Played, list[Verdict]]:
    """`play(episodes, look)` gives further episodes. The looks share the error rate: the last has half of it.

    So over all of them, a budget that is not met is called met with probability at most `ERROR_RATE`.
    """
    played, deadline, verdicts = Played(), monotonic() + SPARE_SECONDS / (10 if history.hurried else 1), []
    for number, total in enumerate(looks):
        share = 1 if len(looks) == 1 else 0.5 if total == looks[-1] else 0.5 / (len(looks) - 1)
        started, count = monotonic(), total - len(played.episodes)
        played += play(count, number)
        verdicts = budget_verdicts(problem, played, history, share * ERROR_RATE)
        open_ = [entry for entry in verdicts if not entry.ok]
        if (
            played.cut
            or total == looks[-1]
            or not all(_may_decide(entry, looks[-1]) for entry in open_)
            or not open_
        ):
            break
        growth = looks[number + 1] / len(played.episodes)
        late = monotonic() + (monotonic() - started) * (looks[number + 1] - total) / count > deadline
        if late and played.steps * growth > 2.5 * Allowance.after(history).steps:
            break
    return played, verdicts


def _may_decide(verdict: Verdict, episodes: int) -> bool:
    """Whether that many episodes could settle it. A bound's distance from the mean falls no faster than 1 / n."""
    if verdict.word is not Word.TOO_FEW:
        return False
    entry = verdict.figures
    sign = 1 if entry["sense"] == "at_most" else -1
    best, worst = (entry["lower"], entry["upper"])[::sign]
    reach = best + (worst - entry["mean"]) * entry["episodes"] / episodes
    return not entry["inside_on_the_mean"] or not entry["limit"] or sign * (reach - entry["limit"]) <= 0
