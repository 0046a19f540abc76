"""Frame stacks. Acting and replay put them together with the same function."""

from typing import Any

import numpy as np

from dqnkit.kernels import Array, copy_bytes, lean_kernel
from dqnkit.spaces.step_batch import STARTED


@lean_kernel
def copy_row(source: Array, row: int, destination: Array, to: int) -> None:
    width = source.shape[1]
    copy_bytes(source, row * width, destination, to * width, width)


@lean_kernel
def copy_stack(frames: Array, lanes: int, row: int, age: int, stacks: Array, to: int) -> None:
    """Fill `stacks[to]` with the frames that end at `row`, oldest first.

    `frames` is a ring in which `lanes` envs take turns. `age` counts the episode's earlier
    frames; where there are too few, its first frame is repeated.
    """
    width = frames.shape[1]
    for end in range(stacks.shape[1], 0, -width):
        copy_bytes(frames, row * width, stacks, to * stacks.shape[1] + end - width, width)
        if age > 0:
            row, age = row - lanes + (len(frames) if row < lanes else 0), age - 1


class History:
    """The last `depth` frames of each of several envs."""

    def __init__(self, lanes: int, depth: int, frame_bytes: int) -> None:
        self.frames = np.zeros((depth * lanes, frame_bytes), np.uint8)
        self.pushed = np.zeros(lanes, np.int64)  # frames since each episode began
        self.stacks = np.zeros((lanes, depth * frame_bytes), np.uint8)

    def push(self, frames: Array, events: Array) -> None:
        """Add the frame of each env that has events, as in a `StepBatch`."""
        _push(frames, events, self.frames, self.pushed, self.stacks)

    def get_state(self) -> dict[str, Any]:
        return vars(self)

    def set_state(self, state: dict[str, Any]) -> None:
        for name, array in vars(self).items():
            array[...] = state[name]


@lean_kernel
def _push(new: Array, events: Array, frames: Array, pushed: Array, stacks: Array) -> None:
    lanes = len(new)
    for lane in range(lanes):
        if not events[lane]:
            continue
        age = 0 if events[lane] & STARTED else pushed[lane]
        row = (age * lanes + lane) % len(frames)
        copy_row(new, lane, frames, row)
        copy_stack(frames, lanes, row, age, stacks, lane)
        pushed[lane] = age + 1
