"""What passes between the learner and an actor: an order, and the chunk that answers it."""

from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from dqnkit.envs.lifecycle.attributes import Numbers
from dqnkit.errors import EnvError
from dqnkit.kernels import Array
from dqnkit.learning.episodes import OpenEpisodes
from dqnkit.spaces.step_batch import ENDED


class Order(NamedTuple):
    steps: int  # the learner's count
    epsilon: float
    seed: int  # a new one, in case the envs must be made or reset
    resets: bool  # a chunk has gone missing, so the open episodes cannot go on


class Weights(NamedTuple):
    version: int
    arrays: dict[str, Any]
    statistics: Numbers  # of the envs' wrappers, for an actor that is just starting


class Ending(NamedTuple):
    frames: Array
    masks: Array
    final_info: dict[int, dict[str, float]]


class Chunk(NamedTuple):
    """Some steps of an actor's envs, as its `StepBatch` and its `Actor` showed them."""

    life: int  # of the actor: it changes at a restart
    chain: int  # shared by the chunks since the envs were last reset together
    number: int  # in the chain. Number 0 begins with that reset
    columns: list[Array]
    endings: dict[int, Ending]  # by step
    best_q: float
    statistics: Numbers

    @property
    def length(self) -> int:
        return len(self.columns[0])

    def show(self, step: int, episodes: OpenEpisodes) -> None:
        """Make `episodes` show one step, for the core to observe."""
        for array, column in zip(_arrays(episodes), self.columns, strict=True):
            array[...] = column[step]
        if ending := self.endings.get(step):
            batch = episodes.batch
            batch.last_frames[:], batch.last_masks[:], batch.final_info = ending


class Recorder:
    """Copies the steps of one chunk."""

    def __init__(self, episodes: OpenEpisodes) -> None:
        self.episodes = episodes
        self.steps: list[list[Array]] = []
        self.endings: dict[int, Ending] = {}

    def record(self) -> None:
        batch = self.episodes.batch
        if (batch.events & ENDED).any():
            last = batch.last_frames.copy(), batch.last_masks.copy(), dict(batch.final_info)
            self.endings[len(self.steps)] = Ending(*last)
        self.steps.append([array.copy() for array in _arrays(self.episodes)])

    def columns(self) -> list[Array]:
        return [np.array(column) for column in zip(*self.steps, strict=True)]


def pickled(value: object) -> Array:
    """As an array, which an actor can be handed at every order without a copy."""
    try:
        return np.frombuffer(cloudpickle.dumps(value), np.uint8)
    except Exception as error:
        raise EnvError(
            f"the env, or another part of yours, cannot be sent to the actors ({error}). Pass its "
            "id, its class, or a function that builds it from scratch"
        ) from error


def _arrays(episodes: OpenEpisodes) -> tuple[Array, ...]:
    batch, actor = episodes.batch, episodes.actor
    return (
        batch.frames, batch.masks, batch.scores, batch.rewards, batch.events, actor.actions,
        actor.off_policy,
    )  # fmt: skip
