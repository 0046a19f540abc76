"""Keeps a built-in network's input and output scales fitted to what the replay holds."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from dqnkit.kernels import Array
from dqnkit.learning.network import QNetwork
from dqnkit.learning.spread import centre_and_unit, reward_sizes
from dqnkit.networks.scaling import Scales
from dqnkit.replay.replay import Replay
from dqnkit.replay.ring import LONE_REWARD
from dqnkit.spaces.encoding import VECTOR

FEWEST_ROWS, SAMPLE_ROWS, SAMPLE_BYTES = 100, 512, 2**22
SOONEST, LATEST = 32, 512  # updates between checks
RECENT_ROWS, RECENT_STEPS = 2048, 512  # what is recent: in all, and for each env
INPUT_LIMIT = 8.0  # in units; beyond it, inputs grow as a logarithm
# By how many times the data may be off a scale before the scale follows:
FIRST_SLACK, INPUT_SLACK, IMAGE_SLACK, REWARD_SLACK, SHRUNK = 2, 4, 8, 8, 32
IMAGE_STRENGTH, MOST_BRIGHTENING = 0.5, 32  # a root mean square, and a limit on the gain
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, and match no period in the data


class Scaler:
    """Measures the data now and then, and moves a scale that no longer suits it.

    The layer next to that scale makes up for the move, so both networks give what they gave
    before. The exception is weights that have learned nothing yet: they are made for unit scales.
    """

    def __init__(self, q_function: QNetwork, replay: Replay, normalize: bool) -> None:
        self.q_function, self.replay = q_function, replay
        self.next_check = 0  # in updates
        self.has_seen_rewards = self.is_pretrained = False
        self.is_data_fixed = False  # as a dataset is: it is measured once, and no part is recent
        self.scales = Scales(q_function.module)
        self.is_on = normalize and q_function.is_built_in
        self.first_weights: int | None = None
        if self.is_on:
            self._edit(lambda scales: scales.set_limit(INPUT_LIMIT), restart=False)
            self.first_weights = self._checksum()

    def fit(self, updates: int) -> None:
        self.next_check = updates + min(max(updates, SOONEST), LATEST)
        if updates and self.is_data_fixed:
            return
        if not updates:  # the user may have loaded weights since the agent was made
            self.q_function.backend.move_target(1.0)
            self.is_pretrained = self.is_on and self.first_weights not in (None, self._checksum())
        if self.is_on and len(self.replay) >= FEWEST_ROWS:
            is_blank = not updates and not self.is_pretrained
            self._fit_inputs(is_blank)
            self._fit_outputs(is_blank)

    def expect_new_rewards(self) -> None:
        """Fit the outputs' scale at once, as if no reward had been seen yet."""
        self.next_check, self.has_seen_rewards = 0, False

    def get_state(self) -> dict[str, Any]:
        own = ("next_check", "has_seen_rewards", "is_pretrained", "first_weights")
        return {name: getattr(self, name) for name in own} | {
            "gradient_gain": self.q_function.gradient_gain,
            "largest_reward": self.replay.largest_reward,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        own = dict(state)
        self.q_function.gradient_gain = own.pop("gradient_gain")
        self.replay.largest_reward = own.pop("largest_reward")
        vars(self).update(own)

    def _fit_inputs(self, is_blank: bool) -> None:
        encoder, filled = self.replay.encoder, self.replay.ring.filled
        measured = np.flatnonzero(~encoder.is_category)
        # Bytes cannot outgrow their first fit by much.
        images = [
            leaf
            for leaf in encoder.leaves
            if leaf.is_image and (is_blank or leaf.dtype.itemsize > 1)
        ]
        if not (len(measured) or images) or (inputs := self._sample(filled)) is None:
            return
        for leaf in images:
            self._fit_image(leaf.name, inputs[leaf.name], leaf.dtype.itemsize == 1, is_blank)
        if not len(measured):
            return
        centre, unit = centre_and_unit(inputs[VECTOR][:, measured])
        window = max(RECENT_ROWS, RECENT_STEPS * self.replay.n_envs)
        if filled > window and not self.is_data_fixed and (recent := self._sample(window)):
            lately, reach = centre_and_unit(recent[VECTOR][:, measured])
            # An input that only counts up is smaller in a window too, by the window's share.
            has_shrunk = (reach > 0) & (reach * max(SHRUNK, INPUT_SLACK * filled / window) < unit)
            centre, unit = np.where(has_shrunk, [lately, reach], [centre, unit])
        self._fit_vector(measured, centre, unit, is_blank)

    def _fit_vector(self, columns: Array, centre: Array, unit: Array, is_blank: bool) -> None:
        shift, gain, limit = self.scales.of_vector(columns)
        unit = np.where(unit > 1e-30, unit, 1 / gain)
        reach, offset = unit * gain, abs(centre - shift) * gain  # as the network sees them now
        slack = FIRST_SLACK if is_blank else INPUT_SLACK
        moves = (reach > slack) | (reach * slack < 1) | (offset > slack / 2 * np.maximum(reach, 1))
        if not moves.any() or not self.scales.can_move(VECTOR):
            return
        # Far beyond the limit, the network has seen only a logarithm: there is nothing to keep.
        keeps = (np.maximum(reach, offset) <= 2 * limit) & (not is_blank)
        moved = (columns[moves], centre[moves], 1 / unit[moves], keeps[moves])
        is_leap = (~keeps | (reach * SHRUNK < 1))[moves].any()
        self._edit(lambda scales: scales.move_vector(*moved), restart=bool(is_leap))

    def _fit_image(self, name: str, images: Array, is_bytes: bool, is_blank: bool) -> None:
        """Make each channel's usual value, the background, 0. Bring the rest to one strength."""
        shift, scale = self.scales.of_image(name)
        if is_blank:
            shift = np.quantile(images.astype(np.float32), 0.5, axis=(0, 2, 3), method="lower")
        sizes = (images - shift[:, None, None]).reshape(len(images), -1)
        np.abs(sizes, out=sizes)  # in place, or this would be a whole run's peak of memory
        declared = self.replay.encoder.scales[name]
        peaks = sizes.max(axis=1)
        peak = 1 / declared if is_bytes else np.quantile(peaks, 0.9) or peaks.max()
        fitted = scale
        squares = sum(np.square(np.minimum(row, peak), dtype=float).mean() for row in sizes)
        if strength := math.sqrt(squares / len(sizes)):
            fitted = float(min(IMAGE_STRENGTH / strength, MOST_BRIGHTENING / peak))
            if IMAGE_STRENGTH < strength * declared <= 1:
                fitted = declared
        is_off = not 1 / IMAGE_SLACK < fitted / scale < IMAGE_SLACK
        if (is_blank or is_off) and self.scales.can_move(name):
            keeps = not is_blank and (self.is_pretrained or scale < SHRUNK * fitted)
            self._edit(lambda scales: scales.move_image(name, shift, fitted, keeps))

    def _fit_outputs(self, is_blank: bool) -> None:
        ring = self.replay.ring
        size, third_largest = reward_sizes(ring.rows[: ring.filled], ring.rewards)
        if not size or (slope := self.q_function.rule.slope(size)) is None:
            return
        self.replay.largest_reward = LONE_REWARD * third_largest
        scale, is_first = self.scales.of_outputs(), not self.has_seen_rewards
        self.has_seen_rewards = True
        is_off = not 1 / REWARD_SLACK < size / scale < REWARD_SLACK
        if (is_blank or is_off) and self.scales.can_move(None):
            # Before the first reward the outputs are noise, which must not drown small rewards.
            is_noise = is_blank or (is_first and size < scale and not self.is_pretrained)
            self._edit(lambda scales: scales.move_outputs(size, not is_noise))
        elif not is_first:
            return
        scale = self.scales.of_outputs()
        slope = self.q_function.rule.slope(scale) or slope
        self.q_function.gradient_gain = min(1 / (scale * slope), 1e30)

    def _edit(self, change: Callable[[Scales], None], restart: bool = True) -> None:
        backend = self.q_function.backend
        backend.edit(lambda network: change(Scales(network)))
        if restart:  # its moments are those of gradients of another size
            backend.restart_optimizer()

    def _sample(self, window: int) -> dict[str, Array] | None:
        """Inputs from the last `window` rows. Unlike the sampler, this draws no random number."""
        ring, encoder = self.replay.ring, self.replay.encoder
        fitting = SAMPLE_BYTES // (encoder.depth * encoder.frame_bytes)
        ages = np.arange(min(max(fitting, FEWEST_ROWS), SAMPLE_ROWS)) * _GOLDEN % 1 * window
        rows = (ring.written - 1 - np.unique(ages.astype(int))) % len(ring.rows)
        if not len(rows := rows[ring.spans[rows] > 0]):
            return None
        inputs = self.replay.gather(rows, np.ones(len(rows), np.float32)).obs
        named = inputs if isinstance(inputs, dict) else {next(iter(encoder.shapes)): inputs}
        return named | ({VECTOR: named[VECTOR].reshape(len(rows), -1)} if VECTOR in named else {})

    def _checksum(self) -> int:
        return zlib.crc32(b"".join(map(np.ndarray.tobytes, self.q_function.get_weights().values())))
