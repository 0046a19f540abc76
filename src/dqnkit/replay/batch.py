"""A batch of transitions."""

from typing import Any, NamedTuple


class Batch(NamedTuple):
    """Arrays with one entry for each transition. A `Loss` gets them as tensors."""

    obs: Any  # network inputs
    action: Any  # index of the action taken
    reward: Any  # discounted sum over the transition's steps
    discount: Any  # 0 after termination, else gamma to the number of steps
    next_obs: Any
    mask: Any  # the actions allowed in `obs`
    next_mask: Any
    weight: Any  # of the transition's loss
    rows: Any  # where it is in the replay
