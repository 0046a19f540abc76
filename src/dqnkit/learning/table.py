"""Tabular Q-learning (Watkins, 1989)."""

import math
from typing import Any

import numpy as np

from dqnkit.errors import FileError, SettingError
from dqnkit.kernels import Array, derived_seed, direct, lean_kernel
from dqnkit.learning.actor import Actor
from dqnkit.learning.cells import CellFinder, make_axes
from dqnkit.learning.episodes import OpenEpisodes
from dqnkit.learning.exploration import Explorer
from dqnkit.learning.schedules import Plateau, as_schedule
from dqnkit.learning.scoreboard import NO_EPISODES, Progress, Scoreboard
from dqnkit.learning.settings import TableSettings
from dqnkit.rules.rule import NO_ACTION, best_action
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import CUT, ENDED, STEPPED, TERMINAL

MAX_VALUES = 250_000_000  # a gigabyte


class Table:
    """A table as a `QFunction`."""

    def __init__(self, encoder: Encoder, actions: Actions, settings: TableSettings) -> None:
        self.encoder = encoder
        self.axes = make_axes(encoder, settings.bins)
        cells = math.prod(int(count) for count in self.axes[:, 2])
        if cells * actions.count > MAX_VALUES:
            raise SettingError(
                f"bins: the table would hold more than the limit of {MAX_VALUES:,} values: "
                "use fewer bins, or DQN"
            )
        self.table = np.full((cells, actions.count), settings.initial, np.float32)
        self._finder: CellFinder | None = None

    def q_values(self, actor: Actor) -> Array:
        finder, stacks = self._finder, actor.stacks
        if finder is None or finder.frames is not stacks:
            finder = self._finder = CellFinder(self.encoder, self.axes, stacks)
        return self.table.take(finder(), axis=0)

    def get_weights(self) -> dict[str, Any]:
        return {"table": self.table}

    def set_weights(self, weights: dict[str, Any]) -> None:
        if weights["table"].shape != self.table.shape:
            raise FileError("the saved table does not fit this env and bins")
        self.table = np.array(weights["table"], np.float32, order="C")


class TableCore:
    """The core of `QLearning`. It learns from each step as it observes it."""

    def __init__(self, encoder: Encoder, actions: Actions, settings: TableSettings) -> None:
        self.encoder, self.actions = encoder, actions
        self.q_function = Table(encoder, actions, settings)
        self.scoreboard = Scoreboard(actions.count)
        seed = derived_seed(settings.seed or 0, "explorer")
        self.explorer = Explorer(
            settings.epsilon, settings.exploration, seed, encoder, actions.count
        )
        self.lr, self.gamma = as_schedule(settings.lr), float(settings.gamma)
        if isinstance(self.lr, Plateau) or max(self.lr.start, self.lr.end) > 1:
            raise SettingError(
                "lr of a table is a number up to 1, or a linear or exponential schedule"
            )
        self.updates = 0
        self.resolved: dict[str, Any] = {}
        self.loss = math.nan
        self._finders: list[CellFinder] = []  # of the last batch's frames, and its last frames
        self._rate = 0.0

    def choose(self, episodes: OpenEpisodes) -> Array:
        board, q_values = self.scoreboard, self.q_function.table.take(episodes.cells, axis=0)
        self.explorer.choose(episodes.actor, q_values, board.steps, board.episodes)
        return episodes.actor.actions

    def learn(self, steps: int) -> None:
        self._rate = float(self.lr.value(steps, self.scoreboard.episodes))

    def observe(self, episodes: OpenEpisodes) -> Array | None:
        batch = episodes.batch
        if not self._finders or self._finders[0].frames is not batch.frames:
            both = (batch.frames, batch.last_frames)
            self._finders = [CellFinder(self.encoder, self.q_function.axes, each) for each in both]
        if self.explorer.novelty:
            self.explorer.novelty.observe(episodes.actor)
        finished = self.scoreboard.count(episodes)
        cells = self._finders[0]()
        last_cells = cells if finished is None else self._finders[1]()
        count, squares = _update(
            self.q_function.table, episodes.cells, episodes.actor.actions, batch.rewards,
            batch.events, self._rate, self.gamma, cells, batch.masks, last_cells, batch.last_masks,
        )  # fmt: skip
        episodes.cells = cells
        if count:
            self.updates, self.loss = self.updates + count, squares / count
        return finished

    def progress(self, finished: Array = NO_EPISODES) -> Progress:
        return self.scoreboard.progress(finished, self.updates, self.loss, self.explorer, self.lr)

    def start_from(self, weights: dict[str, Any]) -> None:
        self.q_function.set_weights(weights)

    def describe(self) -> str:
        return f"a table of {len(self.q_function.table):,} cells"

    def large_arrays(self) -> dict[str, Any]:
        return {}

    def get_state(self) -> dict[str, Any]:
        return {
            "updates": self.updates,
            "loss": self.loss,
            "explorer": self.explorer.get_state(),
            "scoreboard": self.scoreboard.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.updates, self.loss = state["updates"], state["loss"]
        self.explorer.set_state(state["explorer"])
        self.scoreboard.set_state(state["scoreboard"])


@direct
@lean_kernel
def _update(
    table: Array, cells: Array, actions: Array, rewards: Array, events: Array,
    rate: float, gamma: float,
    next_cells: Array, next_masks: Array, last_cells: Array, last_masks: Array,
) -> tuple[int, float]:  # fmt: skip
    count, squares = 0, 0.0
    for env, event in enumerate(events):
        if not event & STEPPED or event & CUT:
            continue
        td_target = rewards[env]
        if not event & TERMINAL:
            after = last_cells[env] if event & ENDED else next_cells[env]
            best = best_action(table, after, last_masks if event & ENDED else next_masks, env)
            td_target += gamma * table[after, best] if best != NO_ACTION else 0.0
        error = td_target - table[cells[env], actions[env]]
        table[cells[env], actions[env]] += rate * error
        count, squares = count + 1, squares + error**2
    return count, squares
