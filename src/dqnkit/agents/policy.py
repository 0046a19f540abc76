"""A policy: raw observations in, greedy actions out. It needs no env."""

import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from dqnkit.envs.lifecycle.attributes import Numbers
from dqnkit.envs.lifecycle.statistics import freeze, with_statistics
from dqnkit.envs.source import EnvSource
from dqnkit.errors import EnvError
from dqnkit.kernels import Array
from dqnkit.learning.actor import Actor, QFunction
from dqnkit.learning.loops import LoopBreaker
from dqnkit.rules.rule import best_actions
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.masks import mask_key, newest
from dqnkit.spaces.step_batch import STARTED, STEPPED, StepBatch

if TYPE_CHECKING:
    from dqnkit.envs.manager import EnvManager

EVERY_ROW = slice(None)


class Policy:
    """Takes one observation, or a batch, from any thread.

    With stacked frames or `memory` it keeps a history, so it plays one episode, or one batch of
    them, at a time in each thread that calls `reset`.
    """

    def __init__(
        self,
        encoder: Encoder,
        actions: Actions,
        q_function: QFunction,
        settings: dict[str, Any],
        statistics: Numbers | None = None,
    ) -> None:
        self.encoder, self.actions, self.q_function = encoder, actions, q_function
        self.settings = settings  # of the agent that it came from
        self.breaks_loops = bool(settings.get("break_loops"))
        self._latest = _History(encoder, actions)  # the one that was reset last
        self.envs: EnvManager | None = None  # that agent's, while they may still be training
        self._statistics = statistics or {}
        self._mask_key = mask_key(encoder.space, actions.space)
        self._local, self._lock = threading.local(), threading.Lock()

    @property
    def statistics(self) -> Numbers:
        """The running statistics of training's wrappers, such as `NormalizeObservation`."""
        return self.envs.statistics() if self.envs else self._statistics

    def act(self, obs: Any, mask: Any = None) -> Any:
        """The best action that `mask` allows, in the env's action space."""
        size = self.encoder.batch_size(obs)
        key = self._mask_key if mask is None else None
        if key:
            mask = [each[key] for each in obs] if isinstance(obs, list) else obs.get(key)
        if mask is not None:
            rows = mask if size else [mask]
            if key:
                rows = [newest(row, self.actions.space) for row in rows]
            allowed = np.array([self.actions.mask(row) for row in rows])
            if len(allowed) != (size or 1) or not allowed.any(axis=1).all():
                raise EnvError("each observation needs a mask that allows at least one action")
        with self._lock:
            history = self._history(size)
            actor = history.for_act(obs, size)
            q_values = self.q_function.q_values(actor)
            allowed = history.everything if mask is None else allowed
            if self.breaks_loops:
                allowed = history.loops.narrow(q_values, allowed)
            best = best_actions(q_values, allowed)
            if actor.has_history:
                actor.actions[:] = best
        return self.actions.many(best) if size else self.actions.one(best[0])

    def q_values(self, obs: Any) -> Array:
        """One value for each action, in the order of `actions.choices`."""
        size = self.encoder.batch_size(obs)
        with self._lock:
            actor = self._history(size).for_q_values(obs, size)
            q_values = self.q_function.q_values(actor)
            if actor.has_history:  # unless `act` says otherwise
                actor.actions[:] = q_values.argmax(axis=1)
        return q_values if size else q_values.reshape(-1)

    def reset(self, which: Any = EVERY_ROW) -> None:
        """Forget earlier steps: for a batch, only in the rows that `which` selects."""
        with self._lock:
            if which is EVERY_ROW and not hasattr(self._local, "history"):
                is_shared = self._latest.is_shared
                self._local.history = self._latest if is_shared else self._latest.another()
            self._latest = getattr(self._local, "history", self._latest)
            self._latest.reset(which)

    def wrap(self, env: Any) -> Any:
        """`env` with training's frame skip and max-pool, and its running statistics, frozen."""
        env = EnvSource(env, preprocess=self.encoder.preprocess).wrap(env)
        freeze(env := with_statistics(env, self.statistics))
        return env

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name[0] != "_"}
        state |= {"envs": None, "_statistics": self.statistics, "_mask_key": self._mask_key}
        return state | {"_latest": getattr(self._local, "history", self._latest)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _local=threading.local(), _lock=threading.Lock())
        self._latest.thread, self._latest.is_shared = None, False

    def _history(self, size: int | None) -> "_History":
        """This thread's own. One that has none joins the last, which all threads then share."""
        if size == 0:
            raise EnvError("the batch of observations is empty")
        history = getattr(self._local, "history", self._latest)
        history.is_shared |= history.thread not in (None, threading.get_ident())
        if (size or 1) != len(history.everything):
            history.resize(size or 1)
        return history


class _History:
    """What `act` has seen, and apart from it what `q_values` has.

    So both may be called at each step, in either order. One that has missed steps takes the
    other's history, on the understanding that within a step `q_values` comes first.
    """

    def __init__(self, encoder: Encoder, actions: Actions, thread: int | None = None) -> None:
        self.encoder, self.actions = encoder, actions
        self.thread, self.is_shared = thread, False  # the one whose `reset` made it
        self.resize(1)

    def another(self) -> "_History":
        return _History(self.encoder, self.actions, threading.get_ident())

    def resize(self, size: int) -> None:
        self.acting, self.valuing = (
            Actor(StepBatch(self.encoder, self.actions, size), self.encoder) for _ in range(2)
        )
        self.everything = self.acting.batch.masks
        self.loops = LoopBreaker(size, self.actions.count)
        self.reset(EVERY_ROW)

    def reset(self, which: Any) -> None:
        self.acting.batch.events[which] = self.valuing.batch.events[which] = STARTED
        self.loops.reset(which)
        if which is EVERY_ROW:
            self.acts = self.valuations = 0  # the calls of each since the other was called
            self.is_ahead = False  # whether `q_values` was the first to see its last step

    def for_act(self, obs: Any, size: int | None) -> Actor:
        acting, has_missed_steps = self.acting, self.valuations > 1
        acting.batch.writer.write_any(obs, size)
        self.acts, self.valuations = self.acts + 1, 0
        if has_missed_steps:
            acting.take_history(self.valuing)
        return _advanced(acting, not (has_missed_steps and self._see_the_same()))

    def for_q_values(self, obs: Any, size: int | None) -> Actor:
        valuing, is_new = self.valuing, True
        valuing.batch.writer.write_any(obs, size)
        if self.acts and self.acting.has_history:
            valuing.take_history(self.acting)
            is_new = self.acts > 1 or self.is_ahead or not self._see_the_same()
        self.acts, self.valuations, self.is_ahead = 0, self.valuations + 1, is_new
        return _advanced(valuing, is_new)

    def _see_the_same(self) -> bool:
        one, other = self.acting.batch, self.valuing.batch
        return one.frames.data == other.frames.data and not (one.events & STARTED).any()


def _advanced(actor: Actor, is_new_step: bool) -> Actor:
    if actor.has_history and is_new_step:
        actor.observe()
    actor.batch.events.fill(STEPPED)
    return actor
