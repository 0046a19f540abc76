"""Directed exploration: head for what has been tried least, however many steps away it is.

Observations are sorted into cells, and a table counts each action's tries in each cell. An
action's *novelty* is 1 / √(1 + tries), or the novelty that it leads on to if that is more. The
table learns the second as Q-learning would (after Tang et al., 2017, and Choshen et al., 2018).
The bonus only sways the choice of action, so the Q-values stay those of the env's own reward.
"""

from typing import Any

import numpy as np

from dqnkit.kernels import Array, lean_kernel
from dqnkit.learning.actor import Actor
from dqnkit.spaces.encoding import Encoder, Leaf
from dqnkit.spaces.numbers import numbers_of
from dqnkit.spaces.step_batch import CUT, ENDED, STARTED, STEPPED

ENTRIES, PROBES = 2**19, 4  # of the table; a full one forgets its least tried cells
DISCOUNT, RATE = 0.99, 0.5  # of novelty that lies ahead, and how fast the table follows it
OWN_SHARE = 0.1  # an untried action gets this much more, since all actions may lead on to novelty
MOST_WHOLE = 256  # a whole number has a cell for each value, while its range is below this
SCREEN, BLOCKS, SHADE = 64, 12, 16  # an image of that side is seen in blocks, and in coarse shades
OUTLIER = 100  # a reward counts as at most this many usual ones
TRIES, AHEAD = range(2)
LOW, HIGH, IS_WHOLE, PER_UNIT = range(4)  # of each number in an observation
SIZES, SQUARES, BEST = range(3)  # of the rewards so far


class NoveltyTable:
    def __init__(self, encoder: Encoder, actions: int, bonus: float, cells: int) -> None:
        self.bonus, self.cells = bonus, cells
        self.screens = [leaf for leaf in encoder.leaves if _is_screen(leaf)]
        self.others = [leaf for leaf in encoder.leaves if leaf not in self.screens]
        count = self._numbers(np.zeros((1, encoder.frame_bytes), np.uint8)).shape[1]
        self.ranges = np.repeat([[np.inf], [-np.inf], [1], [1]], count, axis=1).astype(np.float32)
        self.salts = np.random.SeedSequence(0).generate_state(count, np.uint64) | np.uint64(1)
        self.keys = np.zeros(max(ENTRIES // actions, PROBES), np.uint64)
        self.table = np.zeros((len(self.keys), actions, 2), np.float32)
        self.rewards = np.array([0, 0, -np.inf])

    def bonuses(self, actor: Actor) -> Array:
        """(envs, actions) amounts to add to the Q-values."""
        bonuses = np.empty(actor.batch.masks.shape, np.float32)
        _fill_bonuses(self.table, actor.cells, self.rewards, self.bonus, bonuses)
        return bonuses

    def observe(self, actor: Actor) -> None:
        """Count the actor's actions, and find the cells that they led to."""
        batch = actor.batch
        _observe(
            self._numbers(batch.frames), batch.events, batch.rewards, batch.masks, actor.actions,
            actor.cells, self.cells, self.ranges, self.salts, self.keys, self.table,
            self.rewards,
        )  # fmt: skip

    def get_state(self) -> dict[str, Any]:
        used = np.flatnonzero(self.keys)
        cells = {"used": used, "keys": self.keys[used], "table": self.table[used]}
        return cells | {"ranges": self.ranges, "rewards": self.rewards}

    def set_state(self, state: dict[str, Any]) -> None:
        self.keys[state["used"]], self.table[state["used"]] = state["keys"], state["table"]
        self.ranges[:], self.rewards[:] = state["ranges"], state["rewards"]

    def _numbers(self, frames: Array) -> Array:
        numbers = numbers_of(frames, self.others)
        for leaf in self.screens:
            height, width, channels = leaf.shape
            tall, wide = height // BLOCKS, width // BLOCKS
            image = leaf.view(frames).reshape(-1, height, width)
            strips = image[:, : BLOCKS * tall].reshape(-1, tall, width).sum(axis=1, dtype=np.int32)
            blocks = strips[:, : BLOCKS * wide].reshape(-1, channels * BLOCKS**2, wide).sum(axis=2)
            numbers = np.hstack([numbers, blocks // (tall * wide * SHADE)], dtype=np.float32)
        return numbers


def _is_screen(leaf: Leaf) -> bool:
    return leaf.is_image and leaf.dtype == np.uint8 and min(leaf.shape[:2]) >= SCREEN


@lean_kernel
def _novelty(table: Array, cell: int, action: int) -> float:
    own = 1 / np.sqrt(1 + table[cell, action, TRIES])
    return float(max(own, DISCOUNT * table[cell, action, AHEAD]))


@lean_kernel
def _usual_reward(rewards: Array) -> float:
    """Their mean size, with each weighed by its size. So many small costs hide no prize."""
    usual = rewards[SQUARES] / rewards[SIZES] if rewards[SIZES] else 1.0
    return float(max(usual, 1.0) if rewards[BEST] == 0 else usual)


@lean_kernel
def _fill_bonuses(table: Array, cells: Array, rewards: Array, bonus: float, bonuses: Array) -> None:
    scale = bonus * _usual_reward(rewards)
    for env, cell in enumerate(cells):
        for action in range(bonuses.shape[1]):
            own = OWN_SHARE / np.sqrt(1 + table[cell, action, TRIES])
            bonuses[env, action] = scale * (own + _novelty(table, cell, action))


@lean_kernel
def _observe(
    numbers: Array, events: Array, paid: Array, masks: Array, actions: Array, cells: Array,
    budget: int, ranges: Array, salts: Array, keys: Array, table: Array, rewards: Array,
) -> None:  # fmt: skip
    for env, event in enumerate(events):
        left, ahead = cells[env], 0.0
        if event & STARTED or (event & STEPPED and not event & (ENDED | CUT)):
            cells[env] = _find(keys, table, _key(numbers[env], budget, ranges, salts))
        if event & STEPPED:
            for action in range(0 if event & (ENDED | CUT) else masks.shape[1]):
                ahead = max(ahead, _novelty(table, cells[env], action) * masks[env, action])
            entry = table[left, actions[env]]
            entry[TRIES] += 1
            entry[AHEAD] += max(RATE, 1 / entry[TRIES]) * (ahead - entry[AHEAD])
            size = abs(paid[env])
            size = min(size, OUTLIER * max(_usual_reward(rewards), 1.0)) if rewards[SIZES] else size
            rewards[SIZES], rewards[SQUARES] = rewards[SIZES] + size, rewards[SQUARES] + size**2
            rewards[BEST] = max(rewards[BEST], paid[env])


@lean_kernel
def _key(numbers: Array, budget: int, ranges: Array, salts: Array) -> np.uint64:
    """A hash of the cell. Widths are powers of two, so that a growing range seldom moves them."""
    has_changed = False
    for i, value in enumerate(numbers):
        has_changed |= (value < ranges[LOW, i]) | (value > ranges[HIGH, i])
        has_changed |= (ranges[IS_WHOLE, i] != 0) & (value != np.floor(value))
    if has_changed:
        _widen(numbers, budget, ranges)
    key = np.uint64(0)
    for i, value in enumerate(numbers):
        key += salts[i] * np.uint64(np.int64(np.floor(value * ranges[PER_UNIT, i])))
    return key | np.uint64(1)


@lean_kernel
def _widen(numbers: Array, budget: int, ranges: Array) -> None:
    reals = 0
    for i, value in enumerate(numbers):
        ranges[LOW, i], ranges[HIGH, i] = min(ranges[LOW, i], value), max(ranges[HIGH, i], value)
        if value != np.floor(value) or ranges[HIGH, i] - ranges[LOW, i] >= MOST_WHOLE:
            ranges[IS_WHOLE, i] = 0
        reals += ranges[HIGH, i] > ranges[LOW, i] and not ranges[IS_WHOLE, i]
    bins = max(budget ** (1 / max(reals, 1)), 2.0)
    for i in range(len(numbers)):
        spread = float(ranges[HIGH, i]) - ranges[LOW, i]
        if spread > 1e-30 and not ranges[IS_WHOLE, i]:
            ranges[PER_UNIT, i] = 2.0 ** np.rint(np.log2(bins / spread))


@lean_kernel
def _find(keys: Array, table: Array, key: np.uint64) -> int:
    start = least = np.int64((key >> np.uint64(20)) % np.uint64(len(keys) - PROBES + 1))
    fewest = np.inf
    for cell in range(start, start + PROBES):
        if keys[cell] == key:
            return cell
        tries = 1.0 * (keys[cell] != 0)
        for action in range(table.shape[1]):
            tries += table[cell, action, TRIES]
        if tries < fewest:
            least, fewest = np.int64(cell), tries
    keys[least] = key
    for action in range(table.shape[1]):
        table[least, action, TRIES] = table[least, action, AHEAD] = 0
    return int(least)
