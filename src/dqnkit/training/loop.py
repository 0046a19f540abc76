"""The client of the core that plays the agent's own envs."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from dqnkit.envs.lifecycle import state as env_state
from dqnkit.envs.manager import EnvManager
from dqnkit.envs.pools.pool import PoolState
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
    def __init__(self, envs: EnvManager, core: Core, seed: int) -> None:
        self.envs, self.pool, self.core, self.seed = envs, envs.start(seed), core, seed
        self.episodes = OpenEpisodes(self.pool.batch, core.encoder)

    def run(self, until: int, each_episode: bool = True) -> Iterator[Progress]:
        """Step until `until`. It yields now and then, and can be saved at any yield."""
        held = HeldSignals()
        while self.core.scoreboard.steps < until:
            self.envs.copy_changed_attributes()
            with held:
                finished = self._play(until, held, each_episode)
            yield self.core.progress(finished)

    def close(self) -> None:
        """End what it has started beside the envs."""

    def _play(self, until: int, held: HeldSignals, each_episode: bool) -> Array:
        """Step for a while; with `each_episode`, only until episodes end, which it then gives."""
        pool, board = self.pool, self.core.scoreboard
        try:
            if not pool.has_episodes:
                pool.reset(self._env_seed())
                self._begin()
                pool.has_episodes = True
            return self._steps(until, held, each_episode)
        except BaseException as error:
            when = f"at step {board.steps + pool.has_episodes}"
            pool.has_episodes = False
            if isinstance(error, EnvError | DivergenceError):
                error.args = (f"{when}: {error}",)
            else:
                error.add_note(f"dqnkit was {when}")
            raise
        finally:
            self.envs.note_attributes()

    def _begin(self) -> None:
        """Every env has just been reset."""
        self.core.observe(self.episodes)

    def _steps(self, until: int, held: HeldSignals, each_episode: bool) -> Array:
        pool, core, episodes, board = self.pool, self.core, self.episodes, self.core.scoreboard
        for _ in range(REPORT_EVERY):
            pool.send(core.choose(episodes))
            core.learn(board.steps + pool.live)  # the count once this step ends; workers go on
            pool.receive()
            finished = core.observe(episodes)
            if finished is not None and each_episode:
                return finished
            if board.steps >= until or held.caught:
                break
        return NO_EPISODES

    def _episodes_state(self) -> dict[str, Any]:
        return self.episodes.get_state()

    def _resume(self, state: dict[str, Any]) -> int:
        """Go on from `_episodes_state`, once the pool is restored. Gives how many were open."""
        self.episodes.set_state(state)
        if self.pool.has_episodes:
            self.core.observe(self.episodes)
        return int((self.episodes.totals[:, 1] > 0).sum())

    def _env_seed(self) -> int:
        """A lone env starts with the agent's own seed, as it would in a hand-written loop.

        Otherwise it is a seed that no earlier start, no evaluation and no other run has used.
        """
        steps = self.core.scoreboard.steps
        if not steps and len(self.pool.batch.events) == 1:
            return self.seed % SEEDS
        return derived_seed(self.seed, "envs", steps)

    def get_state(self) -> dict[str, Any]:
        manager, pool = self.envs.get_state(), self.pool
        manager["numbers"] = _savable(manager["numbers"].copy, "the env's numbers are not saved")
        each = ({name: value} for name, value in manager["assigned"].items())
        kept = (_savable(one.copy, "a value given to set_attr is not saved") or {} for one in each)
        manager["assigned"] = {name: value for one in kept for name, value in one.items()}
        lost = "open episodes are not saved, and will be cut on resume"
        return {
            "manager": manager,
            "episodes": self._episodes_state(),
            "batch": pool.batch.get_state() if pool.has_episodes else None,
            "envs": _savable(pool.get_state, lost) if pool.has_episodes else None,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        manager, batch = env_state.unpacked(state["manager"]), state["batch"]
        self.envs.set_state(manager)
        envs = env_state.unpacked(state["envs"])
        saved = PoolState(numbers=manager["numbers"], batch=batch, envs=envs)
        cut = self.pool.set_state(saved, self._env_seed())
        self.envs.note_attributes()
        self.pool.has_episodes = batch is not None
        were_open = self._resume(state["episodes"])
        if cut := cut if self.pool.has_episodes else were_open:
            log.warning(
                "%d open episode(s) could not be restored and were cut; the learner and its "
                "replay are whole. An env with get_state() and set_state() resumes exactly.",
                cut,
            )


def _savable(get_state: Callable[[], Any], warning: str) -> Any:
    try:
        state = env_state.packed(get_state())
        files.require_savable(state, "the env's state")
    except Exception as error:  # no reason to lose the learner too
        log.warning("%s: %s", warning, error)
        return None
    return state
