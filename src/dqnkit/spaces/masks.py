"""The forms that an action mask comes in."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

MASK_KEYS = ("action_mask", "action_masks")


def mask_key(observations: Space[Any], actions: Space[Any]) -> str | None:
    """The entry of a `Dict` observation that is the action mask, if one is."""
    if not isinstance(observations, spaces.Dict):
        return None
    keys = set(observations)
    # Tianshou's form. A "mask" of another size, or beside other entries, is of something else.
    fits = "mask" in keys and observations["mask"].shape == (getattr(actions, "n", None),)
    named = MASK_KEYS + ("mask",) * bool(fits and keys & {"obs", "observation"})
    return next((key for key in named if key in keys), None)


def newest(mask: Any, actions: Space[Any]) -> Any:
    """An observation's mask; if a wrapper has stacked the observations, the last one's."""
    return mask[-1] if is_stacked(getattr(mask, "shape", ()), actions) else mask


def is_stacked(shape: tuple[int, ...] | None, actions: Space[Any]) -> bool:
    return isinstance(actions, spaces.Discrete) and (shape or ())[1:] == (actions.n,)


def by_dimension(mask: Any, actions: Space[Any]) -> Any:
    """A `MultiDiscrete` space's masks as a tuple, if they come end to end, as in SB3."""
    is_flat = isinstance(mask, list) or getattr(mask, "ndim", 0) == 1
    if isinstance(actions, spaces.MultiDiscrete) and is_flat and len(mask) == actions.nvec.sum():
        return tuple(np.split(np.asarray(mask), np.cumsum(actions.nvec)[:-1]))
    return mask
