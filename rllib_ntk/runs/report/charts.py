"""Figures as inline SVG. Legends are left to the page, where long names can wrap."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#2563eb", "#e8710a", "#0e9f6e", "#9333ea", "#db2777", "#0891b2", "#a16207", "#64748b")
INK, MUTED, GRID = "#16202f", "#5d6b80", "#e7ebf1"
PAGE_INCHES, CARD_INCHES = 13.8, 0.53  # the page's width, and what a card's edges take of it
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name like $x$ stays text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.image_inline": True,
    "svg.hashsalt": "report",
    "font.size": 9,
    "axes.formatter.use_mathtext": False,
    "axes.edgecolor": GRID,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": GRID,
    "ytick.color": GRID,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "lines.linewidth": 1.6,
}


@dataclass
class Chart:
    """A plot with its title and a note on how to read it."""

    title: str
    note: str
    axes: Axes
    legend: Sequence[tuple[str, str]] = ()  # labels and their colours

    def svg(self, columns: int) -> Markup:
        """Sized for one of `columns` across the page, so that all text has one size. Matplotlib escapes it."""
        file, figure = io.StringIO(), self.axes.get_figure(root=True)
        assert figure
        figure.set_figwidth(PAGE_INCHES / columns - CARD_INCHES)
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        text = file.getvalue()
        return Markup(text[text.index("<svg") :])


@contextmanager
def styled() -> Iterator[None]:
    """Charts that are made inside this take the report's style."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing"
        )  # the browser draws the text, with its own fonts
        yield


def new_axes(height: float = 2.3) -> Axes:
    """A figure of the report's width, which pyplot does not know of."""
    return Figure((4.6, height), layout="constrained").add_subplot()
