"""Frames as plain rows of numbers, for the parts of an agent that use no network."""

from collections.abc import Sequence

import numpy as np

from dqnkit.kernels import Array
from dqnkit.spaces.encoding import Leaf


def numbers_of(frames: Array, leaves: Sequence[Leaf]) -> Array:
    """(frames, numbers) floats: those of `leaves`, side by side. A category is its own number."""
    parts = [leaf.view(frames) for leaf in leaves] or [frames[:, :0]]
    return np.concatenate(parts, axis=1, dtype=np.float32, casting="unsafe")
