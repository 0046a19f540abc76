"""`Spaces`: all that an agent must know about an env that it does not play itself."""

from dataclasses import dataclass
from typing import Any

from gymnasium import Space

from dqnkit.errors import SettingError


@dataclass(frozen=True)
class Spaces:
    """Give it to an agent in place of an env, and then feed the agent with `ask` and `tell`."""

    observation_space: Space[Any]
    action_space: Space[Any]

    def __post_init__(self) -> None:
        for name, space in vars(self).items():
            if not isinstance(space, Space):
                raise SettingError(f"{name} must be one of gymnasium.spaces, not {space!r:.60}")
