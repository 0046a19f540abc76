"""The settings that say which env an agent plays, and how."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from gymnasium import Space
from pydantic import Field

from dqnkit.settings.validation import Count, Settings, Whole
from dqnkit.spaces.encoding import Encoder


@dataclass
class EnvSettings(Settings):
    """Settings of the envs.

    Args:
        env: A Gymnasium id, a class, a factory or an instance; of an `Env`, a `VectorEnv` or a
            PettingZoo game. Or `dq.Spaces`, if you play the env yourself with `ask` and `tell`.
        env_kwargs: Arguments for the id, class or factory.
        wrappers: Functions from env to env, innermost first; or `time_limit`, `noop_start`.
        preprocess: Observation steps, saved with the policy. Atari ids get the usual ones.
        reward: Reward steps, for training only. Scores stay raw.
        buttons: For `MultiBinary` actions, the combinations to choose among.
        life_loss: Treat a fall in `info["lives"]` as terminal for learning; the game goes on.
        patience: Give up a training episode after this many steps with no positive reward.
        n_envs: Envs stepped side by side.
        workers: Processes that share the envs, and step them during updates; 0 uses none.
        eval_env: The env to score on, with the same `wrappers`; by default, a copy of `env`.
    """

    env: Any
    _: KW_ONLY
    env_kwargs: dict[str, Any] | None = None
    wrappers: Any = ()
    preprocess: Any = None
    reward: Any = ()
    buttons: list[list[int | str]] | None = None
    life_loss: bool = False
    patience: Count | None = None
    n_envs: Annotated[int, Field(ge=1, le=65_536)] = 1
    workers: Whole = 0
    eval_env: Any = None

    def encoder(self, space: Space[Any], preprocess: Sequence[Any]) -> Encoder:
        """How the agent sees the observations of `space`. Each kind of agent has its own way."""
        return Encoder(space, preprocess)
