"""Evaluates a policy, and the baselines that it should beat, on an agent's own envs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dqnkit.envs.manager import EnvManager
from dqnkit.envs.pools.local import Pool
from dqnkit.kernels import Array, derived_seed
from dqnkit.settings.validation import Count, Whole, convert
from dqnkit.training.evaluation import MAX_EPISODE_STEPS, Evaluation, evaluate

MAX_CONSTANT_BASELINES = 18


class Evaluator:
    """Keeps its envs between calls, since some take seconds to make."""

    def __init__(self, envs: EnvManager, gamma: float, seed: int) -> None:
        self.envs, self.gamma = envs, float(gamma)
        self.seed = derived_seed(seed, "evaluation")
        self._pool: Pool | None = None

    def __call__(
        self,
        q_values: Callable[[Array], Array],
        episodes: int,
        seed: int | None = None,
        max_steps: int | None = None,
    ) -> Evaluation:
        episodes = convert(episodes, Count, "episodes")
        seed = convert(self.seed if seed is None else seed, Whole, "seed")
        limit = max(MAX_EPISODE_STEPS, self.envs.time_limit) if max_steps is None else max_steps
        limit = convert(limit, Count, "max_steps")
        size = self.envs.evaluation_size(episodes)
        if self._pool is None or len(self._pool.batch.events) != size:
            self.close()
            self._pool = self.envs.evaluation_pool(size)
        try:
            result = evaluate(
                self._pool, self.envs.encoder, q_values, episodes, seed, limit, self.gamma
            )
        except Exception:
            with suppress(Exception):  # the first error is the one to report
                self.close()
            raise
        return result if self.envs.shapes_evaluation else replace(result, obtained_q=np.nan)

    def baselines(
        self, episodes: int, seed: int | None = None, max_steps: int | None = None
    ) -> dict[str, Evaluation]:
        """A random policy, and each constant action, on the episodes that a policy gets."""
        actions = self.envs.actions
        rng = np.random.default_rng(self.seed)

        def preferring(index: int | None) -> Callable[[Array], Array]:
            bonus = (np.arange(actions.count) == index).astype(np.float32)
            return lambda stacks: rng.random((len(stacks), actions.count), np.float32) + bonus

        players = {"random": preferring(None)}
        if actions.count <= MAX_CONSTANT_BASELINES:
            players |= {
                f"always {choice}": preferring(i) for i, choice in enumerate(actions.choices)
            }
        return {name: self(player, episodes, seed, max_steps) for name, player in players.items()}

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()
