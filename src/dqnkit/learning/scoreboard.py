"""Counts steps, episodes and actions, and keeps the true scores."""

import math
from typing import Any

import numpy as np

from dqnkit.kernels import Array, direct, kernel, lean_kernel
from dqnkit.spaces.step_batch import ABANDONED, ENDED, STARTED, STEPPED, StepBatch

EPISODE = np.dtype([("step", np.int64), ("return", float), ("length", np.int64), ("whole", bool)])
WINDOW = 100  # episodes in the recent mean


class Scoreboard:
    def __init__(self, lanes: int, actions: int) -> None:
        self.steps = self.episodes = self.whole_episodes = 0
        self.open = np.zeros((lanes, 2))  # return and length so far
        self.action_counts = np.zeros(actions, np.int64)
        self.recent = np.zeros(WINDOW)  # a ring of whole episodes' returns
        self.mean_return = math.nan
        self._ended = np.zeros(lanes, EPISODE)

    def count(self, actions: Array, tick: StepBatch) -> Array | None:
        """Take in a vector step. Gives the episodes that it ended, if any."""
        self.steps, ends = _count(
            actions, tick.scores, tick.events, self.open, self.action_counts,
            self._ended, self.steps,
        )  # fmt: skip
        if not ends:
            return None
        ended = self._ended[:ends].copy()
        self.episodes += ends
        self.whole_episodes, self.mean_return = _remember(ended, self.recent, self.whole_episodes)
        return ended

    def get_state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_ended"}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, value in self.get_state().items():
            if isinstance(value, np.ndarray):
                value[...] = state[name]
            else:
                setattr(self, name, type(value)(state[name]))


@direct
@lean_kernel
def _count(
    actions: Array,
    scores: Array,
    events: Array,
    open_: Array,
    counts: Array,
    ended: Array,
    steps: int,
) -> tuple[int, int]:
    ends = 0
    for lane, event in enumerate(events):
        if event & STEPPED:
            steps += 1
            counts[actions[lane]] += 1
            open_[lane, 0] += scores[lane]
            open_[lane, 1] += 1
        if event & ENDED:
            episode = ended[ends]
            episode["step"], episode["whole"] = steps, not event & ABANDONED
            episode["return"], episode["length"] = open_[lane, 0], open_[lane, 1]
            ends += 1
        if event & STARTED:
            open_[lane, 0] = open_[lane, 1] = 0
    return steps, ends


@kernel
def _remember(ended: Array, recent: Array, count: int) -> tuple[int, float]:
    for episode in ended:
        if episode["whole"]:
            recent[count % WINDOW] = episode["return"]
            count += 1
    return count, recent.sum() / min(count, WINDOW) if count else np.nan
