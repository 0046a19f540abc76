"""A replay: the ring, a sampler over it, and the encoding of what goes in and comes out."""

import copy
import math
from typing import Annotated, Any, Literal, cast

import numpy as np
from gymnasium import Space
from pydantic import Field

from dqnkit.errors import EnvError, SettingError
from dqnkit.kernels import Array, derived_seed, random_streams
from dqnkit.replay.batch import Batch
from dqnkit.replay.memory import require_memory
from dqnkit.replay.ring import MAX_SPAN, WAS_READY, Ring, new_heads
from dqnkit.replay.samplers import Sampler, Uniform
from dqnkit.replay.shifts import shifted
from dqnkit.settings.validation import Count, Fraction, Whole, Written, convert
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder, Inputs
from dqnkit.spaces.step_batch import ENDED, STARTED, STEPPED, TERMINAL, StepBatch, finite_reward

GAMMA = 0.99
AUTO_STEPS, MOST_AUTO_STEPS = 3, 32
LAMBDA_TAIL = 0.05  # the weight that `auto` leaves to the longest of a λ-return's parts
NStep = Annotated[int, Field(ge=1, le=MAX_SPAN)] | Literal["auto"]


def _auto_steps(td_lambda: float) -> int:
    if td_lambda == 1:
        return AUTO_STEPS
    return min(1 + math.ceil(math.log(LAMBDA_TAIL, td_lambda)), MOST_AUTO_STEPS) if td_lambda else 1


class Replay:
    """Stores transitions and samples n-step batches.

    In your own loop: `start` after each reset, `add` after each step, then `sample` and `update`.
    """

    def __init__(
        self,
        observation_space: Space[Any] | Encoder,
        action_space: Space[Any] | Actions,
        sampler: Sampler | Written | None = None,
        *,
        n_step: NStep = 1,
        td_lambda: float = 1.0,
        gamma: float = GAMMA,
        random_shift: int = 0,
        n_envs: int = 1,
        seed: int = 0,
    ) -> None:
        self.encoder = Encoder.of(observation_space)
        self.actions = Actions.of(action_space)
        self.gamma = float(convert(gamma, Fraction, "gamma"))
        self.largest_reward = math.inf  # in size; the fitted scales hold a lone outlier to it
        self.is_auto = n_step == "auto"
        self.td_lambda = float(convert(td_lambda, Fraction, "td_lambda"))
        steps = _auto_steps(self.td_lambda) if self.is_auto else convert(n_step, NStep, "n_step")
        self.random_shift: int = convert(random_shift, Whole, "random_shift")
        if self.random_shift and not self.encoder.scales:
            raise SettingError(
                f"random_shift needs images, but observations are {self.encoder.space}"
            )
        self.stream = random_streams(derived_seed(convert(seed, Whole, "seed"), "batches"))
        self.n_envs = n_envs = convert(n_envs, Count, "n_envs")
        self.sampler = copy.copy(Sampler.of(sampler or Uniform()))
        shape = (self.encoder.frame_bytes, self.actions.count)
        require_memory(self.sampler.capacity, sum(shape))
        self.ring = Ring(self.sampler.capacity, n_envs, *shape, self.encoder.depth, steps)
        self.sampler.allocate(self.ring.spans, seed)
        self._is_trusted = self.sampler.is_built_in()
        self._ready = self._filled = 0
        self._stale = False
        self._never = np.zeros(n_envs, bool)
        # For `start` and `add`. Others who `record` keep heads of their own.
        self._batch = StepBatch(self.encoder, self.actions, 1)
        self._heads = new_heads(n_envs)
        self._open = np.zeros(n_envs, bool)

    @property
    def ready(self) -> Array:
        """Non-zero for each row that the sampler may give."""
        return self.ring.spans

    def __len__(self) -> int:
        """How many transitions can be sampled."""
        if self._stale:
            left, came, self._filled = self.ring.take_changes()
            self._ready += len(came) - len(left)
            self._refresh(left, came)
            self._stale = False
        return self._ready

    def record(self, batch: StepBatch, heads: Array, actions: Array, off_policy: Array) -> None:
        """Store one step of up to `n_envs` episodes, which `heads` ties to their earlier rows."""
        self.ring.add(batch, heads, actions, off_policy if self.is_auto else self._never)
        self._stale = True

    def start(self, obs: Any, mask: Any = None, env: int = 0) -> None:
        """Begin an episode with the observation that `reset` gave."""
        self._require_env(env)
        self._batch.observe(0, obs, mask)
        self._record_one(env, 0, STARTED, False)

    def add(
        self,
        action: Any,
        reward: float,
        next_obs: Any,
        terminated: bool,
        truncated: bool,
        mask: Any = None,
        env: int = 0,
        off_policy: bool = False,
    ) -> None:
        """Store what `step(action)` gave. `mask` belongs to `next_obs`.

        With `n_step="auto"`, earlier returns stop before an action that is `off_policy`.
        """
        self._require_env(env)
        if not self._open[env]:
            raise EnvError("no episode is open: call replay.start(obs) after each reset")
        ended = bool(terminated or truncated)
        self._batch.rewards[0] = finite_reward(reward)
        self._batch.observe(0, next_obs, mask, last=ended)
        events = STEPPED | TERMINAL * bool(terminated) | ENDED * ended
        self._record_one(env, self.actions.index(action), events, off_policy)

    def sample(self, size: int, steps: int = 0) -> Batch:
        """Draw `size` transitions, with replacement. `steps` moves the sampler's schedule."""
        rows, weights = self._draw(size, steps)
        batch = self.gather(rows, weights, self.td_lambda)
        if not self.random_shift:
            return batch
        return batch._replace(obs=self._shifted(batch.obs), next_obs=self._shifted(batch.next_obs))

    def gather(self, rows: Array, weights: Array, td_lambda: float = 1.0) -> Batch:
        """The transitions that start at `rows`. Below 1, `td_lambda` ends their returns at random.

        The chance of each length is then its weight in the λ-return, so that is their mean.
        """
        stacks, action, reward, discount, after, mask, next_mask = self.ring.gather(
            rows, self.gamma, self.largest_reward, td_lambda, self.stream
        )
        inputs = self.encoder.inputs
        return Batch(
            inputs(stacks), action, reward, discount, inputs(after), mask, next_mask, weights, rows
        )

    def update(self, batch: Batch, errors: Array, losses: Array) -> None:
        """Pass what `Learner.update` returned to the sampler."""
        self.sampler.update(batch, errors, losses)

    def get_state(self) -> dict[str, Any]:
        return {
            "ring": self.ring.get_state(),
            "sampler": self.sampler.get_state(),
            "capacity": self.sampler.capacity,
            "stream": self.stream,
            "own": {"heads": self._heads, "open": self._open},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if (saved := state["capacity"]) != self.sampler.capacity:
            raise SettingError(f"replay.capacity cannot change: it is {saved:,} in the saved file")
        self.ring.set_state(state["ring"])
        self.sampler.set_state(state["sampler"])
        self.stream[:] = state["stream"]
        self._heads[:], self._open[:] = state["own"]["heads"], state["own"]["open"]
        rows = self.ring.rows  # as the sampler last heard of them
        self._ready = int(
            np.where(rows["change"], rows["change"] == WAS_READY, rows["span"] > 0).sum()
        )
        self._stale = True

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Copying or pickling turns views into arrays of their own, so they are made anew."""
        vars(self).update(attributes)
        self.sampler.ready = self.ready

    def _refresh(self, left: Array, came: Array) -> None:
        self.sampler.refresh(left, came)

    def _draw(self, size: int, steps: int) -> tuple[Array, Array]:
        if not len(self):
            raise SettingError("the replay holds no whole transition yet")
        if size < 1:
            raise SettingError(f"a batch has one transition or more, not {size}")
        rows, weights = self.sampler.sample(size, self._filled, steps)
        return (rows, weights) if self._is_trusted else self._checked(rows, weights, size)

    def _checked(self, rows: Any, weights: Any, size: int) -> tuple[Array, Array]:
        """What a user's sampler gave. Kernels would read any row, even one that is not there."""
        rows, weights = np.asarray(rows), np.asarray(weights, np.float32)
        if rows.dtype.kind not in "iu" or not rows.shape == weights.shape == (size,):
            raise SettingError(
                f"replay: a sampler gives {size} row numbers and {size} weights, not "
                f"{rows.shape} of {rows.dtype} and {weights.shape}"
            )
        if rows.min() < 0 or rows.max() >= self._filled or not self.ready[rows].all():
            raise SettingError("replay: the sampler gave a row that is not ready")
        return rows.astype(np.int64), weights

    def _shifted(self, inputs: Inputs) -> Inputs:
        if not isinstance(inputs, dict):
            return shifted(inputs, self.random_shift, self.stream)
        images = {name: self._shifted(inputs[name]) for name in self.encoder.scales}
        return inputs | cast(dict[str, Array], images)

    def _require_env(self, env: int) -> None:
        if env not in range(len(self._open)):
            raise SettingError(f"env is {env!r}, but the replay has n_envs={len(self._open)}")

    def _record_one(self, env: int, action: int, events: int, off_policy: bool) -> None:
        self._batch.events[0] = events
        self._open[env] = not events & ENDED
        heads = self._heads[env : env + 1]
        self.record(self._batch, heads, np.array([action]), np.array([off_policy], bool))
