"""What a pool is."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypedDict

from dqnkit.envs.lifecycle.attributes import Numbers
from dqnkit.kernels import Array
from dqnkit.spaces.step_batch import StepBatch


@dataclass(frozen=True)
class EpisodeOptions:
    """How the learner's view of an episode differs from the game's."""

    reward: Sequence[Any] = ()
    life_loss: bool = False
    patience: int | None = None
    autoreset: bool = True


class PoolState(TypedDict):
    numbers: list[Numbers] | None  # the attributes of each env that have changed
    batch: dict[str, Array] | None  # None if no episode is open
    envs: Any  # the open episodes; None if they could not be saved


class Pool(Protocol):
    """Steps several envs. The kinds are in local.py, workers.py and vector.py."""

    batch: StepBatch
    live: int  # how many real transitions the next step makes

    def reset(self, seed: int | None) -> None:
        """Start an episode in every env. Env i gets `seed + i`."""

    def send(self, actions: Array) -> None:
        """Begin a step. Workers go on with it while the caller learns."""

    def receive(self) -> None:
        """Finish the step, and fill `batch`."""

    def observations(self) -> list[Any]:
        """What each env last returned, before any preprocessing."""


class TrainingPool(Pool, Protocol):
    has_episodes: bool  # open ones: not at first, nor after a failed step or a lent env

    def each(self, method: str, *args: Any) -> list[Any]:
        """Call a method of every `TrainingEnv`."""

    def evaluation(
        self, size: int, options: EpisodeOptions, seed: int, statistics: Numbers
    ) -> AbstractContextManager[Pool]:
        """A pool of envs that stand for the first `size` of these."""

    def get_state(self) -> Any:
        """The open episodes."""

    def set_state(self, state: PoolState, seed: int) -> int:
        """Restore envs and `batch`. Envs that cannot be restored start anew; gives their count."""

    def close(self) -> None: ...
