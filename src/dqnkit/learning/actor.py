"""The actor: what it takes to choose actions for the envs of one step batch.

Training, `ask`, evaluation and a `Policy` all see observations through it.
"""

from typing import Any, Protocol

import numpy as np

from dqnkit.kernels import Array, lean_kernel
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.memory import blank_memory
from dqnkit.spaces.stacking import push_frames
from dqnkit.spaces.step_batch import STARTED, STEPPED, StepBatch


class QFunction(Protocol):
    """A network or a table: all that a policy needs."""

    def q_values(self, actor: "Actor") -> Array:
        """(envs, actions) values for what the actor has seen. Asking twice changes nothing."""

    def get_weights(self) -> dict[str, Any]: ...

    def set_weights(self, weights: dict[str, Any]) -> None: ...


class Actor:
    """Keeps each env's latest frames and recurrent state, and how its last action was chosen."""

    def __init__(self, batch: StepBatch, encoder: Encoder) -> None:
        size = len(batch.events)
        self.batch = batch
        self.is_stacking = self.has_history = encoder.depth > 1
        self.stacks = batch.frames
        if self.is_stacking:
            self.stacks = np.zeros((size, encoder.depth * encoder.frame_bytes), np.uint8)
        self.memories: Array | None = None  # see `recall`
        self.actions = np.zeros(size, np.int64)
        self.off_policy = np.ones(size, bool)  # whether a better action was allowed
        self.held = np.zeros(size, np.int64)  # the steps for which a random action goes on
        self.cells = np.zeros(size, np.int64)  # where its observation is in a table of novelty

    def observe(self) -> None:
        """Take in what the batch now shows, which `actions` led to."""
        if self.is_stacking:
            push_frames(self.batch.frames, self.batch.events, self.stacks)
        if self.memories is not None:
            _remember(self.batch.events, self.actions, self.batch.masks.shape[1], self.memories)

    def recall(self, width: int) -> Array:
        """Each env's `MEMORY` from before its latest frame, for a recurrent network to update.

        The update takes effect at the env's next step.
        """
        if self.memories is None:
            self._keep(np.stack([blank_memory(*self.batch.masks.shape, width)] * 2))
        assert self.memories is not None
        before, after = self.memories
        after[:] = before
        return np.asarray(after)

    def take_history(self, other: "Actor") -> None:
        if self.is_stacking:
            self.stacks[:] = other.stacks
        self._keep(other.memories)
        self.actions[:], self.batch.events[:] = other.actions, other.batch.events

    def get_state(self) -> dict[str, Any]:
        return {
            "stacks": self.stacks if self.is_stacking else None,
            "memories": self.memories,
            "actions": self.actions,
            "off_policy": self.off_policy,
            "held": self.held,
            "cells": self.cells,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._keep(state["memories"])
        for name, array in self.get_state().items():
            if array is not None:
                array[...] = state[name]

    def _keep(self, memories: Array | None) -> None:
        self.memories = None if memories is None else memories.copy()
        self.has_history = self.is_stacking or memories is not None


@lean_kernel
def _remember(events: Array, actions: Array, count: int, memories: Array) -> None:
    """A memory starts with the last action, as one of `count` flags."""
    for env, event in enumerate(events):
        for i in range(memories.shape[2] if event & (STARTED | STEPPED) else 0):
            value = memories[1, env, i] if i >= count else np.float32(i == actions[env])
            memories[0, env, i] = memories[1, env, i] = 0 if event & STARTED else value
