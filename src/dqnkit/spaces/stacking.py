"""Frame stacks for acting. The ring puts the same stacks together when it is sampled."""

from dqnkit.kernels import Array, copy_bytes, lean_kernel
from dqnkit.spaces.step_batch import STARTED


@lean_kernel
def push_frames(frames: Array, events: Array, stacks: Array) -> None:
    """Add the frame of each env that has events to its stack, which lies oldest first.

    An episode's first frame fills the whole stack.
    """
    width, length = frames.shape[1], stacks.shape[1]
    for env in range(len(frames)):
        if not events[env]:
            continue
        end = (env + 1) * length
        for place in range(env * length, end, width):
            if place + width == end or events[env] & STARTED:
                copy_bytes(frames, env * width, stacks, place, width)
            else:
                copy_bytes(stacks, place + width, stacks, place, width)
