"""Saves an env's open episode, and goes back to it."""

from typing import Any

import numpy as np

from dqnkit.envs import atari
from dqnkit.envs.layers import UNWRAPPED, is_library, named_layers
from dqnkit.envs.lifecycle import attributes
from dqnkit.envs.lifecycle import state as env_state
from dqnkit.envs.lifecycle.attributes import Numbers
from dqnkit.envs.lifecycle.copying import is_self_contained
from dqnkit.envs.lifecycle.training_env import TrainingEnv
from dqnkit.envs.pools.pool import EpisodeOptions
from dqnkit.envs.pools.runner import MAX_REPLAYED_STEPS, EnvRunner
from dqnkit.kernels import Array
from dqnkit.spaces.step_batch import ENDED, StepBatch

_PROGRESS = ("shaper", "lives", "unpaid_steps", "played", "score", "seed", "origin")


class ResumingRunner(EnvRunner):
    """An env that cannot give its state is rebuilt from how its episode began, and the actions."""

    def __init__(
        self, owner: TrainingEnv, batch: StepBatch, row: int, options: EpisodeOptions
    ) -> None:
        super().__init__(owner.env, batch, row, options)
        self.owner = owner
        self.replays = not env_state.can_save(self.env) or bool(
            self.shaper and self.shaper.has_state
        )
        self.unwrapped = self.env.unwrapped
        self._unwrapped_saves = env_state.can_save(self.unwrapped)
        self._is_atari = atari.is_atari(self.unwrapped)
        # A user's layers may count episodes, or hold a level, which the next episode depends on.
        self._users = {k: v for k, v in named_layers(self.env).items() if not is_library(v)}
        self.seed = 0
        self.origin: Any = None  # the bare env before the episode; None after a seed
        self.began_with: dict[str, dict[str, Any]] = {}  # the attributes of the user's layers

    def start(self, seed: int | None = None) -> None:
        if seed is not None:
            self.seed = seed
        if self.replays:
            self.origin = None if seed is not None else self._between_episodes()
            if self._users:
                self.began_with = {name: vars(each).copy() for name, each in self._users.items()}
        super().start(seed)

    def progress(self) -> dict[str, Any]:
        """What a runner of a copy of the env takes over."""
        began_with = attributes.scalars(self.began_with)
        return {name: getattr(self, name) for name in _PROGRESS} | {"began_with": began_with}

    def get_state(self) -> dict[str, Any]:
        if not self.replays:
            state = env_state.get_state(self.env)
            return {"env": state, "lives": self.lives, "unpaid": self.unpaid_steps}
        return {
            "seed": self.seed,
            "origin": self.origin,
            "began_with": self.owner.baseline.changed_scalars(self.began_with),
            "played": np.array(self.played, np.int32),
            "score": self.score,
        }

    def set_state(self, state: dict[str, Any], frame: Array, numbers: Numbers) -> bool:
        """Go back to a saved moment, at which the env showed `frame`. False if that fails."""
        try:
            if self.replays != ("played" in state):
                return False
            return self._replay(state, frame, numbers) if self.replays else self._restore(state)
        except Exception:  # such as a replayed move that is illegal in another deal
            return False

    def _restore(self, state: dict[str, Any]) -> bool:
        self.start(0)
        env_state.set_state(self.env, state["env"])
        self.lives, self.unpaid_steps = state["lives"], state["unpaid"]
        return True

    def _replay(self, state: dict[str, Any], frame: Array, numbers: Numbers) -> bool:
        # Old actions must never reach a real system.
        if len(state["played"]) > MAX_REPLAYED_STEPS or not is_self_contained(self.env):
            return False
        if state["origin"] is not None:
            self.start(state["seed"])
            self._return_to(state["origin"])
        # A counter may index a record, and a level may have its own map.
        self.owner.baseline.restore(self.env, numbers, containers_only=True)
        self.owner.baseline.rewind(self.env, state["began_with"])
        self.start(state["seed"] if state["origin"] is None else None)
        for index in state["played"].tolist():
            if not self.batch.masks[self.row, index]:
                return False
            self.step(index)
            if self.batch.events[self.row] & ENDED:
                return False
        if self.score == state["score"] and np.array_equal(self.batch.frames[self.row], frame):
            return True
        # Running statistics were not as they are now, so only the bare env can be compared.
        now = self.owner.numbers().get(UNWRAPPED)
        return bool(now and self.owner.statistics()) and attributes.same(
            now, numbers.get(UNWRAPPED)
        )

    def _between_episodes(self) -> Any:
        if self._unwrapped_saves:
            return self.unwrapped.get_state()
        if self._is_atari:
            return atari.get_state(self.unwrapped)
        random = self.unwrapped.np_random
        return random.bit_generator.state if hasattr(random, "bit_generator") else None

    def _return_to(self, origin: Any) -> None:
        if self._unwrapped_saves:
            self.unwrapped.set_state(origin)
        elif self._is_atari:
            atari.set_state(self.unwrapped, origin)
        else:
            self.unwrapped.np_random.bit_generator.state = origin
