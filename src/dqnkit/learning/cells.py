"""Turns observations into the cells of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.kernels import Array, lean_kernel
from dqnkit.spaces.encoding import Encoder

DEFAULT_BINS = 10
MAX_BOUND = 1e30  # beyond it, a bound only stands for infinity


def make_axes(encoder: Encoder, bins: Any) -> Array:
    """For each number in an observation: its lowest value, cells per unit, and count of cells."""
    if encoder.scales or encoder.depth > 1:
        raise SettingError("QLearning takes neither images nor stacked frames: use DQN")
    is_whole = np.concatenate([[leaf.dtype.kind != "f"] * leaf.size for leaf in encoder.leaves])
    if not isinstance(bins, Sequence):
        bins = [bins] * len(is_whole)
    if len(bins) != len(is_whole):
        raise SettingError(
            f"bins has {len(bins)} entries, but an observation has {len(is_whole)} numbers"
        )
    axes = []
    for index, (entry, whole) in enumerate(zip(bins, is_whole, strict=True)):
        low, high, count = encoder.low[index], encoder.high[index] + whole, entry
        if isinstance(entry, tuple):
            low, high, count = entry
        if not -MAX_BOUND < low < high < MAX_BOUND:
            raise SettingError(
                f"bins: number {index} of the observation runs from {low:g} to {high:g}; "
                "give a finite (low, high, count) for it, such as bins=[(-2.4, 2.4, 10), ...]"
            )
        count = count or (high - low if whole else DEFAULT_BINS)
        axes.append((low, count / (high - low), count))
    return np.array(axes, float)


class CellFinder:
    """Finds the cells of whatever the rows of `frames` hold when it is called."""

    def __init__(self, encoder: Encoder, axes: Array, frames: Array) -> None:
        self.encoder, self.axes, self.frames = encoder, axes, frames
        ends = np.cumsum([leaf.size for leaf in encoder.leaves])
        self._leaves = [
            (leaf.view(frames), axes[end - leaf.size : end])
            for leaf, end in zip(encoder.leaves, ends, strict=True)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return CellFinder, (self.encoder, self.axes, self.frames)  # for views of its own frames

    def __call__(self) -> Array:
        cells = np.zeros(len(self.frames), np.int64)
        for values, axes in self._leaves:
            _refine(values, axes, cells)
        return cells


@lean_kernel
def _refine(values: Array, axes: Array, cells: Array) -> None:
    """Split `cells` along more axes. Values beyond an axis fall in its first or last cell."""
    for axis in range(len(axes)):
        low, density, count = axes[axis, 0], axes[axis, 1], int(axes[axis, 2])
        for row in range(len(values)):
            place = (values[row, axis] - low) * density + 1e-9  # a value on an edge goes above it
            cells[row] = cells[row] * count + int(min(max(place, 0), count - 1))
