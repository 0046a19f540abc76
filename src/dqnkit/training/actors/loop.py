"""The client of the core that takes in the chunks of actors."""

import itertools
import time
from typing import Any

from dqnkit.envs.manager import EnvManager
from dqnkit.errors import SettingError, require
from dqnkit.kernels import Array, derived_seed
from dqnkit.learning.deep import DeepCore
from dqnkit.learning.episodes import OpenEpisodes
from dqnkit.learning.scoreboard import NO_EPISODES
from dqnkit.processes.signals import HeldSignals
from dqnkit.spaces.step_batch import STEPPED, StepBatch
from dqnkit.training.actors.chunks import Chunk, Order, Weights, pickled
from dqnkit.training.actors.fleet import Fleet, Reference
from dqnkit.training.actors.remote import Recipe
from dqnkit.training.actors.settings import ActorSettings
from dqnkit.training.loop import REPORT_EVERY, Loop

WAIT_SECONDS = 0.5  # for a chunk, before the caller gets a turn
PUBLISHING_SHARE = 0.05  # of the learner's time, at most, goes to putting out its weights


def actors_epsilon(epsilon: float, index: int, actors: int) -> float:
    """From the square root of `epsilon` for the first actor, to its square for the last."""
    return float(epsilon**2 ** (2 * index / (actors - 1) - 1)) if actors > 1 else epsilon


class ActorLoop(Loop):
    """The agent's own envs serve only evaluations. The actors start with the first step.

    Their open episodes are not saved, so any `Loop` can go on from a saved state.
    """

    core: DeepCore

    def __init__(
        self, envs: EnvManager, core: DeepCore, seed: int, settings: ActorSettings
    ) -> None:
        if envs.workers or envs.is_vector:
            other = "workers" if envs.workers else "a VectorEnv"
            raise SettingError(f"actors does not combine with {other}: each plays n_envs by itself")
        require("ray", "ray")
        envs.has_copies = True
        super().__init__(envs, core, seed)
        self.settings = settings
        self._intake: _Intake | None = None

    def _steps(self, until: int, held: HeldSignals, each_episode: bool) -> Array:
        core, board = self.core, self.core.scoreboard
        try:
            intake = self._intake = self._intake or _Intake(self)
            for _ in range(REPORT_EVERY):
                if (episodes := intake.next_step()) is None:
                    break
                if episodes.batch.events[0] & STEPPED:
                    core.learn(board.steps + self.envs.n_envs)
                finished = core.observe(episodes)
                if finished is not None and each_episode:
                    return finished
                if board.steps >= until or held.caught or intake.is_between_chunks:
                    break
        except BaseException:  # a step may be half stored, so no episode can go on
            self.close()
            raise
        return NO_EPISODES

    def close(self) -> None:
        intake, self._intake = self._intake, None
        if intake:
            intake.fleet.close()

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"batch": None, "envs": None}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_intake": None}  # a copy starts actors of its own


class _Intake:
    """Hands out the actors' steps one at a time, and keeps the actors up to date."""

    def __init__(self, loop: ActorLoop) -> None:
        self.core, self.envs, self.actors = loop.core, loop.envs, loop.settings.actors
        self.seed = derived_seed(loop.seed, "actors", self.core.scoreboard.steps)
        self.fleet = Fleet(loop.settings, Recipe.of(self.envs, self.core, self.actors), self._brief)
        encoder, actions = self.core.encoder, self.core.actions
        batches = (StepBatch(encoder, actions, self.envs.n_envs) for _ in range(self.actors))
        self.episodes = [OpenEpisodes(batch, encoder) for batch in batches]
        self._taken: tuple[int, Chunk] | None = None
        self._step = 0
        self._orders = itertools.count()
        self._weights: Reference = None
        self._publish_at = 0.0
        self._calls: tuple[int, Reference] = (-1, None)

    @property
    def is_between_chunks(self) -> bool:
        return self._taken is None

    def next_step(self) -> OpenEpisodes | None:
        """An actor's episodes, showing their next step. None if there is none yet."""
        if self._taken is None:
            self._taken, self._step = self.fleet.take(WAIT_SECONDS), 0
        if self._taken is None:
            return None
        (index, chunk), step = self._taken, self._step
        if not step:
            self._note(chunk)
        chunk.show(step, self.episodes[index])
        self._step += 1
        if self._step == chunk.length:
            self._taken = None
        return self.episodes[index]

    def _note(self, chunk: Chunk) -> None:
        explorer, board = self.core.explorer, self.core.scoreboard
        explorer.best_q = chunk.best_q
        explorer.last_epsilon = explorer.epsilon.value(board.steps, board.episodes)
        if chunk.statistics:  # evaluations and exports need them
            self.envs.pool.each("set_statistics", chunk.statistics)

    def _brief(self, index: int) -> tuple[Order, Reference, Reference]:
        core, board, put = self.core, self.core.scoreboard, self.fleet.ray.put
        number = next(self._orders)
        if (began := time.monotonic()) >= self._publish_at:
            self._weights = put(
                Weights(number, core.q_function.get_weights(), self.envs.statistics())
            )
            self._publish_at = began + min((time.monotonic() - began) / PUBLISHING_SHARE, 1.0)
        calls = self.envs.calls
        if (latest := calls[-1].number + 1 if calls else 0) != self._calls[0]:
            self._calls = latest, put(pickled(calls))
        epsilon = core.explorer.epsilon.value(board.steps, board.episodes)
        seed = derived_seed(self.seed, "order", number)
        order = Order(board.steps, actors_epsilon(epsilon, index, self.actors), seed, False)
        return order, self._weights, self._calls[1]
