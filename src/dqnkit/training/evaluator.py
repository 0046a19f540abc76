"""Evaluates a policy, and the baselines that it should beat, on an agent's envs or on another."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dqnkit.envs import atari
from dqnkit.envs.layers import time_limit
from dqnkit.envs.lifecycle.attributes import Numbers
from dqnkit.envs.lifecycle.isolation import own_generators, own_randomness
from dqnkit.envs.manager import EnvManager
from dqnkit.envs.other_env import OtherEnv
from dqnkit.envs.pools.pool import EpisodeOptions, Pool
from dqnkit.envs.source import EnvSource
from dqnkit.errors import SettingError
from dqnkit.kernels import Array, derived_seed
from dqnkit.learning.actor import Actor
from dqnkit.settings.validation import Count, Whole, convert
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.training.evaluation import MAX_EPISODE_STEPS, Evaluation, Limits, play
from dqnkit.training.games.evaluation import League
from dqnkit.training.games.matches import Match
from dqnkit.training.games.seats import is_game
from dqnkit.training.players import ByFunction, Greedy, Player

MAX_CONSTANT_BASELINES = 18


@dataclass
class Evaluator:
    """`statistics` are those of a policy that has no `envs`. The `league` is for games."""

    encoder: Encoder
    actions: Actions
    gamma: float
    seed: int = 0
    envs: EnvManager | None = None
    statistics: Numbers = field(default_factory=dict)
    breaks_loops: bool = False
    league: League = field(default_factory=League)

    def __call__(
        self,
        q_values: Callable[[Actor], Array],
        episodes: int,
        seed: int | None = None,
        max_steps: int | None = None,
        env: Any = None,
    ) -> Evaluation:
        """Score the greedy policy of `q_values(actor)`."""
        return self.score(Greedy(q_values, self.breaks_loops), episodes, seed, max_steps, env)

    def score(
        self,
        player: Player,
        episodes: int,
        seed: int | None = None,
        max_steps: int | None = None,
        env: Any = None,
    ) -> Evaluation:
        """Play on `env`; or else on `eval_env`; or else on envs like the training envs."""
        episodes = convert(episodes, Count, "episodes")
        seed = convert(
            derived_seed(self.seed, "evaluation") if seed is None else seed, Whole, "seed"
        )
        if max_steps is not None:
            max_steps = convert(max_steps, Count, "max_steps")
        most = 1 if player.has_memory else episodes
        with own_randomness(seed), self._pool(env, most, seed) as (pool, limit, is_atari):
            limits = Limits(max_steps or max(MAX_EPISODE_STEPS, limit), limit, is_atari)
            if is_game(pool):
                match = Match(pool, player, limits.max_steps, self.gamma, seed)
                result: Evaluation = self.league.score(match, episodes)
            elif player.has_memory and len(pool.batch.events) > 1:
                raise SettingError("a player with a reset method needs a single env")
            elif self.league.is_given:
                raise SettingError("opponents are for a PettingZoo game, which this env is not")
            else:
                result = play(pool, self.encoder, player, episodes, limits, float(self.gamma))
        is_shaped = self.envs is not None and self.envs.shapes_evaluation
        return result if is_shaped else replace(result, obtained_q=np.nan)

    def baselines(
        self,
        episodes: int,
        seed: int | None = None,
        max_steps: int | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        built_in: bool = True,
    ) -> dict[str, Evaluation]:
        """A random policy, each constant action and `functions`, on a policy's own episodes."""
        count, rng = self.actions.count, np.random.default_rng(derived_seed(self.seed, "baselines"))
        own = {name: ByFunction(function) for name, function in (functions or {}).items()}

        def preferring(index: int | None) -> Evaluation:
            bonus = (np.arange(count) == index).astype(np.float32)

            def values(actor: Actor) -> Array:
                return np.asarray(rng.random(actor.batch.masks.shape, np.float32) + bonus)

            return self.score(Greedy(values), episodes, seed, max_steps)

        results = {"random": preferring(None)} if built_in else {}
        has_constants = built_in and count <= MAX_CONSTANT_BASELINES
        for index, choice in enumerate(self.actions.choices if has_constants else ()):
            result = preferring(index)
            is_constant = result.action_shares[index] == 1  # a mask may have forbidden it
            results[f"always {choice}" if is_constant else f"{choice} if allowed"] = result
        return results | {
            name: self.score(each, episodes, seed, max_steps) for name, each in own.items()
        }

    def close(self) -> None:
        if self.envs:
            self.envs.close()

    @contextmanager
    def _pool(self, env: Any, most: int, seed: int) -> Iterator[tuple[Pool, int, bool]]:
        """A pool that has been reset, its envs' time limit, and whether they are Atari games."""
        envs = self.envs
        with envs.other(env) if envs else self._other(env) as other:
            if other:
                options = envs.evaluation_options() if envs else EpisodeOptions(autoreset=False)
                statistics = envs.statistics() if envs else self.statistics
                with (
                    other.pool(self.encoder, self.actions, options, statistics) as pool,
                    own_generators(other.env, seed),
                ):
                    pool.reset(seed)
                    yield pool, time_limit(other.env), atari.is_atari(other.env)
            elif envs:
                with envs.evaluation(most, seed) as pool:
                    yield pool, envs.time_limit, envs.is_atari

    def _other(self, env: Any) -> closing[OtherEnv]:
        if env is None:
            raise SettingError("this agent has no env of its own: pass env= to evaluate")
        return closing(OtherEnv(EnvSource(env, preprocess=self.encoder.preprocess)))
