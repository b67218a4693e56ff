"""Choose among a run's candidate policies, on episodes that are used for nothing else."""

from collections.abc import Callable, Mapping, Sequence
from math import sqrt
from statistics import NormalDist

import numpy as np

from rllib_ntk.constraints.problem import Limit
from rllib_ntk.runs.confidence import ERROR_RATE, upper_bound
from rllib_ntk.runs.playing import Played

EPISODES_EACH, FEWEST_EACH = 30, 5
FINALISTS = 2
# Far behind is by both: deviations of an episode's return, and a share of it.
FAR_DEVIATIONS, FAR_SHARE = 2.0, 0.25
_OUTSIDE = 2
_Z = NormalDist().inv_cdf(1 - ERROR_RATE)
_LIKELY = 0.5  # standard errors of room, beyond what the judging needs


def pick(
    names: Sequence[str],
    play: Callable[[str, int, int], Played],
    limits: Sequence[Limit],
    ceilings: Callable[[Played], Sequence[float]],
    judged: int,
    affordable: int,
) -> str:
    """Spend about `judged` episodes, and at most `affordable`: half on all candidates, half on the best two.

    `play(name, episodes, heat)` must give every candidate the same seeds in the same heat.
    """
    each = min(max(EPISODES_EACH, judged // (2 * len(names))), affordable // len(names))
    if len(names) == 1 or each < FEWEST_EACH:
        return names[0]

    def ranked(results: Mapping[str, Played]) -> list[str]:
        standings = {name: standing(played, limits, ceilings, judged) for name, played in results.items()}
        inside = [results[name].returns for name in results if standings[name][0] < _OUTSIDE]
        # Doing nothing is easily shown to be safe. That does not make it better than a policy that does the task.
        floors = (r.mean() - max(FAR_DEVIATIONS * r.std(), FAR_SHARE * abs(r.mean())) for r in inside)
        least = max(floors, default=-np.inf)
        lags = {name: results[name].returns.mean() < least for name in results}
        return sorted(
            results, key=lambda name: (standings[name][0] == _OUTSIDE or lags[name], standings[name])
        )

    results = {name: play(name, each, 0) for name in names}
    more = (min(judged, affordable) - each * len(names)) // FINALISTS
    if more >= FEWEST_EACH:
        results = {name: results[name] + play(name, more, 1) for name in ranked(results)[:FINALISTS]}
    return ranked(results)[0]


def standing(
    played: Played, limits: Sequence[Limit], ceilings: Callable[[Played], Sequence[float]], judged: int
) -> tuple[int, float, float]:
    """Less is better. First by return, those that `judged` episodes are likely to show inside every limit.

    Then those inside on the mean, the safest first; then the rest, by their violation relative to the limits.
    """
    room, violation, ratio = np.inf, 0.0, len(played.episodes) / judged
    for limit, costs, ceiling in zip(limits, played.costs.T, ceilings(played), strict=True):
        harms = limit.sign * costs
        slack = limit.sign * limit.limit - harms.mean()
        violation += max(-slack, 0) / (abs(limit.limit) or abs(ceiling) or 1)
        if (costs != limit.limit).any():
            unseen = (
                3 * (ceiling - harms.mean()) / judged
            )  # what the judging's bound will allow for the ceiling
            error = (
                (upper_bound(harms, harms.max()) - harms.mean()) / _Z or 1e-12 * abs(limit.limit) or 1e-300
            )
            room = min(room, ((slack - unseen) / error - _Z * sqrt(ratio)) / sqrt(1 + ratio))
    loss = -float(played.returns.mean())
    if violation:
        return _OUTSIDE, violation, loss
    return (0, 0.0, loss) if room >= _LIKELY and not played.cut else (1, -room, loss)
