"""The training loop. Deep and tabular learning differ only in their `Method`."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from dqnkit.envs.pools.local import Pool
from dqnkit.errors import DivergenceError, EnvError
from dqnkit.kernels import Array, derived_seed
from dqnkit.learning.scoreboard import EPISODE, Scoreboard
from dqnkit.processes.signals import HeldSignals
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.stacking import History
from dqnkit.spaces.step_batch import StepBatch
from dqnkit.storage import files

log = logging.getLogger("dqnkit")
REPORT_EVERY = 256  # vector steps, when no episode ends
_NO_EPISODES = np.zeros(0, EPISODE)


class Progress(NamedTuple):
    """What `train` yields."""

    steps: int
    updates: int
    episodes: int
    mean_return: float  # the true score of the last 100 whole episodes; NaN before the first
    finished: Array  # the episodes since the last `Progress`: step, return, length, whole


class Method(Protocol):
    """A way of learning, as the loop sees it. `stacks` holds each env's latest frames."""

    updates: int

    def choose(self, stacks: Array, masks: Array, steps: int, episodes: int) -> Array:
        """An action index for each env, with exploration."""

    def learn(self, steps: int, episodes: int) -> None:
        """Do the work that is due by `steps`."""

    def observe(self, actions: Array, tick: StepBatch) -> None:
        """Take in what the actions led to."""


class Loop:
    def __init__(self, pool: Pool, encoder: Encoder, method: Method, seed: int) -> None:
        self.pool, self.method, self.seed = pool, method, seed
        lanes, actions = pool.tick.masks.shape
        self.board = Scoreboard(lanes, actions)
        self.history = (
            History(lanes, encoder.depth, encoder.frame_bytes) if encoder.depth > 1 else None
        )
        self.stacks = self.history.stacks if self.history else pool.tick.frames
        self.has_episodes = False  # open ones: not at first, nor after a step that failed

    def run(self, until: int) -> Iterator[Progress]:
        """Step until `until`, yielding whenever episodes end. State is whole at every yield."""
        board, held = self.board, HeldSignals()
        while board.steps < until:
            with held:
                ended = self._stretch(until, held)
            yield Progress(
                board.steps, self.method.updates, board.episodes, board.mean_return, ended
            )

    def _stretch(self, until: int, held: HeldSignals) -> Array:
        pool, method, board, tick = self.pool, self.method, self.board, self.pool.tick
        stacks = self.stacks
        try:
            if not self.has_episodes:
                pool.reset(self._fresh_seed())
                self._take_in(np.zeros(len(stacks), np.int64))
                self.has_episodes = True
            for _ in range(REPORT_EVERY):
                actions = method.choose(stacks, tick.masks, board.steps, board.episodes)
                pool.send(actions)
                method.learn(board.steps + pool.live, board.episodes)  # while workers step
                pool.receive()
                if (ended := self._take_in(actions)) is not None:
                    return ended
                if board.steps >= until or held.caught:
                    break
        except BaseException as error:
            when = f"at step {board.steps + self.has_episodes}"
            self.has_episodes = False
            if isinstance(error, EnvError | DivergenceError):
                error.args = (f"{when}: {error}",)
            else:
                error.add_note(f"dqnkit was {when}")
            raise
        return _NO_EPISODES

    def _take_in(self, actions: Array) -> Array | None:
        tick = self.pool.tick
        self.method.observe(actions, tick)
        if self.history:
            self.history.push(tick.frames, tick.events)
        return self.board.count(actions, tick)

    def _fresh_seed(self) -> int:
        """A seed for the envs that no earlier start, and no evaluation, has used."""
        return derived_seed(self.seed, "envs", self.board.steps)

    def get_state(self) -> dict[str, Any]:
        return {
            "board": self.board.get_state(),
            "history": self.history and self.history.get_state(),
            "tick": self.pool.tick.get_state() if self.has_episodes else None,
            "envs": self._env_states() if self.has_episodes else None,
        }

    def _env_states(self) -> Any:
        try:
            states = self.pool.get_state()
            files.require_savable(states, "the env's state")
        except Exception as error:  # no reason to lose the learner too
            log.warning("open episodes are not saved, and will be cut on resume: %s", error)
            return None
        return states

    def set_state(self, state: dict[str, Any]) -> None:
        self.board.set_state(state["board"])
        if self.history:
            self.history.set_state(state["history"])
        cut = len(self.board.open) if self.board.steps else 0
        if state["tick"] is not None:
            cut = self.pool.set_state(state["envs"], state["tick"], self._fresh_seed())
            self.has_episodes = True
            self._take_in(np.zeros(len(self.board.open), np.int64))
        if cut:
            log.warning(
                "%d open episode(s) could not be restored and were cut; the learner and its "
                "replay are whole. An env with get_state() and set_state() resumes exactly.",
                cut,
            )
