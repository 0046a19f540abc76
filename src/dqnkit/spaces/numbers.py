"""Frames as plain rows of numbers, for the parts of an agent that use no network."""

from collections.abc import Sequence

import numpy as np

from dqnkit.kernels import Array
from dqnkit.spaces.encoding import Leaf

EVERY_ROW = slice(None)


def numbers_of(frames: Array, leaves: Sequence[Leaf], rows: Array | slice = EVERY_ROW) -> Array:
    """(rows, numbers) floats: those of `leaves`, side by side. A category is its own number."""
    parts = [leaf.view(frames)[rows] for leaf in leaves] or [frames[rows, :0]]
    return np.concatenate(parts, axis=1, dtype=np.float32, casting="unsafe")
