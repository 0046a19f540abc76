"""The ring: each observation is stored once, and transitions are put together when sampled.

A row holds an observation, its mask, and what happened on leaving it. An episode's last
observation has a row of its own, which starts no transition. Observation number `position` is in
row `position % size`, whichever episode it is from, so each row links to its episode's neighbours.
"""

from typing import Any

import numpy as np

from dqnkit.kernels import Array, copy_bytes, direct, kernel, lean_kernel, uniform
from dqnkit.spaces.step_batch import CUT, ENDED, OFF_POLICY, STARTED, STEPPED, TERMINAL, StepBatch

ROW = np.dtype(
    [
        ("reward", np.float32),
        ("action", np.int32),
        ("before", np.int32),  # how many rows back the episode's previous observation is; or 0
        ("after", np.int32),  # how many rows ahead its next one is; or 0
        ("events", np.uint8),
        ("span", np.uint8),  # steps in this row's transition; 0 while it cannot be sampled
        ("change", np.uint16),  # since the sampler was last told
    ]
)
UNCHANGED, WAS_READY, WAS_NOT_READY = range(3)
MAX_SPAN = 255
PENDING = -1  # in place of a span: it depends on steps that are yet to come
WRITTEN, CHANGES = range(2)  # the ring's counters
LATEST, WAITING = range(2)  # an episode's head: its last position, and the rows that are pending
NOWHERE = -1
# In times the third largest reward: what a reward is held to, and where it is taken for a fault.
LONE_REWARD, FAULTY_REWARD = 100, 100_000
_UNWANTED = np.zeros(0, np.int64)


def new_heads(count: int) -> Array:
    return np.tile(np.array([NOWHERE, 0], np.int64), (count, 1))


class Ring:
    def __init__(
        self, capacity: int, n_envs: int, frame_bytes: int, actions: int, depth: int, n_step: int
    ) -> None:
        # Some rows serve only each env's oldest stack and its newest return.
        size = (-(-capacity // n_envs) + depth - 1 + n_step) * n_envs
        self.depth, self.n_step = depth, n_step
        self.frames = np.zeros((size, frame_bytes), np.uint8)
        self.masks = np.zeros((size, actions), bool)
        self.rows = np.zeros(size, ROW)
        self.changed = np.zeros(size, np.int32)  # the rows whose spans have changed, in order
        self.counters = np.zeros(2, np.int64)
        self.learned: Array | None = None  # with late credit: a table that starts with its rewards

    @property
    def rewards(self) -> Array:
        """What each row pays when it is sampled. `rows` always has the raw rewards."""
        return self.rows["reward"] if self.learned is None else self.learned[:, 0]

    @property
    def spans(self) -> Array:
        return self.rows["span"]

    @property
    def written(self) -> int:
        return int(self.counters[WRITTEN])

    @property
    def filled(self) -> int:
        return min(self.written, len(self.rows))

    def since(self, written: int) -> Array:
        """The rows that have come since there had been `written`, oldest first."""
        return np.arange(max(written, self.written - len(self.rows)), self.written) % len(self.rows)

    def add(self, batch: StepBatch, heads: Array, actions: Array, stops: Array) -> None:
        """Store one step of each env. Earlier returns end before an action that `stops` marks."""
        _add(
            self.frames, self.masks, self.rows, self.changed, self.counters, self.depth,
            self.n_step, heads, actions, stops, batch.rewards, batch.events,
            batch.frames, batch.masks, batch.last_frames, batch.last_masks,
        )  # fmt: skip

    def take_changes(self) -> tuple[Array, Array, int]:
        """The rows that have left since the last call, those that came, and how many are filled."""
        return _take_changes(self.rows, self.changed, self.counters)

    def gather(
        self, chosen: Array, gamma: float, largest: float, go_on: float, stream: Array,
        taken: Array = _UNWANTED,
    ) -> tuple[Array, ...]:  # fmt: skip
        """For ready rows: stack, action, return, discount, next stack, mask and next mask.

        Each reward is held within ±`largest`. After each step, a return goes on with the chance
        `go_on`, which is drawn from `stream`. `taken` gets the number of steps in each.
        """
        chosen = np.ascontiguousarray(chosen, np.int64)
        size, empty = len(chosen), np.empty
        stack, mask = (size, self.depth * self.frames.shape[1]), (size, self.masks.shape[1])
        parts = (
            empty(stack, np.uint8), empty(size, np.int64), empty(size, np.float32),
            empty(size, np.float32), empty(stack, np.uint8), empty(mask, bool), empty(mask, bool),
        )  # fmt: skip
        _gather(
            self.frames, self.masks, self.rows, self.rewards, gamma, largest, go_on, stream, chosen,
            taken, *parts,
        )  # fmt: skip
        return parts

    def columns(self) -> dict[str, Array]:
        """The large arrays, which a checkpoint is read straight into."""
        rows = self.rows.view(np.uint8).reshape(len(self.rows), -1)
        return {"frames": self.frames, "masks": self.masks, "rows": rows}

    def get_state(self) -> dict[str, Any]:
        filled = {name: column[: self.filled] for name, column in self.columns().items()}
        changed = self.changed[: self.counters[CHANGES]]
        return filled | {"written": self.written, "changed": changed}

    def set_state(self, state: dict[str, Any]) -> None:
        self.counters[:] = state["written"], len(state["changed"])
        self.changed[: len(state["changed"])] = state["changed"]
        self.rows[state["written"] :] = 0
        for name, column in self.columns().items():
            if not np.may_share_memory(column, state[name]):
                column[: len(state[name])] = state[name]


@direct
@lean_kernel
def _add(
    frames: Array, masks: Array, rows: Array, changed: Array, counters: Array, depth: int,
    n_step: int, heads: Array, actions: Array, stops: Array, rewards: Array, events: Array,
    new_frames: Array, new_masks: Array, last_frames: Array, last_masks: Array,
) -> None:  # fmt: skip
    size = len(rows)
    for env in range(len(events)):
        event, head = events[env], heads[env]
        if event & STEPPED and not event & CUT:  # without its end, a transition is left out
            row = _next_row(rows, changed, counters, depth)
            _copy_row(last_frames if event & ENDED else new_frames, env, frames, row)
            _copy_row(last_masks if event & ENDED else new_masks, env, masks, row)
            gap = counters[WRITTEN] - 1 - head[LATEST]
            rows[row].before = min(gap, size)
            if gap < size:  # or else the episode rested while the ring went round
                left = rows[head[LATEST] % size]
                left.action, left.reward, left.after = actions[env], rewards[env], gap
                left.events = event | OFF_POLICY * stops[env]
            head[LATEST], head[WAITING] = counters[WRITTEN] - 1, head[WAITING] + 1
            _settle(rows, changed, counters, depth, n_step, head)
        if event & (STARTED | CUT) and head[WAITING]:  # the episode was left open
            if _is_kept(rows, counters, head[LATEST]):
                rows[head[LATEST] % size].events = CUT
                _settle(rows, changed, counters, depth, n_step, head)
            head[WAITING] = 0
        if event & STARTED:
            row = _next_row(rows, changed, counters, depth)
            _copy_row(new_frames, env, frames, row)
            _copy_row(new_masks, env, masks, row)
            head[LATEST] = counters[WRITTEN] - 1


@lean_kernel
def _next_row(rows: Array, changed: Array, counters: Array, depth: int) -> int:
    """Empty the oldest row. The transitions whose stacks held its frame leave with it."""
    row = later = int(counters[WRITTEN] % len(rows))
    for _ in range(depth):
        _set_span(rows, changed, counters, later, 0)
        later = ahead(rows, later)
    rows[row].before, rows[row].after, rows[row].events = 0, 0, 0
    counters[WRITTEN] += 1
    return row


@lean_kernel
def _settle(
    rows: Array, changed: Array, counters: Array, depth: int, n_step: int, head: Array
) -> None:
    """Give an episode's waiting rows their spans, oldest first, as far as those are known."""
    position, waiting = head[LATEST], 0
    while waiting < head[WAITING]:
        earlier = position - rows[position % len(rows)].before
        if not _is_kept(rows, counters, earlier):
            break
        position, waiting = earlier, waiting + 1
    while waiting:
        span = _span(rows, counters, position, depth, n_step)
        if span == PENDING:
            break
        _set_span(rows, changed, counters, position % len(rows), span)
        position, waiting = position + rows[position % len(rows)].after, waiting - 1
    head[WAITING] = waiting


@lean_kernel
def _span(rows: Array, counters: Array, position: int, depth: int, n_step: int) -> int:
    """The one rule for what can be sampled: the steps in a row's transition, 0 or `PENDING`."""
    row = position % len(rows)
    for _ in range(depth - 1):
        position -= rows[position % len(rows)].before
        if not _is_kept(rows, counters, position):  # part of its stack is gone
            return 0
    for step in range(n_step):
        events = rows[row].events
        if not events & STEPPED:
            return step if events & CUT else PENDING
        if step and events & OFF_POLICY:
            return step
        if events & (TERMINAL | ENDED):
            return step + 1
        row = ahead(rows, row)
    return n_step


@lean_kernel
def _set_span(rows: Array, changed: Array, counters: Array, row: int, span: int) -> None:
    if rows[row].span != span and rows[row].change == UNCHANGED:
        rows[row].change = WAS_READY if rows[row].span else WAS_NOT_READY
        changed[counters[CHANGES]] = row
        counters[CHANGES] += 1
    rows[row].span = span


@kernel
def _take_changes(rows: Array, changed: Array, counters: Array) -> tuple[Array, Array, int]:
    left, came = np.empty(counters[CHANGES], np.int64), np.empty(counters[CHANGES], np.int64)
    n_left = n_came = 0
    for index in range(counters[CHANGES]):
        row = left[n_left] = came[n_came] = changed[index]
        n_left += rows[row].change == WAS_READY
        n_came += rows[row].span > 0
        rows[row].change = UNCHANGED
    counters[CHANGES] = 0
    return left[:n_left], came[:n_came], min(counters[WRITTEN], len(rows))


@direct
@lean_kernel
def _gather(
    frames: Array, masks: Array, rows: Array, rewards: Array, gamma: float, largest: float,
    go_on: float, stream: Array, chosen: Array, taken: Array, stacks: Array, actions: Array,
    returns: Array, discounts: Array, next_stacks: Array, mask: Array, next_mask: Array,
) -> None:  # fmt: skip
    for index, first in enumerate(chosen):  # a loop of its own, so that cache misses overlap
        actions[index] = rows[first].action
        _copy_stack(frames, rows, first, stacks, index)
        _copy_row(masks, first, mask, index)
    for index, first in enumerate(chosen):
        row, steps, total, discount = first, 0, 0.0, 1.0
        for _ in range(rows[first].span):
            total += discount * _held(rewards[row], largest)
            discount *= 0.0 if rows[row].events & TERMINAL else gamma
            row, steps = ahead(rows, row), steps + 1
            if go_on < 1 and uniform(stream, 0) >= go_on:
                break
        returns[index], discounts[index] = total, discount
        if len(taken):
            taken[index] = steps
        _copy_stack(frames, rows, row, next_stacks, index)
        _copy_row(masks, row, next_mask, index)


@lean_kernel
def _copy_stack(frames: Array, rows: Array, row: int, stacks: Array, to: int) -> None:
    """The frames that end at `row`, oldest first. Too few are filled up with the first."""
    width = frames.shape[1]
    for end in range(stacks.shape[1], 0, -width):
        copy_bytes(frames, row * width, stacks, to * stacks.shape[1] + end - width, width)
        if end > width:
            row -= rows[row].before - (len(rows) if rows[row].before > row else 0)


@lean_kernel
def _copy_row(source: Array, row: int, destination: Array, to: int) -> None:
    width = source.shape[1]
    copy_bytes(source, row * width, destination, to * width, width)


@lean_kernel
def _held(reward: float, largest: float) -> float:
    usual = largest / LONE_REWARD
    limit = usual if abs(reward) > FAULTY_REWARD * usual else largest
    return min(max(reward, -limit), limit)


@lean_kernel
def behind(rows: Array, row: int) -> int:
    """The row of the episode's previous observation; or −1 if there is none, or no longer."""
    gap = rows[row].before
    before = row - gap + (len(rows) if gap > row else 0)
    return int(before if gap and rows[before].after == gap else -1)


@lean_kernel
def ahead(rows: Array, row: int) -> int:
    """The row of the episode's next observation; or `row`, if there is none."""
    row += rows[row].after
    return int(row - len(rows) if row >= len(rows) else row)


@lean_kernel
def _is_kept(rows: Array, counters: Array, position: int) -> bool:
    return bool(position >= counters[WRITTEN] - len(rows))
