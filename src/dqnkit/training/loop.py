"""The client of the core that plays the agent's own envs."""

import logging
from collections.abc import Iterator
from typing import Any

from dqnkit.envs.pools.local import Pool
from dqnkit.errors import DivergenceError, EnvError
from dqnkit.kernels import Array, derived_seed
from dqnkit.learning.core import Core
from dqnkit.learning.episodes import OpenEpisodes
from dqnkit.learning.scoreboard import NO_EPISODES, Progress
from dqnkit.processes.signals import HeldSignals
from dqnkit.storage import files

log = logging.getLogger("dqnkit")
REPORT_EVERY = 256  # vector steps, when no episode ends
SEEDS = 2**30  # some envs take no larger seed


class Loop:
    def __init__(self, pool: Pool, core: Core, seed: int) -> None:
        self.pool, self.core, self.seed = pool, core, seed
        self.episodes = OpenEpisodes(pool.batch, core.encoder)
        self.has_episodes = False  # open ones: not at first, nor after a step that failed

    def run(self, until: int) -> Iterator[Progress]:
        """Step until `until`, yielding whenever episodes end. State is whole at every yield."""
        held = HeldSignals()
        while self.core.scoreboard.steps < until:
            with held:
                finished = self._play(until, held)
            yield self.core.progress(finished)

    def _play(self, until: int, held: HeldSignals) -> Array:
        """Step until episodes end, and give them; or for a while."""
        pool, core, episodes, board = self.pool, self.core, self.episodes, self.core.scoreboard
        try:
            if not self.has_episodes:
                pool.reset(self._env_seed())
                core.observe(episodes)
                self.has_episodes = True
            for _ in range(REPORT_EVERY):
                pool.send(core.choose(episodes))
                core.learn(board.steps + pool.live)  # while workers step
                pool.receive()
                if (finished := core.observe(episodes)) is not None:
                    return finished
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
        return NO_EPISODES

    def _env_seed(self) -> int:
        """A lone env starts with the agent's own seed, as it would in a hand-written loop.

        Otherwise it is a seed that no earlier start, no evaluation and no other run has used.
        """
        steps = self.core.scoreboard.steps
        if not steps and len(self.pool.batch.events) == 1:
            return self.seed % SEEDS
        return derived_seed(self.seed, "envs", steps)

    def get_state(self) -> dict[str, Any]:
        return {
            "episodes": self.episodes.get_state(),
            "batch": self.pool.batch.get_state() if self.has_episodes else None,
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
        self.episodes.set_state(state["episodes"])
        cut = int((self.episodes.totals[:, 1] > 0).sum())
        if state["batch"] is not None:
            cut = self.pool.set_state(state["envs"], state["batch"], self._env_seed())
            self.has_episodes = True
            self.core.observe(self.episodes)
        if cut:
            log.warning(
                "%d open episode(s) could not be restored and were cut; the learner and its "
                "replay are whole. An env with get_state() and set_state() resumes exactly.",
                cut,
            )
