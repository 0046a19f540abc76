"""Tabular Q-learning (Watkins, 1989), and the discretiser that turns observations into cells."""

import math
from typing import Any

import numpy as np

from dqnkit.errors import FileError, SettingError
from dqnkit.kernels import Array, derived_seed, direct, lean_kernel
from dqnkit.learning.exploration import Explorer
from dqnkit.learning.schedules import Plateau, as_schedule
from dqnkit.rules.rule import NO_ACTION, best_action
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import CUT, ENDED, STEPPED, TERMINAL, StepBatch

MAX_VALUES = 250_000_000  # a gigabyte
DEFAULT_BINS = 10
MAX_BOUND = 1e30  # beyond it, a bound only stands for infinity


def make_axes(encoder: Encoder, bins: Any) -> Array:
    """For each number in an observation: its lowest value, cells per unit, and count of cells."""
    if encoder.scales or encoder.depth > 1:
        raise SettingError("QLearning takes neither images nor stacked frames: use DQN")
    is_whole = np.concatenate([[leaf.dtype.kind != "f"] * leaf.size for leaf in encoder.leaves])
    if not isinstance(bins, list):
        bins = [bins] * len(is_whole)
    if len(bins) != len(is_whole):
        raise SettingError(
            f"bins has {len(bins)} entries, but an observation has {len(is_whole)} numbers"
        )
    axes = []
    for index, (entry, whole) in enumerate(zip(bins, is_whole, strict=True)):
        low, high, count = encoder.low[index], encoder.high[index] + whole, entry
        if isinstance(entry, tuple):
            low, high, count = entry
        if not -MAX_BOUND < low < high < MAX_BOUND:
            raise SettingError(
                f"bins: number {index} of the observation runs from {low:g} to {high:g}; "
                "give a finite (low, high, count) for it, such as bins=[(-2.4, 2.4, 10), ...]"
            )
        count = count or (high - low if whole else DEFAULT_BINS)
        axes.append((low, count / (high - low), count))
    return np.array(axes, float)


class CellFinder:
    """Finds the cells of whatever the rows of `frames` hold when it is called."""

    def __init__(self, encoder: Encoder, axes: Array, frames: Array) -> None:
        self.encoder, self.axes, self.frames = encoder, axes, frames
        ends = np.cumsum([leaf.size for leaf in encoder.leaves])
        self._leaves = [
            (leaf.view(frames), axes[end - leaf.size : end])
            for leaf, end in zip(encoder.leaves, ends, strict=True)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return CellFinder, (self.encoder, self.axes, self.frames)  # for views of its own frames

    def __call__(self) -> Array:
        cells = np.zeros(len(self.frames), np.int64)
        for values, axes in self._leaves:
            _refine(values, axes, cells)
        return cells


class TableValues:
    """Q-values from a table: all that a policy needs."""

    def __init__(self, encoder: Encoder, actions: Actions, settings: dict[str, Any]) -> None:
        self.encoder = encoder
        self.axes = make_axes(encoder, settings["bins"])
        cells = math.prod(int(count) for count in self.axes[:, 2])
        if cells * actions.count > MAX_VALUES:
            raise SettingError(
                f"bins: the table would hold more than the limit of {MAX_VALUES:,} values: "
                "use fewer bins, or DQN"
            )
        self.table = np.full((cells, actions.count), settings.get("initial", 0), np.float32)
        self._finder: CellFinder | None = None

    def q_values(self, stacks: Array) -> Array:
        if self._finder is None or self._finder.frames is not stacks:
            self._finder = CellFinder(self.encoder, self.axes, stacks)
        return self.table.take(self._finder(), axis=0)

    def get_weights(self) -> dict[str, Any]:
        return {"table": self.table}

    def set_weights(self, weights: dict[str, Any]) -> None:
        if weights["table"].shape != self.table.shape:
            raise FileError("the saved table does not fit this env and bins")
        self.table = np.ascontiguousarray(weights["table"], np.float32)


class TableMethod(TableValues):
    def __init__(
        self, encoder: Encoder, actions: Actions, settings: dict[str, Any], lanes: int
    ) -> None:
        super().__init__(encoder, actions, settings)
        seed = derived_seed(settings["seed"], "explorer")
        self.explorer = Explorer(settings["epsilon"], settings["exploration"], lanes, seed)
        self.lr, self.gamma = as_schedule(settings["lr"]), float(settings["gamma"])
        if isinstance(self.lr, Plateau) or max(self.lr.start, self.lr.end) > 1:
            raise SettingError(
                "lr of a table is a number up to 1, or a linear or exponential schedule"
            )
        self.updates = 0
        self.resolved: dict[str, Any] = {}
        self.loss = math.nan
        self._from = np.zeros(lanes, np.int64)  # the cells that the envs are leaving
        self._finders: list[CellFinder] = []  # of the tick's frames, and its last frames
        self._rate = 0.0

    def choose(self, stacks: Array, masks: Array, steps: int, episodes: int) -> Array:
        return self.explorer.choose(self.table.take(self._from, axis=0), masks, steps, episodes)

    def learn(self, steps: int, episodes: int) -> None:
        self._rate = float(self.lr.value(steps, episodes))

    def observe(self, actions: Array, tick: StepBatch) -> None:
        if not self._finders:
            both = (tick.frames, tick.last_frames)
            self._finders = [CellFinder(self.encoder, self.axes, frames) for frames in both]
        cells, last_cells = self._finders[0](), self._finders[1]()
        count, squares = _update(
            self.table, self._from, actions, tick.rewards, tick.events, self._rate, self.gamma,
            cells, tick.masks, last_cells, tick.last_masks,
        )  # fmt: skip
        self._from = cells
        if count:
            self.updates, self.loss = self.updates + count, squares / count

    def metrics(self, stacks: Array, steps: int, episodes: int) -> dict[str, float]:
        return {
            "loss": self.loss,
            "q": float(self.q_values(stacks).max(axis=1).mean()),
            "epsilon": self.explorer.epsilon.value(steps, episodes),
            "lr": self.lr.value(steps, episodes),
        }

    def describe(self) -> str:
        return f"a table of {len(self.table):,} cells"

    def large_arrays(self) -> dict[str, Array]:
        return {}

    def get_state(self) -> dict[str, Any]:
        return {"updates": self.updates, "loss": self.loss, "explorer": self.explorer.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.updates, self.loss = state["updates"], state["loss"]
        self.explorer.set_state(state["explorer"])


@lean_kernel
def _refine(values: Array, axes: Array, cells: Array) -> None:
    """Split `cells` along more axes. Values beyond an axis fall in its first or last cell."""
    for axis in range(len(axes)):
        low, density, count = axes[axis, 0], axes[axis, 1], int(axes[axis, 2])
        for row in range(len(values)):
            place = (values[row, axis] - low) * density + 1e-9  # a value on an edge goes above it
            cells[row] = cells[row] * count + int(min(max(place, 0), count - 1))


@direct
@lean_kernel
def _update(
    table: Array, cells: Array, actions: Array, rewards: Array, events: Array,
    rate: float, gamma: float,
    next_cells: Array, next_masks: Array, last_cells: Array, last_masks: Array,
) -> tuple[int, float]:  # fmt: skip
    count, squares = 0, 0.0
    for lane, event in enumerate(events):
        if not event & STEPPED or event & CUT:
            continue
        wanted = rewards[lane]
        if not event & TERMINAL:
            after = last_cells[lane] if event & ENDED else next_cells[lane]
            best = best_action(table, after, last_masks if event & ENDED else next_masks, lane)
            wanted += gamma * table[after, best] if best != NO_ACTION else 0.0
        error = wanted - table[cells[lane], actions[lane]]
        table[cells[lane], actions[lane]] += rate * error
        count, squares = count + 1, squares + error**2
    return count, squares
