"""The network on a plane through the observation space, with the constraints drawn on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap, to_rgba_array

from rllib_ntk.policy.policy import Policy
from rllib_ntk.runs.report.charts import COLOURS, INK, Chart, new_axes
from rllib_ntk.runs.report.plane import Plane, choose_plane, response

MAX_PANELS = 3
MAX_POINTS = 400
MAX_OUTLINES = 12
HEIGHT = 3.5
_BLUES = LinearSegmentedColormap.from_list("blues", ["#f7faff", "#4f86f0"])  # light enough to draw on


@dataclass
class Slice:
    """Pictures of the policy on one plane of states."""

    caption: str
    charts: list[Chart]


def policy_slice(policy: Policy, statistics: dict[str, Any]) -> Slice:
    """Draw the policy along the features that its constraints read most."""
    plane = choose_plane(policy, statistics)
    drawing = _Drawing(policy, plane)
    if len(plane.features) == 1:
        charts = [drawing.profile()]
    elif not policy.problem.actions.single:
        charts = [
            drawing.mean(i, centre) for i, centre in enumerate(policy.problem.actions.centre[:MAX_PANELS])
        ]
    else:
        charts = [drawing.likeliest(), *map(drawing.probability, drawing.action_sets())]
    return Slice(_caption(policy, plane), charts)


def _caption(policy: Policy, plane: Plane) -> str:
    problem, names = policy.problem, policy.problem.observations.names
    held = [f"{name}={plane.base[i] + 0:.3g}" for i, name in enumerate(names) if i not in plane.features]
    parts = ["The network alone, without the guard."]
    if len(problem.points):
        parts.append("Dots are points; a hollow one lies off the slice and is projected onto it.")
    if problem.conditions:
        parts.append("Regions (solid) and rules (dashed) are marked where they apply on the slice.")
    if held:
        parts.append(f"Held fixed: {', '.join(held[:16])}{', …' if len(held) > 16 else ''}.")
    return " ".join(parts)


class _Drawing:
    def __init__(self, policy: Policy, plane: Plane) -> None:
        self.problem, self.plane, states = policy.problem, plane, plane.states()
        self.values, self.fired = response(policy, states), self.problem.fired(states)
        self.visible = np.flatnonzero(self.fired.any(0))[:MAX_OUTLINES].tolist()

    def likeliest(self) -> Chart:
        best = self.values.argmax(1)
        areas = np.bincount(best)
        shown = np.sort(np.argsort(-areas)[: min(np.count_nonzero(areas), len(COLOURS) - 1)])
        palette = np.full(len(areas), len(COLOURS) - 1)
        palette[shown] = range(len(shown))
        strength = 0.7 * self.values.max(1, keepdims=True)
        axes = self._axes()
        self._image(axes, 1 - strength + strength * to_rgba_array(COLOURS)[palette[best], :3])
        self._mark(axes)
        legend = [(self.problem.actions.label(i), COLOURS[palette[i]]) for i in shown.tolist()]
        if np.count_nonzero(areas) > len(shown):
            legend.append(("others", COLOURS[-1]))
        return Chart("The likeliest action", "Stronger colour is higher probability.", axes, legend)

    def action_sets(self) -> list[np.ndarray]:
        """The sets that most constraints on the slice ask for; without any, the likeliest actions."""
        points = self.problem.points
        asked = [*(self.problem.conditions[i].cells for i in self.visible), *points.cells[:MAX_POINTS]]
        if not asked:
            return [np.arange(self.values.shape[1]) == i for i in np.argsort(-self.values.mean(0))[:2]]
        sets, counts = np.unique(asked, axis=0, return_counts=True)
        return list(sets[np.argsort(-counts, kind="stable")[: MAX_PANELS - 1]])

    def probability(self, cells: np.ndarray) -> Chart:
        axes, actions = self._axes(), self.problem.actions
        self._heat(axes, self.values[:, cells].sum(1), cmap=_BLUES, vmin=0, vmax=1)
        self._mark(axes, only=cells)
        chosen = np.flatnonzero(cells)
        named = (name for name, values in actions.names.items() if values == tuple(chosen + actions.start))
        label = next(
            named, " or ".join(map(actions.label, chosen[:4].tolist())) + " or …" * (len(chosen) > 4)
        )
        return Chart(f"Probability of {label}", "With any constraints that ask for it.", axes)

    def mean(self, dimension: int, centre: float) -> Chart:
        axes, actions = self._axes(), self.problem.actions
        self._heat(
            axes,
            self.values[:, dimension],
            cmap="coolwarm",
            norm=CenteredNorm(centre),
        )
        self._mark(axes)
        return Chart(
            f"{'Likeliest value' if actions.whole[dimension] else 'Mean'} of {actions.label(dimension)}",
            "Within the action space.",
            axes,
        )

    def profile(self) -> Chart:
        """One feature: a line for each action, points as ticks, and rules and regions as shaded stretches."""
        axes, (ticks,), actions = self._axes(), self.plane.ticks, self.problem.actions
        shown = np.sort(np.argsort(-self.values.max(0))[: len(COLOURS)])
        for i, colour in zip(shown, COLOURS, strict=False):
            axes.plot(ticks, self.values[:, i], color=colour, marker="o" * (len(ticks) < 30), markersize=3)
        frame = axes.get_xaxis_transform()
        for row, i in enumerate(self.visible):
            where = self.fired[:, i]
            axes.fill_between(ticks, 0, 1, where=where, color=INK, alpha=0.08, linewidth=0, transform=frame)
            self._name(axes, i, np.median(ticks[where]), 0.95 - 0.07 * row, transform=frame)
        at = self.problem.points.states[:MAX_POINTS, 0]
        axes.scatter(at, np.zeros_like(at), 22, INK, transform=frame, clip_on=False)
        title = "Action probabilities" if actions.single else "Likeliest action"
        legend = [(actions.label(i), colour) for i, colour in zip(shown, COLOURS, strict=False)]
        return Chart(title, "Along the observation's only feature.", axes, legend)

    def _axes(self) -> Axes:
        axes, names = new_axes(HEIGHT), self.problem.observations.names
        labels = (names[i][:60] for i in self.plane.features)
        axes.set(**dict(zip(("xlabel", "ylabel"), labels, strict=False)))
        return axes

    def _image(self, axes: Axes, values: np.ndarray, **style: Any) -> Any:
        ends: Any = []
        for ticks in self.plane.ticks:
            half = np.ptp(ticks) / (len(ticks) - 1) / 2 if len(ticks) > 1 else 0.5
            ends += [ticks[0] - half, ticks[-1] + half]
        image = axes.imshow(self.plane.image(values), origin="lower", extent=ends, aspect="auto", **style)
        axes.autoscale(False)
        return image

    def _heat(self, axes: Axes, values: np.ndarray, **style: Any) -> None:
        bar = axes.figure.colorbar(self._image(axes, values, **style), aspect=30, pad=0.02)
        bar.ax.set_frame_on(False)

    def _mark(self, axes: Axes, only: np.ndarray | None = None) -> None:
        """The constraints, or `only` those that ask for these cells."""
        for i in self.visible:
            if only is None or np.array_equal(self.problem.conditions[i].cells, only):
                self._outline(axes, i)
        points, plane = self.problem.points, self.plane
        states = points.states if only is None else points.states[(points.cells == only).all(1)]
        states = states[:: len(states) // MAX_POINTS + 1]
        on_plane = np.delete(np.isclose(states, plane.base), plane.features, axis=1).all(1)
        for rows, face, edge in (~on_plane, "white", INK), (on_plane, INK, "white"):
            x, y = states[rows][:, plane.features].T
            axes.scatter(x, y, 34, facecolors=face, edgecolors=edge, linewidths=1, zorder=4, clip_on=False)

    def _outline(self, axes: Axes, index: int) -> None:
        inside, (xs, ys) = self.plane.image(self.fired[:, index]), self.plane.ticks
        # A border of False closes the outline at the picture's edge, and makes a single row wide enough.
        wide = [
            np.pad(t, 1, "reflect", reflect_type="odd") if len(t) > 1 else t + np.arange(-1, 2)
            for t in (xs, ys)
        ]
        style = "solid" if self.problem.conditions[index].box else "dashed"
        axes.contour(*wide, np.pad(inside, 1) * 1.0, [0.5], colors=INK, linewidths=1.1, linestyles=style)
        rows, columns = np.nonzero(inside)
        middle = np.argmin(np.hypot(rows - rows.mean(), columns - columns.mean()))
        across = columns[middle] / len(xs)
        align = "left" if across < 0.12 else "right" if across > 0.88 else "center"
        self._name(axes, index, xs[columns[middle]], ys[rows[middle]], ha=align)

    def _name(self, axes: Axes, index: int, x: float, y: float, ha: str = "center", **style: Any) -> None:
        box = {"boxstyle": "round,pad=0.25", "facecolor": "white", "alpha": 0.85, "linewidth": 0}
        name = self.problem.conditions[index].name[:28]
        axes.text(x, y, name, color=INK, size=7.5, ha=ha, va="center", bbox=box, in_layout=False, **style)
