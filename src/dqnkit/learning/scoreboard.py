"""Counts steps, episodes and actions, and keeps the true scores."""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from dqnkit.kernels import Array, direct, kernel, lean_kernel
from dqnkit.learning.episodes import OpenEpisodes
from dqnkit.learning.exploration import Explorer
from dqnkit.learning.schedules import Schedule
from dqnkit.spaces.step_batch import ABANDONED, ENDED, STARTED, STEPPED, mean_numbers

EPISODE = np.dtype([("step", np.int64), ("return", float), ("length", np.int64), ("whole", bool)])
NO_EPISODES = np.zeros(0, EPISODE)
WINDOW = 100  # episodes in the recent means
_COUNTS = ("steps", "episodes", "whole_episodes", "mean_return")


class Progress(NamedTuple):
    """Where training stands. A number that has no value yet is NaN."""

    steps: int
    updates: int
    episodes: int
    mean_return: float  # the true score of the last 100 whole episodes
    finished: Array  # the episodes since the last `Progress`: step, return, length, whole
    loss: float  # of the last update
    q: float  # the best Q-value when actions were last chosen, as a mean over the envs
    epsilon: float
    lr: float
    recent_infos: tuple[dict[str, float], ...]  # the numbers in the last episodes' last `info`

    @property
    def info(self) -> dict[str, float]:
        """The mean of each number in the last `info` of the last 100 episodes."""
        return mean_numbers(self.recent_infos[-WINDOW:])

    @property
    def infos(self) -> tuple[dict[str, float], ...]:
        """The numbers in the last `info` of each episode in `finished`."""
        return self.recent_infos[len(self.recent_infos) - len(self.finished) :]


class Scoreboard:
    def __init__(self, actions: int) -> None:
        self.steps = self.episodes = self.whole_episodes = 0
        self.action_counts = np.zeros(actions, np.int64)
        self.recent = np.zeros(WINDOW)  # a ring of whole episodes' returns
        self.recent_infos: deque[dict[str, float]] = deque(maxlen=WINDOW)
        self.mean_return = math.nan
        self._ended = NO_EPISODES  # room for one episode of each env

    def count(self, episodes: OpenEpisodes) -> Array | None:
        """Take in what the batch shows. Gives the episodes that it ended, if any."""
        batch = episodes.batch
        if len(self._ended) < len(batch.events):
            self._ended = np.zeros(len(batch.events), EPISODE)
            self.recent_infos = deque(self.recent_infos, max(WINDOW, len(batch.events)))
        self.steps, ends = _count(
            episodes.actor.actions, batch.scores, batch.events, episodes.totals,
            self.action_counts, self._ended, self.steps,
        )  # fmt: skip
        if not ends:
            return None
        ended = self._ended[:ends].copy()
        self.episodes += ends
        self.whole_episodes, self.mean_return = _remember(ended, self.recent, self.whole_episodes)
        if infos := batch.final_info:
            rows = np.flatnonzero(batch.events & ENDED).tolist() if ends > 1 else list(infos)
            self.recent_infos.extend(infos.get(row, {}) for row in rows)
            infos.clear()
        else:
            self.recent_infos.extend([{}] * ends)
        return ended

    def progress(
        self, finished: Array, updates: int, loss: float, explorer: Explorer, lr: Schedule
    ) -> Progress:
        steps, episodes = self.steps, self.episodes
        return Progress(
            steps, updates, episodes, self.mean_return, finished, loss, explorer.best_q,
            explorer.last_epsilon, lr.value(steps, episodes), tuple(self.recent_infos),
        )  # fmt: skip

    def get_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COUNTS} | {
            "action_counts": self.action_counts,
            "recent": self.recent,
            "recent_infos": list(self.recent_infos)[-WINDOW:],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for name in _COUNTS:
            setattr(self, name, state[name])
        self.action_counts[:], self.recent[:] = state["action_counts"], state["recent"]
        self.recent_infos.extend(state["recent_infos"])


@direct
@lean_kernel
def _count(
    actions: Array, scores: Array, events: Array, totals: Array, counts: Array, ended: Array,
    steps: int,
) -> tuple[int, int]:  # fmt: skip
    ends = 0
    for env, event in enumerate(events):
        if event & STEPPED:
            steps += 1
            counts[actions[env]] += 1
            totals[env, 0] += scores[env]
            totals[env, 1] += 1
        if event & ENDED:
            episode = ended[ends]
            episode["step"], episode["whole"] = steps, not event & ABANDONED
            episode["return"], episode["length"] = totals[env, 0], totals[env, 1]
            ends += 1
        if event & STARTED:
            totals[env, 0] = totals[env, 1] = 0
    return steps, ends


@kernel
def _remember(ended: Array, recent: Array, count: int) -> tuple[int, float]:
    for episode in ended:
        if episode["whole"]:
            recent[count % WINDOW] = episode["return"]
            count += 1
    return count, recent.sum() / min(count, WINDOW) if count else np.nan
