"""Late credit: pays an episode's last reward in advance, at the steps that earned it.

Whatever has been paid in advance is taken off the last reward. So episodes rank as they did, by
their whole returns, however poor the model is (after Arjona-Medina et al., 2019). The ring keeps
the raw rewards; sampling reads the learned ones, which are worked out anew after each fit.
"""

import math
from typing import Any

import numpy as np

from dqnkit.kernels import Array, kernel, lean_kernel
from dqnkit.replay import payments
from dqnkit.replay.payments import EARLY, Episode, Payments, step_numbers
from dqnkit.replay.ring import Ring, behind
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.numbers import numbers_of
from dqnkit.spaces.step_batch import ABANDONED, ENDED

FIRST_FIT, GROWTH = 30, 1.25  # in episodes
# Beyond one of these, every other episode is dropped. So those kept span the whole run.
MOST_EPISODES, MOST_STEPS, MOST_FLOATS = 1024, 2**18, 2**23
MOST_NUMBERS = 256  # a longer vector is treated as pixels are
AT_ONCE = 2**22  # bytes of frames that are worked on together
REWARD, SPENT, ADVANCE = range(3)  # a row's learned reward; the costs up to it; those and its tally


class LateCredit:
    def __init__(self, ring: Ring, encoder: Encoder) -> None:
        self.ring = ring
        vectors = [leaf for leaf in encoder.leaves if not leaf.is_image]
        self.narrow = vectors if sum(leaf.size for leaf in vectors) <= MOST_NUMBERS else []
        self.wide = [leaf for leaf in encoder.leaves if leaf not in self.narrow]
        self.at_once = max(AT_ONCE // encoder.frame_bytes, 1)
        self.model: Payments | None = None
        self.episodes: list[Episode] = []
        self.ended, self.every, self.next_fit, self.seen = 0, 1, FIRST_FIT, 0

    def catch_up(self) -> bool:
        """Take in the ring's new rows, and fit the model if that is due. True if it is new."""
        ring, had_one = self.ring, self.model is not None
        new, self.seen = ring.since(self.seen), ring.written
        for last in _last_rows(ring.rows, new).tolist():
            self._keep(last)
        if self.ended >= self.next_fit:
            self.next_fit = math.ceil(self.ended * GROWTH)
            self.model = payments.fit(self.episodes)
            ring.learned = np.zeros((len(ring.rows), 3), np.float32) if self.model else None
            new = ring.since(0)
        if self.model:
            for start in range(0, len(new), self.at_once):
                self._price(self.model, new[start : start + self.at_once])
        return self.model is not None and not had_one

    def get_state(self) -> dict[str, Any]:
        learned = self.ring.learned
        return {name: getattr(self, name) for name in ("ended", "every", "next_fit", "seen")} | {
            "model": self.model and list(self.model),
            "episodes": [list(episode) for episode in self.episodes],
            "learned": None if learned is None else learned[: self.ring.filled],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        own = dict(state)
        self.model = (model := own.pop("model")) and Payments(*model)
        self.episodes = [Episode(*episode) for episode in own.pop("episodes")]
        if (learned := own.pop("learned")) is not None:
            self.ring.learned = np.pad(learned, ((0, len(self.ring.rows) - len(learned)), (0, 0)))
        vars(self).update(own)

    def _keep(self, last: int) -> None:
        ring = self.ring
        if self.ended % self.every == 0:
            rows = _episode(ring.rows, last)
            if ring.rows["before"][rows[0]]:  # its start is gone
                return
            steps = self._steps(rows, np.concatenate([rows[:1], rows[:-1]]))
            before, reward = [0.0, *ring.rows["reward"][rows[-3:-1]].tolist()][-2:]
            self.episodes.append(Episode(steps, self._pixel_summary(rows), reward, before))
            if self._is_full():
                self.episodes, self.every = self.episodes[::2], 2 * self.every
        self.ended += 1

    def _is_full(self) -> bool:
        count = len(self.episodes)
        if count % FIRST_FIT or count < 2 * FIRST_FIT:  # it takes a while to tell
            return False
        steps = sum(len(episode.steps) for episode in self.episodes)
        floats = sum(episode.steps.size + episode.pixels.size for episode in self.episodes)
        return count > MOST_EPISODES or steps > MOST_STEPS or floats > MOST_FLOATS

    def _steps(self, rows: Array, before: Array) -> Array:
        frames, actions = self.ring.frames, self.ring.rows["action"][before]
        earlier, later = (numbers_of(frames, self.narrow, each) for each in (before, rows))
        return step_numbers(earlier, later, actions)

    def _pixel_summary(self, rows: Array) -> Array:
        frames = self.ring.frames
        last, early = numbers_of(frames, self.wide, rows[[-1, int(EARLY * (len(rows) - 1))]])
        jitter = np.zeros_like(last)
        for start in range(0, len(rows) - 1, self.at_once):
            pixels = numbers_of(frames, self.wide, rows[start : start + self.at_once + 1])
            jitter += np.square(np.diff(pixels, axis=0)).sum(axis=0)
        return np.stack([last, early, jitter])

    def _price(self, model: Payments, rows: Array) -> None:
        ring, before = self.ring, _rows_before(self.ring.rows, rows)
        pixels = numbers_of(ring.frames, self.wide if len(model.pixels) else [], rows)
        costs, tallies = model.of(self._steps(rows, before), pixels.take(model.pixels, axis=1))
        _advance(ring.rows, rows, before, costs, tallies, ring.learned)


@kernel
def _last_rows(rows: Array, new: Array) -> Array:
    """Those of `new` that end an episode which was played out."""
    found, count = np.empty(len(new), np.int64), 0
    for row in new:
        before, found[count] = behind(rows, row), row
        count += before >= 0 and rows[before].events & (ENDED | ABANDONED) == ENDED
    return found[:count]


@kernel
def _episode(rows: Array, last: int) -> Array:
    found = [last]
    while behind(rows, found[-1]) >= 0:
        found.append(behind(rows, found[-1]))
    return np.array(found[::-1])


@kernel
def _rows_before(rows: Array, chosen: Array) -> Array:
    """A row that has none stands for its own."""
    before = np.empty_like(chosen)
    for index, row in enumerate(chosen):
        before[index] = row if behind(rows, row) < 0 else behind(rows, row)
    return before


@lean_kernel
def _advance(
    rows: Array, chosen: Array, befores: Array, costs: Array, tallies: Array, learned: Any
) -> None:
    for index, row in enumerate(chosen):
        before = befores[index]
        spent = 0.0 if before == row else learned[before, SPENT] + costs[index]
        learned[row, REWARD], learned[row, SPENT] = 0, spent
        learned[row, ADVANCE] = spent + tallies[index]
        if before != row:
            is_last = rows[before].events & (ENDED | ABANDONED) == ENDED
            paid = (0 if is_last else learned[row, ADVANCE]) - learned[before, ADVANCE]
            learned[before, REWARD] = rows[before].reward + paid
