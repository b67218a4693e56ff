"""One frame of a video: the environment's picture, and beside it what the policy makes of the state."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from rllib_ntk.policy.policy import Policy

PICTURE = (720, 400)  # a picture of any size is fitted into this
PANEL_WIDTH, LINE, MARGIN = 280, 22, 14
MAX_BARS = 9
MAX_RULES = 3
BACK, TRACK, TEXT, DIM, BAR, TAKEN, RULE = (
    "#151b26", "#2a3446", "#f1f4f9", "#9aa7bb", "#3a5a8c", "#2f7df0", "#ffc24b",
)  # fmt: skip


class Overlay:
    """Draws the policy's probabilities and the rules that fire beside a video's frames."""

    def __init__(self, policy: Policy, guard: bool | None, title: str) -> None:
        self.policy, self.problem, self.guard, self.title = policy, policy.problem, guard, title
        self.font = ImageFont.load_default(14)

    def draw(
        self, picture: Image.Image, step: int, flat: np.ndarray, action: Any, masks: Any = None
    ) -> Image.Image:
        """`action` is the one taken from this state, or None at the end."""
        picture, bars = ImageOps.contain(picture, PICTURE), self.bars(flat, action, masks)
        height = max(picture.height, 2 * MARGIN + LINE * (3 + len(bars) + MAX_RULES))
        frame = Image.new("RGB", (picture.width + PANEL_WIDTH, height), BACK)
        frame.paste(picture, (0, (height - picture.height) // 2))
        pen, left, width = ImageDraw.Draw(frame), picture.width + MARGIN, PANEL_WIDTH - 2 * MARGIN
        pen.text((left, MARGIN), self.title, TEXT, self.font)
        pen.text((left, MARGIN + LINE), f"step {step}", DIM, self.font)
        top = MARGIN + 2 * LINE + 6
        for label, share, figure, taken in bars:
            pen.rectangle((left, top, left + width, top + LINE - 3), TRACK)
            pen.rectangle((left, top, left + share * width, top + LINE - 3), TAKEN if taken else BAR)
            pen.text((left + 6, top + 1), label[:26], TEXT, self.font)
            pen.text((left + width - 6, top + 1), figure, TEXT, self.font, anchor="ra")
            top += LINE
        for line, text in enumerate(self.firing(flat, masks)):
            pen.text((left, top + 8 + line * LINE), text, RULE, self.font)
        return frame.quantize(method=Image.Quantize.FASTOCTREE)  # a quarter of the memory

    def bars(self, flat: np.ndarray, action: Any, masks: Any = None) -> list[tuple[str, float, str, bool]]:
        """A label, a length from 0 to 1, a figure and whether it was taken: for actions, or else for parts."""
        actions = self.problem.actions
        if not actions.single:
            values = self.policy.mode(flat[None], self.guard, masks).applied[0]
            figures = [f"{value:.3g}" for value in values]
            if actions.continuous and not self.policy.guard.maps:
                (values,), std = self.policy.mean_and_std(flat[None])
                figures = [
                    f"{mean:.2f} ± {deviation:.2f}" for mean, deviation in zip(values, std, strict=True)
                ]
            low, high = (
                np.where(np.isfinite(end), end, 3 * np.sign(end)) for end in (actions.low, actions.high)
            )
            shares = np.clip((values - low) / np.maximum(high - low, 1e-9), 0, 1)
            return [
                (actions.label(i), shares[i], figures[i], False) for i in range(min(actions.parts, MAX_BARS))
            ]
        p = self.policy.cell_probabilities(flat[None], self.guard, masks)[0]
        taken = np.arange(actions.size) + actions.start == action
        shown = np.sort(np.argsort(-(p + taken))[:MAX_BARS])  # the likeliest, and always the one taken
        return [(actions.label(i), p[i], f"{p[i]:.2f}", taken[i]) for i in shown]

    def firing(self, flat: np.ndarray, masks: Any = None) -> list[str]:
        """Each rule or region that fires, with the probability of what it asks for."""
        fired = self.problem.fired(flat[None])
        if not fired.any():
            return []
        kept, p = (
            self.policy.guard.kept(fired, self.policy.guard.legal(flat[None], fired, masks))[0],
            self.policy.cell_probabilities(flat[None], self.guard, masks)[0],
        )
        lines = [
            f"{condition.name[:22]}: " + (f"p = {p[condition.cells].sum():.2f}" if holds else "overruled")
            for condition, fires, holds in zip(self.problem.conditions, fired[0], kept, strict=True)
            if fires
        ]
        if len(lines) > MAX_RULES:
            lines[MAX_RULES - 1 :] = [f"and {len(lines) - MAX_RULES + 1} more"]
        return lines
