"""Draws an agent's Q-values beside a frame of its game."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqnkit.errors import opencv
from dqnkit.kernels import Array

HEIGHT, MAX_WIDTH, PANEL_WIDTH = 480, 960, 240  # pixels
MAX_BARS = 18
_MARGIN, _TOP = 16, 104
_BACK, _TRACK, _TEXT, _FAINT = (15, 23, 42), (30, 41, 59), (241, 245, 249), (148, 163, 184)
_CHOSEN, _OTHER = (22, 163, 74), (71, 85, 105)
_MEMORY = 0.98  # how slowly the bars' scale forgets a wide gap


class Moment(NamedTuple):
    q_values: Array
    chosen: int
    allowed: Array
    step: int
    score: float


class Panel:
    """Actions differ by little of their value, so a bar shows how far each is from the best."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._cv2 = opencv()
        self._gap = 0.0  # what a whole bar stands for
        self._size: tuple[int, int] | None = None

    def update(self, moment: Moment) -> None:
        q_values, chosen = moment.q_values, moment.chosen
        self._pixels = np.full((HEIGHT, PANEL_WIDTH, 3), _BACK, np.uint8)
        self._text(f"score {moment.score:,.6g}", 40, _TEXT, 0.8)
        self._text(f"step {moment.step:,}", 64, _FAINT)
        self._text("Q-values", _TOP - 10, _FAINT)
        ranked = np.argsort(np.where(moment.allowed, -q_values, np.inf), kind="stable")
        shown = np.sort(ranked[:MAX_BARS])
        gaps = np.where(moment.allowed, q_values[chosen] - q_values, 0)
        self._gap = max(_MEMORY * self._gap, 1.1 * gaps[shown].max(), 1e-9)
        pitch = min((HEIGHT - _TOP - _MARGIN) // len(shown), 48)
        for row, action in enumerate(shown.tolist()):
            top, bottom = _TOP + row * pitch, _TOP + (row + 1) * pitch - pitch // 6
            share = 1 - gaps[action] / self._gap if moment.allowed[action] else 0
            bar = self._pixels[top:bottom, _MARGIN:-_MARGIN]
            bar[:] = _TRACK
            bar[:, : round(share * bar.shape[1])] = _CHOSEN if action == chosen else _OTHER
            line, size = (top + bottom) // 2 + 5, 0.55 if pitch > 30 else 0.42
            value = f"{q_values[action]:#.4g}" if moment.allowed[action] else "masked"
            self._text(self.names[action][:14], line, _TEXT, size, inset=8)
            self._text(value, line, _TEXT, size, inset=8, right=True)

    def beside(self, frame: Array) -> Array:
        """Every picture has the first one's size, which is even, as video codecs need."""
        cv2, (height, width, _) = self._cv2, frame.shape
        zoom = min(HEIGHT / height, MAX_WIDTH / width)
        self._size = self._size or (2 * round(width * zoom / 2) or 2, round(height * zoom) or 1)
        how = cv2.INTER_NEAREST if zoom >= 2 else cv2.INTER_AREA
        game = cv2.resize(np.ascontiguousarray(frame), self._size, interpolation=how)
        above = (HEIGHT - len(game)) // 2
        game = np.pad(game, [(above, HEIGHT - len(game) - above), (0, 0), (0, 0)])
        return np.hstack([game, self._pixels])

    def _text(
        self,
        text: str,
        y: int,
        colour: tuple[int, ...],
        size: float = 0.5,
        inset: int = 0,
        right: bool = False,
    ) -> None:
        cv2, x = self._cv2, _MARGIN + inset
        font = cv2.FONT_HERSHEY_SIMPLEX
        if right:
            x = PANEL_WIDTH - x - cv2.getTextSize(text, font, size, 1)[0][0]
        cv2.putText(self._pixels, text, (x, y), font, size, colour, 1, cv2.LINE_AA)
