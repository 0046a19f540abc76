"""The ring: each observation is stored once, and transitions are put together when sampled.

A row holds an observation, its mask, and what happened on leaving it. An episode's last
observation has a row of its own, which starts no transition. Each env has a lane: its
observation number `position` is in row `position % lane_length * lanes + lane`.
"""

from typing import Any

import numpy as np

from dqnkit.kernels import Array, direct, kernel, lean_kernel
from dqnkit.spaces.stacking import copy_row, copy_stack
from dqnkit.spaces.step_batch import CUT, ENDED, OFF_POLICY, STARTED, STEPPED, TERMINAL, StepBatch

ROW = np.dtype(
    [
        ("reward", np.float32),
        ("action", np.int32),
        ("age", np.int16),  # earlier observations in the episode, as far as a stack needs
        ("events", np.uint8),
        ("span", np.uint8),  # steps in this row's transition; 0 while it cannot be sampled
    ]
)
MAX_SPAN = 255
WRITTEN, SETTLED, EXPIRED = range(3)  # a lane's cursors, each a position
PENDING = -1


def ring_rows(capacity: int, lanes: int, depth: int, n_step: int) -> int:
    """Rows for `capacity`, plus those that only serve the oldest stack and the newest return."""
    return (-(-capacity // lanes) + depth - 1 + n_step) * lanes


class Ring:
    def __init__(
        self, capacity: int, lanes: int, frame_bytes: int, actions: int, depth: int, n_step: int
    ) -> None:
        size = ring_rows(capacity, lanes, depth, n_step)
        self.lanes, self.depth, self.n_step = lanes, depth, n_step
        self.frames = np.zeros((size, frame_bytes), np.uint8)
        self.masks = np.zeros((size, actions), bool)
        self.rows = np.zeros(size, ROW)
        self.cursors = np.zeros((lanes, 3), np.int64)

    @property
    def spans(self) -> Array:
        return self.rows["span"]

    def add(self, actions: Array, tick: StepBatch) -> None:
        _add(
            self.frames, self.masks, self.rows, self.cursors, actions, tick.rewards, tick.events,
            tick.frames, tick.masks, tick.last_frames, tick.last_masks,
        )  # fmt: skip

    def settle(self) -> tuple[Array, Array, int]:
        """Update `spans`. Gives the rows that left, those that came, and how many are filled."""
        return _settle(self.rows, self.cursors, self.depth, self.n_step)

    def gather(self, chosen: Array, gamma: float) -> tuple[Array, ...]:
        """For settled rows: stack, action, return, discount, next stack, mask and next mask."""
        chosen = np.ascontiguousarray(chosen, np.int64)
        size, empty = len(chosen), np.empty
        stack, mask = (size, self.depth * self.frames.shape[1]), (size, self.masks.shape[1])
        parts = (
            empty(stack, np.uint8), empty(size, np.int64), empty(size, np.float32),
            empty(size, np.float32), empty(stack, np.uint8), empty(mask, bool), empty(mask, bool),
        )  # fmt: skip
        _gather(self.frames, self.masks, self.rows, self.lanes, gamma, chosen, *parts)
        return parts

    def filled(self) -> int:
        return min(int(self.cursors[:, WRITTEN].max()) * self.lanes, len(self.rows))

    def columns(self) -> dict[str, Array]:
        """The large arrays, which a checkpoint is read straight into."""
        rows = self.rows.view(np.uint8).reshape(len(self.rows), -1)
        return {"frames": self.frames, "masks": self.masks, "rows": rows}

    def get_state(self) -> dict[str, Any]:
        filled = self.filled()
        return {"cursors": self.cursors} | {k: v[:filled] for k, v in self.columns().items()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.cursors[:] = state["cursors"]
        for name, column in self.columns().items():
            if not np.may_share_memory(column, state[name]):
                column[: len(state[name])] = state[name]


@lean_kernel
def _row(rows: Array, lanes: int, lane: int, position: int) -> int:
    return (position * lanes + lane) % len(rows)


@direct
@lean_kernel
def _add(
    frames: Array, masks: Array, rows: Array, cursors: Array,
    actions: Array, rewards: Array, events: Array,
    new_frames: Array, new_masks: Array, last_frames: Array, last_masks: Array,
) -> None:  # fmt: skip
    lanes = len(cursors)

    def append(lane: int, its_frames: Array, its_masks: Array, age: int) -> None:
        row = _row(rows, lanes, lane, cursors[lane, WRITTEN])
        copy_row(its_frames, lane, frames, row)
        copy_row(its_masks, lane, masks, row)
        rows[row].age, rows[row].events = min(age, 32_000), 0
        cursors[lane, WRITTEN] += 1

    for lane in range(lanes):
        event = events[lane]
        if event & STEPPED and not event & CUT:  # without its end, a transition is left out
            left = rows[_row(rows, lanes, lane, cursors[lane, WRITTEN] - 1)]
            left.action, left.reward, left.events = actions[lane], rewards[lane], event
            if event & ENDED:
                append(lane, last_frames, last_masks, left.age + 1)
            else:
                append(lane, new_frames, new_masks, left.age + 1)
        if event & STARTED:
            append(lane, new_frames, new_masks, 0)


@lean_kernel
def _span(rows: Array, lanes: int, lane: int, position: int, written: int, n_step: int) -> int:
    """The one rule for what can be sampled: the steps in a row's transition, 0 or `PENDING`."""
    for step in range(n_step):
        events = rows[_row(rows, lanes, lane, position + step)].events
        if not events & STEPPED:
            return PENDING if position + step == written - 1 else step
        if step and events & OFF_POLICY:
            return step
        if events & (TERMINAL | ENDED):
            return step + 1
    return n_step


@kernel
def _settle(rows: Array, cursors: Array, depth: int, n_step: int) -> tuple[Array, Array, int]:
    lanes = len(cursors)
    length = len(rows) // lanes
    most = filled = 0
    for lane in range(lanes):
        most += min(cursors[lane, WRITTEN] - cursors[lane, SETTLED] + depth, length)
        filled = max(filled, min(cursors[lane, WRITTEN], length) * lanes)
    left, came = np.empty(most, np.int64), np.empty(most, np.int64)
    n_left = n_came = 0
    for lane in range(lanes):
        written, settled = cursors[lane, WRITTEN], cursors[lane, SETTLED]
        oldest = written - length + depth - 1 if written > length else 0  # with a whole stack
        for position in range(cursors[lane, EXPIRED], min(oldest, settled)):
            row = _row(rows, lanes, lane, position)
            if rows[row].span:
                rows[row].span, left[n_left] = 0, row
                n_left += 1
        settled = max(settled, oldest)
        while settled < written:
            span = _span(rows, lanes, lane, settled, written, n_step)
            if span == PENDING:
                break
            if span:
                row = _row(rows, lanes, lane, settled)
                rows[row].span, came[n_came] = span, row
                n_came += 1
            settled += 1
        cursors[lane, SETTLED], cursors[lane, EXPIRED] = settled, oldest
    return left[:n_left], came[:n_came], filled


@direct
@lean_kernel
def _gather(
    frames: Array, masks: Array, rows: Array, lanes: int, gamma: float, chosen: Array,
    stacks: Array, actions: Array, returns: Array, discounts: Array, next_stacks: Array,
    mask: Array, next_mask: Array,
) -> None:  # fmt: skip
    for index, first in enumerate(chosen):  # a loop of its own, so that cache misses overlap
        actions[index] = rows[first].action
        copy_stack(frames, lanes, first, rows[first].age, stacks, index)
        copy_row(masks, first, mask, index)
    for index, first in enumerate(chosen):
        row, total, discount = first, 0.0, 1.0
        for _ in range(rows[first].span):
            total += discount * rows[row].reward
            discount *= 0.0 if rows[row].events & TERMINAL else gamma
            row += lanes if row + lanes < len(rows) else lanes - len(rows)
        returns[index], discounts[index] = total, discount
        copy_stack(frames, lanes, row, rows[row].age, next_stacks, index)
        copy_row(masks, row, next_mask, index)
