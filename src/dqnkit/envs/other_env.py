"""An env that is only scored: `eval_env`, or one that is passed to `evaluate`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gymnasium.vector import VectorEnv

from dqnkit.envs.layers import layers, single_spaces
from dqnkit.envs.lifecycle.attributes import Numbers
from dqnkit.envs.lifecycle.isolation import has_window, make_beside
from dqnkit.envs.lifecycle.statistics import frozen, with_statistics
from dqnkit.envs.pools.local import LocalPool
from dqnkit.envs.pools.pool import EpisodeOptions, Pool
from dqnkit.envs.pools.vector import VectorPool
from dqnkit.envs.source import EnvSource
from dqnkit.errors import EnvError
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder


class OtherEnv:
    """An instance is played itself, and stays open. `logs` are files that it must leave alone."""

    def __init__(self, source: EnvSource, logs: Sequence[str] = ()) -> None:
        self._closes = not (source.is_instance or has_window())
        self.env = make_beside(lambda: _wrapped(source), logs)

    @contextmanager
    def pool(
        self, encoder: Encoder, actions: Actions, options: EpisodeOptions, statistics: Numbers
    ) -> Iterator[Pool]:
        actions = actions.on(space := single_spaces(self.env)[1])
        if space != actions.space:
            raise EnvError(f"this env's actions are {space}, but the policy's are {actions.space}")
        with frozen(env := with_statistics(self.env, statistics)):
            parts = (encoder, actions, options)
            yield (
                VectorPool(env, *parts) if isinstance(env, VectorEnv) else LocalPool([env], *parts)
            )

    def close(self) -> None:
        if self._closes:
            self.env.close()


def _wrapped(source: EnvSource) -> Any:
    """With each of the source's wrappers that it does not have already."""
    env = source.make_bare(original=True)
    present = [type(layer) for layer in layers(env)]
    return replace(source, wrappers=[w for w in source.wrappers if w not in present]).wrap(env)
