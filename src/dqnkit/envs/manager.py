"""An agent's envs, with everything that the settings add to them. It hands out pools."""

from typing import Any

from gymnasium.vector import VectorEnv

from dqnkit.envs import atari
from dqnkit.envs.pools.local import LocalPool, Pool, WorkerPool
from dqnkit.envs.pools.runner import EpisodeOptions
from dqnkit.envs.pools.vector import VectorPool
from dqnkit.envs.rewards import Reward
from dqnkit.envs.settings import EnvSettings
from dqnkit.envs.source import EnvSource
from dqnkit.envs.state import layers
from dqnkit.envs.wrappers import Wrapper
from dqnkit.errors import SettingError
from dqnkit.settings.validation import build_steps
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.preprocess import Preprocess

MAX_BATCHED_EVALUATION = 1024
STEP_LISTS = {"wrappers": Wrapper, "preprocess": Preprocess, "reward": Reward}


def source_of(settings: dict[str, Any]) -> EnvSource:
    wrappers, preprocess = (
        build_steps(settings[name], STEP_LISTS[name], name) for name in ("wrappers", "preprocess")
    )
    return EnvSource(settings["env"], settings["env_kwargs"] or {}, wrappers, preprocess)


class EnvManager:
    def __init__(self, settings: EnvSettings) -> None:
        self.workers: int = settings.workers
        reward = build_steps(settings.reward, Reward, "reward")
        self.terms = EpisodeOptions(reward, settings.life_loss, settings.patience)
        self.source = source = source_of(settings.settings())
        bare = source.make_bare(original=True)
        env = source.wrap(bare)
        self.is_vector = isinstance(env, VectorEnv)
        if settings.preprocess is None and not self.is_vector and atari.is_atari(env):
            only_ours = all(isinstance(wrapper, Wrapper) for wrapper in source.wrappers)
            owns_skip = (
                isinstance(source.env, str) and only_ours and "frameskip" not in source.kwargs
            )
            source.preprocess = atari.default_preprocess(env, owns_skip)
            env = source.wrap(bare) if owns_skip else env

        self.n_envs: int = env.num_envs if self.is_vector else settings.n_envs
        if self.is_vector and (self.workers or settings.n_envs not in (1, self.n_envs)):
            raise SettingError("a VectorEnv has its own size and workers: drop n_envs and workers")
        names = getattr(env.unwrapped, "buttons", ())
        prefix = "single_" if self.is_vector else ""
        self.actions = Actions(getattr(env, prefix + "action_space"), settings.buttons, names)
        self.encoder = settings.encoder(
            getattr(env, prefix + "observation_space"), source.preprocess
        )
        self.time_limit: int = max(
            vars(layer).get("_max_episode_steps") or 0 for layer in layers(env)
        )
        # A user's reward step may keep state, which evaluation must not disturb.
        self.shapes_evaluation = all(isinstance(step, Reward) for step in reward)
        self._core = env.unwrapped
        self._first = [env]  # made to learn the spaces, and then used

    def resolved(self) -> dict[str, Any]:
        """The settings that were given in short, or left to be chosen."""
        source = self.source
        return {
            "wrappers": source.wrappers,
            "preprocess": source.preprocess,
            "reward": self.terms.reward,
        }

    def training_pool(self) -> Pool:
        return self._pool(self.n_envs, self.terms)

    def evaluation_size(self, episodes: int) -> int:
        if self.is_vector:
            return self.n_envs
        return min(episodes, MAX_BATCHED_EVALUATION if self._can_batch() else self.n_envs)

    def evaluation_pool(self, size: int) -> Pool:
        """Envs of their own that play whole games, and wait at the end of each."""
        reward = self.terms.reward if self.shapes_evaluation else ()
        return self._pool(
            size, EpisodeOptions(reward, self.terms.life_loss, patience=None, autoreset=False)
        )

    def _pool(self, size: int, terms: EpisodeOptions) -> Pool:
        made, self._first = self._first, []
        parts = (self.encoder, self.actions, terms)
        if self.is_vector:
            return VectorPool(made[0] if made else self._another(), *parts)
        if not self.workers and not (size > 1 and self._can_batch()):
            return LocalPool(made + [self._another() for _ in range(size - len(made))], *parts)
        if made and not self.source.is_instance:
            made[0].close()
        if self.workers:
            return WorkerPool(self.source, *parts, size, self.workers)
        return VectorPool(self.source.make_batch(size), *parts)

    def _another(self) -> Any:
        env = self.source.make()
        if env.unwrapped is self._core:
            raise SettingError("env: the factory gave the same env twice; it must make a new one")
        return env

    def _can_batch(self) -> bool:
        plain_rewards = all(getattr(step, "takes_arrays", False) for step in self.terms.reward)
        per_env = self.workers or self.terms.life_loss or self.terms.patience
        return self.source.can_batch() and plain_rewards and not per_env
