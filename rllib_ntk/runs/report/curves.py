"""How training went, against environment steps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from rllib_ntk.runs.report.charts import COLOURS, INK, Chart, new_axes
from rllib_ntk.runs.report.records import Group
from rllib_ntk.storage.tables import Table

BINS = 80
EPISODES_PER_BIN = 5  # at least, on average
MAX_BUDGETS = 12


def learning_charts(groups: Sequence[Group]) -> list[Chart]:
    """The returns, and how the constraints held during training."""
    charts = [
        _curve(groups, "episodes", "return", "Return", "Per training episode."),
        _curve(
            groups,
            "updates",
            "worst_margin",
            "Worst margin at the points",
            "The lowest probability minus bound. Below 0, a point is broken.",
            line=0,
        ),
    ]
    if any(entry.kind != "point" for group in groups for entry in group.runs[0].experiment.constraints):
        note = "The share of steps on which the network fell short and the guard had to act."
        charts.append(_curve(groups, "updates", "guard_rate", "Guard rate", note))
    ends = Counter(end for group in groups for run in group.runs for end in run.episodes.get("outcome", ()))
    shown = [name for name, _ in ends.most_common(len(COLOURS) - 1)]  # one colour each, in every group
    charts += [_outcomes(group, shown, named=len(groups) > 1) for group in groups]
    charts.append(_curve(groups, "episodes", "length", "Episode length", "In steps."))
    return [chart for chart in charts if chart]


def budget_charts(groups: Sequence[Group]) -> Iterator[Chart]:
    """Each budget's cost and multiplier during training."""
    limits = [group.runs[0].limits() for group in groups]
    for name in list(dict.fromkeys(name for own in limits for name in own))[:MAX_BUDGETS]:
        lines = sorted({own[name] for own in limits if name in own})
        cost = f"The mean over episodes. Dashed: the limit, {' or '.join(f'{line:g}' for line in lines)}."
        charts = (
            _curve(groups, "updates", f"cost/{name}", f"{name}: cost", cost, line=lines),
            _curve(
                groups, "updates", f"multiplier/{name}", f"{name}: multiplier", "Return per unit of cost."
            ),
        )
        yield from filter(None, charts)


def binned(table: Table, column: str, bins: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The values of a column in equal stretches of steps, and each stretch's mean step. None is empty."""
    known = np.isfinite(table[column]) if table[column].dtype != object else slice(None)
    steps, values = table["env_steps"][known], table[column][known]
    if not len(steps):
        return steps, []
    edges = np.linspace(steps[0], steps[-1], bins + 1)[1:-1]
    cuts = np.setdiff1d(np.searchsorted(steps, edges), 0)
    return np.array([part.mean() for part in np.split(steps, cuts)]), np.split(values, cuts)


def band(tables: Sequence[Table], column: str) -> np.ndarray | None:
    """Rows of steps, centre, low and high. Over several runs the band is their range; of one, its deciles."""
    statistic: Any = np.min if column == "worst_margin" else np.mean
    curves = []
    for table in tables:
        steps, parts = binned(table, column, _bins(table)) if column in table else ((), [])
        if parts:
            curves.append((steps, [statistic(part) for part in parts], parts))
    if not curves:
        return None
    if len(curves) == 1:
        steps, centre, parts = curves[0]
        return np.vstack([steps, centre, np.transpose([np.quantile(part, [0.1, 0.9]) for part in parts])])
    grid = np.unique(np.concatenate([steps for steps, _, _ in curves]))
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, 2 * BINS).round().astype(int))]
    # A run that has ended is left out from there on.
    runs = np.array([np.interp(grid, steps, centre, right=np.nan) for steps, centre, _ in curves])
    return np.vstack([grid, np.nanmean(runs, 0), np.nanmin(runs, 0), np.nanmax(runs, 0)])


def _bins(table: Table) -> int:
    return int(np.clip(len(table["episode"]) // EPISODES_PER_BIN, 8, BINS)) if "episode" in table else BINS


def _curve(
    groups: Sequence[Group],
    table: str,
    column: str,
    title: str,
    note: str,
    line: float | Sequence[float] = (),
) -> Chart | None:
    bands = [band([getattr(run, table) for run in group.runs], column) for group in groups]
    if all(rows is None for rows in bands):
        return None
    axes = _over_steps()
    for rows, colour in zip(bands, COLOURS, strict=False):
        if rows is not None:
            axes.fill_between(rows[0], rows[2], rows[3], color=colour, alpha=0.15, linewidth=0)
            axes.plot(rows[0], rows[1], color=colour, marker="o" if len(rows[0]) < 4 else "", markersize=3)
    for level in np.atleast_1d(line):
        axes.axhline(level, color=INK, linestyle=(0, (4, 3)), linewidth=1)
    if column == "guard_rate":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(bottom=0)
    axes.set_xlim(left=0)
    return Chart(title, note, axes)


def _outcomes(group: Group, shown: list[str], named: bool) -> Chart | None:
    tables = [run.episodes for run in group.runs if len(run.episodes.get("outcome", ()))]
    if not tables:
        return None
    order = np.argsort(steps := np.concatenate([table["env_steps"] for table in tables]))
    outcomes = np.concatenate([table["outcome"] for table in tables])[order]
    counts = Counter(outcomes.tolist())
    middles, parts = binned(
        {"env_steps": steps[order], "outcome": outcomes}, "outcome", _bins(tables[0]) // 2
    )
    shares = [[np.mean(part == name) for part in parts] for name in shown]
    legend = [
        (f"{name or 'not stated'} ({counts[name]:,})", colour)
        for name, colour in zip(shown, COLOURS, strict=False)
    ]
    if counts.keys() - set(shown):
        shares.append(list(1 - np.sum(shares, 0)))
        legend.append(("others", COLOURS[-1]))
    axes = _over_steps()
    padded = np.pad(shares, ((0, 0), (1, 1)), "edge")
    axes.stackplot(np.r_[0, middles, steps.max()], padded, colors=COLOURS, alpha=0.85, linewidth=0)
    axes.margins(0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    title = "How episodes ended" + (f": {group.label}" if named else "")
    return Chart(title, "Shares by the outcome that the environment states, with totals.", axes, legend)


def _over_steps() -> Axes:
    axes = new_axes()
    axes.grid(axis="y")
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return axes
