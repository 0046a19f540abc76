"""Frame stacks. Acting and replay put them together with the same function."""

from typing import Any

import numpy as np

from dqnkit.envs.tick import STARTED
from dqnkit.kernels import Array, kernel


@kernel
def copy_row(source: Array, destination: Array) -> None:
    for index in range(len(source)):
        destination[index] = source[index]


@kernel
def copy_stack(frames: Array, lanes: int, row: int, age: int, stack: Array) -> None:
    """Fill `stack` with the frames that end at `row`, oldest first.

    `frames` is a ring in which `lanes` envs take turns. `age` counts the episode's earlier
    frames; where there are too few, its first frame is repeated.
    """
    width = frames.shape[1]
    depth = len(stack) // width
    for slot in range(depth):
        source = row - lanes * min(depth - 1 - slot, age)  # a negative index wraps, as it should
        copy_row(frames[source], stack[slot * width : (slot + 1) * width])


class History:
    """The last `depth` frames of each of several envs."""

    def __init__(self, lanes: int, depth: int, frame_bytes: int) -> None:
        self.frames = np.zeros((depth * lanes, frame_bytes), np.uint8)
        self.pushed = np.zeros(lanes, np.int64)  # frames since each episode began
        self.stacks = np.zeros((lanes, depth * frame_bytes), np.uint8)

    def push(self, frames: Array, events: Array) -> None:
        """Add the frame of each env that has events, as in a `Tick`."""
        _push(frames, events, self.frames, self.pushed, self.stacks)

    def get_state(self) -> dict[str, Any]:
        return vars(self)

    def set_state(self, state: dict[str, Any]) -> None:
        for name, array in vars(self).items():
            array[...] = state[name]


@kernel
def _push(new: Array, events: Array, frames: Array, pushed: Array, stacks: Array) -> None:
    lanes = len(new)
    for lane in range(lanes):
        if not events[lane]:
            continue
        age = 0 if events[lane] & STARTED else pushed[lane]
        row = (age * lanes + lane) % len(frames)
        copy_row(new[lane], frames[row])
        copy_stack(frames, lanes, row, age, stacks[lane])
        pushed[lane] = age + 1
