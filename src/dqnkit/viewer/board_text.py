"""An observation as text, for a game that cannot draw itself in a terminal."""

from typing import Any

import numpy as np

from dqnkit.kernels import Array
from dqnkit.spaces.masks import MASK_KEYS

MARKS = "XOABCDEF"  # for the planes of a board, in order


def as_text(obs: Any, mask: Array) -> str:
    """Planes of zeros and ones become a board. Anything else is printed as it is."""
    if isinstance(obs, dict):
        parts = {key: as_text(part, mask) for key, part in obs.items() if key not in MASK_KEYS}
        return "\n".join(text if len(parts) == 1 else f"{k}:\n{text}" for k, text in parts.items())
    is_planes = isinstance(obs, np.ndarray) and obs.ndim == 3 and obs.shape[2] <= len(MARKS)
    return _board(obs, mask) if is_planes and np.isin(obs, (0, 1)).all() else str(obs)


def _board(planes: Array, mask: Array) -> str:
    """Where there is an action for each square, or for each column, its number is shown."""
    rows, columns, _ = planes.shape
    marks = np.where(planes.any(axis=2), np.array([*MARKS])[planes.argmax(axis=2)], ".")
    numbers = np.arange(len(mask)).astype(str)
    if len(mask) == rows * columns:
        is_free = mask.reshape(rows, columns) & (marks == ".")
        marks = np.where(is_free, numbers.reshape(rows, columns), marks)
    elif len(mask) == columns:
        marks = np.vstack([marks, numbers])
    width = len(numbers[-1]) + 1
    return "\n".join("".join(mark.rjust(width) for mark in row) for row in marks)
