"""What a set of envs reports after one vector step. Every kind of pool fills the same arrays."""

import math
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dqnkit.errors import EnvError
from dqnkit.kernels import Array
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder, FrameWriter
from dqnkit.spaces.masks import mask_key, newest

# Events, as bits.
STEPPED = 1  # a real transition took place
TERMINAL = 2  # nothing follows it in value: the episode terminated, or a life was lost
ENDED = 4  # the episode is over; its last observation is in `last_frames`
CUT = 8  # the episode is over, and its last observation is unknown
STARTED = 16  # `frames` holds the first observation of an episode
ABANDONED = 32  # training gave up on the episode, so its score is not a whole game's
OFF_POLICY = 64  # in the ring: the action was not greedy, so earlier returns stop before it

IDLE = -1  # in place of an action: leave this env alone
MAX_REWARD = 3e38  # what float32 holds
FIELDS = ("frames", "masks", "last_frames", "last_masks", "scores", "rewards", "events")
_NUMBERS = (int, float, np.bool_, np.integer, np.floating)


def numbers_in(info: Mapping[Any, Any]) -> dict[str, float]:
    """The entries of an `info` that are single finite numbers or flags, such as `is_success`."""
    return {
        name: float(value)
        for name, value in info.items()
        if isinstance(name, str) and isinstance(value, _NUMBERS) and math.isfinite(value)
    }


def mean_numbers(infos: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """The mean of each number, over the episodes that report it."""
    columns: dict[str, list[float]] = {}
    for info in infos:
        for name, value in info.items():
            columns.setdefault(name, []).append(value)
    return {name: statistics.fmean(values) for name, values in columns.items()}


def finite_reward(value: Any, name: str = "the reward") -> float:
    try:
        number = float(value.item() if type(value) is np.ndarray else value)
    except (TypeError, ValueError):
        number = math.nan
    if not -MAX_REWARD < number < MAX_REWARD:
        raise EnvError(f"{name} is {value!r:.80}, not a finite number")
    return number


class StepBatch:
    """One row for each env. The arrays are overwritten at each step."""

    def __init__(self, encoder: Encoder, actions: Actions, size: int) -> None:
        self.frames = np.zeros((size, encoder.frame_bytes), np.uint8)  # what to act on next
        self.masks = np.ones((size, actions.count), bool)
        self.last_frames = self.frames.copy()
        self.last_masks = self.masks.copy()
        self.scores = np.zeros(size)  # the env's own rewards
        self.rewards = np.zeros(size)  # what the learner is paid
        self.events = np.zeros(size, np.uint8)
        self.final_info: dict[int, dict[str, float]] = {}  # by row, for episodes that just ended

        self.actions = actions
        self.writer = FrameWriter(encoder, self.frames)
        self.last_writer = FrameWriter(encoder, self.last_frames)
        self.has_masks = False
        self.mask_key = mask_key(encoder.space, actions.space)

    def observe(self, row: int, obs: Any, mask: Any, last: bool = False) -> None:
        """Take one env's observation and mask: the next to act on, or its episode's `last`."""
        (self.last_writer if last else self.writer).write(row, obs)
        if self.mask_key and mask is None:
            mask = newest(obs.get(self.mask_key), self.actions.space)
        if mask is not None or self.has_masks:
            (self.last_masks if last else self.masks)[row] = self.checked_mask(mask, last)

    def checked_mask(self, mask: Any, episode_over: bool) -> Array | bool:
        if mask is None:
            return True
        self.has_masks = True
        flags = self.actions.mask(mask)
        if not (episode_over or np.count_nonzero(flags)):
            raise EnvError("the action mask allows no action, but the episode is not over")
        return flags

    def get_state(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in FIELDS}

    def set_state(self, state: dict[str, Array], rows: slice = slice(None)) -> None:
        for name in FIELDS:
            getattr(self, name)[rows] = state[name]
        self.has_masks = self.has_masks or not (self.masks.all() and self.last_masks.all())
