"""The settings of actors."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from dqnkit.settings.validation import NonNegative, Settings


@dataclass(kw_only=True)
class ActorSettings(Settings):
    """Where the training envs are played.

    Args:
        actors: Ray processes that each play `n_envs` envs at their own pace; 0 uses none.
        ray: The address of the cluster for the actors. Default: a Ray on this machine.
        actor_cpus: The cores that Ray reserves for each actor. With 0 it spreads them evenly.
    """

    actors: Annotated[int, Field(ge=0, le=10_000)] = 0
    ray: str | bool | None = None
    actor_cpus: NonNegative = 0.0
