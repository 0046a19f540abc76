"""A batch of transitions."""

from typing import NamedTuple

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.kernels import Array
from dqnkit.spaces.encoding import Inputs


class Batch(NamedTuple):
    """Arrays with one entry for each transition. A `Loss` gets them as tensors."""

    obs: Inputs  # network inputs
    action: Array  # index of the action taken
    reward: Array  # discounted sum over the transition's steps
    discount: Array  # 0 after termination, else gamma to the number of steps
    next_obs: Inputs
    mask: Array  # the actions allowed in `obs`
    next_mask: Array
    weight: Array  # of the transition's loss
    rows: Array  # where it is in the replay


def checked(batch: Batch, actions: int) -> Batch:
    """`batch` in the shapes and dtypes that kernels take on trust."""
    size = len(next(iter(batch.obs.values())) if isinstance(batch.obs, dict) else batch.obs)
    taken = np.asarray(batch.action)
    if taken.dtype.kind not in "iu" or not ((taken >= 0) & (taken < actions)).all():
        raise SettingError(f"batch.action holds indices from 0 to {actions - 1}, not {taken!r:.60}")
    dtypes = {"action": "i8", "reward": "f4", "discount": "f4", "weight": "f4"}
    dtypes |= {"mask": "?", "next_mask": "?"}
    arrays = {name: np.ascontiguousarray(getattr(batch, name), dtypes[name]) for name in dtypes}
    for name, array in arrays.items():
        if array.shape != (shape := (size, actions) if name.endswith("mask") else (size,)):
            raise SettingError(f"batch.{name} has the shape {array.shape}, not {shape}")
    return batch._replace(**arrays)
