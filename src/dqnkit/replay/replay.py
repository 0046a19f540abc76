"""A replay: the ring, a sampler over it, and the encoding of what goes in and comes out."""

import copy
import math
from typing import Any

import numpy as np
from gymnasium import Space

from dqnkit.errors import EnvError, SettingError
from dqnkit.kernels import Array
from dqnkit.replay.batch import Batch
from dqnkit.replay.memory import require_memory
from dqnkit.replay.ring import MAX_SPAN, Ring
from dqnkit.replay.samplers import Sampler, Uniform
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import ENDED, STARTED, STEPPED, TERMINAL, StepBatch


class Replay:
    """Stores transitions and samples n-step batches.

    In your own loop: `start` after each reset, `add` after each step, then `sample` and `update`.
    """

    def __init__(
        self,
        observation_space: Space[Any] | Encoder,
        action_space: Space[Any] | Actions,
        sampler: Sampler | None = None,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        n_envs: int = 1,
        seed: int = 0,
    ) -> None:
        if n_step not in range(1, MAX_SPAN + 1):
            raise SettingError(f"n_step must be between 1 and {MAX_SPAN}, not {n_step!r}")
        self.encoder = Encoder.of(observation_space)
        self.actions = Actions.of(action_space)
        self.gamma = float(gamma)
        self.sampler = copy.copy(sampler or Uniform())
        shape = (self.encoder.frame_bytes, self.actions.count)
        require_memory(self.sampler.capacity, sum(shape))
        self.ring = Ring(self.sampler.capacity, n_envs, *shape, self.encoder.depth, n_step)
        self.sampler.allocate(self.ring.spans, seed)
        self._is_trusted = type(self.sampler) in Sampler.kinds().values()
        self._ready = self._filled = 0
        self._stale = False
        self._tick = StepBatch(self.encoder, self.actions, n_envs)
        self._open = [False] * n_envs

    def __len__(self) -> int:
        """How many transitions can be sampled."""
        if self._stale:
            left, came, self._filled = self.ring.settle()
            self.sampler.refresh(left, came)
            self._ready += len(came) - len(left)
            self._stale = False
        return self._ready

    def record(self, actions: Array, tick: StepBatch) -> None:
        """Store one vector step of a pool."""
        self.ring.add(actions, tick)
        self._stale = True

    def start(self, obs: Any, mask: Any = None, env: int = 0) -> None:
        """Begin an episode with the observation that `reset` gave."""
        self._tick.observe(env, obs, mask)
        self._record_one(env, 0, STARTED)

    def add(
        self,
        action: Any,
        reward: float,
        next_obs: Any,
        terminated: bool,
        truncated: bool,
        mask: Any = None,
        env: int = 0,
    ) -> None:
        """Store what `step(action)` gave. `mask` belongs to `next_obs`."""
        if not self._open[env]:
            raise EnvError("no episode is open: call replay.start(obs) after each reset")
        if not math.isfinite(reward):
            raise EnvError(f"the reward is {reward}, not a finite number")
        ended = bool(terminated or truncated)
        self._tick.observe(env, next_obs, mask, last=ended)
        self._tick.rewards[env] = reward
        events = STEPPED | TERMINAL * bool(terminated) | ENDED * ended
        self._record_one(env, self.actions.index(action), events)

    def sample(self, size: int, steps: int = 0) -> Batch:
        """Draw `size` transitions, with replacement. `steps` moves the sampler's schedule."""
        if not len(self):
            raise SettingError("the replay holds no whole transition yet")
        rows, weights = self.sampler.sample(size, self._filled, steps)
        if not self._is_trusted:
            rows, weights = self._checked(rows, weights, size)
        return self.gather(rows, weights)

    def gather(self, rows: Array, weights: Array) -> Batch:
        stacks, action, reward, discount, after, mask, next_mask = self.ring.gather(
            rows, self.gamma
        )
        inputs = self.encoder.inputs
        return Batch(
            inputs(stacks), action, reward, discount, inputs(after), mask, next_mask, weights, rows
        )

    def update(self, batch: Batch, errors: Array, losses: Array) -> None:
        """Pass what `Learner.update` returned to the sampler."""
        self.sampler.update(batch, errors, losses)

    def get_state(self) -> dict[str, Any]:
        parts = {"ring": self.ring.get_state(), "sampler": self.sampler.get_state()}
        return parts | {"capacity": self.sampler.capacity}

    def set_state(self, state: dict[str, Any]) -> None:
        if (saved := state["capacity"]) != self.sampler.capacity:
            raise SettingError(f"replay.capacity cannot change: it is {saved:,} in the saved file")
        self.ring.set_state(state["ring"])
        self.sampler.set_state(state["sampler"])
        self._ready = int(np.count_nonzero(self.ring.spans))
        self._stale = True

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Copying or pickling turns views into arrays of their own, so they are made anew."""
        vars(self).update(attributes)
        self.sampler.ready = self.ring.spans

    def _checked(self, rows: Any, weights: Any, size: int) -> tuple[Array, Array]:
        """What a user's sampler gave. Kernels would read any row, even one that is not there."""
        rows, weights = np.asarray(rows), np.asarray(weights, np.float32)
        if rows.dtype.kind not in "iu" or not rows.shape == weights.shape == (size,):
            raise SettingError(
                f"replay: a sampler gives {size} row numbers and {size} weights, not "
                f"{rows.shape} of {rows.dtype} and {weights.shape}"
            )
        if rows.min() < 0 or rows.max() >= self._filled or not self.ring.spans[rows].all():
            raise SettingError("replay: the sampler gave a row that is not ready")
        return rows.astype(np.int64), weights

    def _record_one(self, env: int, action: int, events: int) -> None:
        self._tick.events[:] = 0
        self._tick.events[env] = events
        self._open[env] = not events & ENDED
        self.record(np.full(len(self._open), action), self._tick)
