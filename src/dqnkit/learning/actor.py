"""The actor: what it takes to choose actions for the envs of one step batch.

Training, `ask`, evaluation and a `Policy` all see observations through it.
"""

from typing import Any, Protocol

import numpy as np

from dqnkit.kernels import Array
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.stacking import push_frames
from dqnkit.spaces.step_batch import StepBatch


class QFunction(Protocol):
    """A network or a table: all that a policy needs."""

    def q_values(self, stacks: Array) -> Array:
        """(batch, actions) values for stacks of frames."""

    def get_weights(self) -> dict[str, Any]: ...

    def set_weights(self, weights: dict[str, Any]) -> None: ...


class Actor:
    """Keeps each env's latest frames, and how its last action was chosen."""

    def __init__(self, batch: StepBatch, encoder: Encoder) -> None:
        size = len(batch.events)
        self.batch = batch
        self.is_stacking = encoder.depth > 1
        self.stacks = batch.frames  # what a Q-function takes
        if self.is_stacking:
            self.stacks = np.zeros((size, encoder.depth * encoder.frame_bytes), np.uint8)
        self.actions = np.zeros(size, np.int64)
        self.off_policy = np.ones(size, bool)  # whether a better action was allowed
        self.held = np.zeros(size, np.int64)  # the steps for which a random action goes on

    def observe(self) -> None:
        """Take in what the batch now shows."""
        if self.is_stacking:
            push_frames(self.batch.frames, self.batch.events, self.stacks)

    def get_state(self) -> dict[str, Any]:
        return {
            "stacks": self.stacks if self.is_stacking else None,
            "actions": self.actions,
            "off_policy": self.off_policy,
            "held": self.held,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for name, array in self.get_state().items():
            if array is not None:
                array[...] = state[name]
