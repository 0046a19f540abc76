"""Makes a dataset of the episodes that a player plays."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space

from dqnkit.envs.lifecycle.isolation import own_randomness
from dqnkit.envs.pools.pool import Pool
from dqnkit.envs.pools.vector import VectorPool
from dqnkit.errors import SettingError
from dqnkit.learning.actor import Actor
from dqnkit.spaces.step_batch import CUT, ENDED, TERMINAL
from dqnkit.storage.datasets.dataset import Dataset
from dqnkit.storage.datasets.episodes import from_episodes
from dqnkit.training.evaluation import MAX_EPISODE_STEPS
from dqnkit.training.evaluator import Evaluator
from dqnkit.training.games.seats import is_game
from dqnkit.training.players import Player


class Recorder(Evaluator):
    """Plays as an evaluation does, one episode at a time, and keeps the raw observations."""

    def record(
        self, player: Player, env: Any, space: Space[Any], episodes: int, max_steps: int | None
    ) -> Dataset:
        with own_randomness(self.seed), self._pool(env, 1, self.seed) as (pool, limit, _):
            if isinstance(pool, VectorPool) or is_game(pool):
                raise SettingError("record needs a single env: not a VectorEnv, nor a game of two")
            most, played = max_steps or max(MAX_EPISODE_STEPS, limit), []
            for number in range(episodes):
                if number:
                    pool.reset(None)
                played.append(self._episode(player, pool, most))
        actions = pool.batch.actions
        return from_episodes(played, space, actions if actions.buttons else actions.space)

    def _episode(self, player: Player, pool: Pool, max_steps: int) -> dict[str, Any]:
        batch, playing = pool.batch, np.ones(1, bool)
        actor, actions, rewards = Actor(batch, self.encoder), list[Any](), list[float]()
        observations, masks = [deepcopy(pool.observations()[0])], [batch.masks[0].copy()]
        player.reset()
        while len(actions) < max_steps and not batch.events[0] & ENDED:
            actor.observe()
            player.choose(pool, actor, playing)
            pool.send(actor.actions)
            pool.receive()
            actions.append(batch.actions.one(actor.actions[0]))
            rewards.append(batch.scores[0])
            if not batch.events[0] & CUT:
                observations.append(deepcopy(pool.observations()[0]))
                masks.append(
                    (batch.last_masks if batch.events[0] & ENDED else batch.masks)[0].copy()
                )
        return {
            "observations": observations,
            "actions": actions,
            "rewards": rewards,
            "terminated": bool(batch.events[0] & TERMINAL and batch.events[0] & ENDED),
            "masks": masks if batch.has_masks else None,
        }
