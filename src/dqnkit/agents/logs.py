"""`dataset` and `demonstrations`: opens them, and fits an agent's other settings to them."""

import copy
import os
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

from pydantic import Field, GetPydanticSchema
from pydantic_core.core_schema import is_instance_schema

from dqnkit.errors import SettingError
from dqnkit.learning.schedules import Linear, Schedule
from dqnkit.learning.settings import DeepSettings
from dqnkit.replay.samplers import Sampler
from dqnkit.settings.sources import SOURCES, path_of
from dqnkit.settings.validation import Function, NonNegative, Written, parameters
from dqnkit.storage.datasets.dataset import Dataset
from dqnkit.training.filling import rows_for

_AS_IT_IS = GetPydanticSchema(lambda kind, _: is_instance_schema(kind))  # not field by field
# A dataset, its path, or the arguments of `Dataset.read`.
Source: TypeAlias = Annotated[Dataset, _AS_IT_IS] | str | os.PathLike[str] | dict[str, Any]
Share = Annotated[float, Field(ge=0, lt=1)]
HELD_OUT = 0.1
TIMETABLE = {"warmup": 0, "train_every": 1, "gradient_steps": 1}  # each step is one update
USUAL_UPDATES = 25_000
NEED_PLAY = ("demonstrations", "epsilon", "exploration", "life_loss", "patience")


def settings_for_dataset(budget: int | None, given: Container[str] = ()) -> dict[str, Any]:
    """The values for a `budget` of updates, of the settings that are not `given`.

    Longer returns would count the log's later actions as if they were the policy's.
    """
    chosen = {"target_every": 100, "lr": Linear(1e-3, 1e-4, budget or USUAL_UPDATES), "n_step": 1}
    return {name: value for name, value in chosen.items() if name not in given} | TIMETABLE


@dataclass(kw_only=True)
class LogSettings(DeepSettings):
    """Learning from recorded episodes.

    Args:
        dataset: A log to `fit`, in place of play: a `Dataset`, its path, or the arguments of
            `Dataset.read`. An env then only scores the policy, and each step is one update.
        conservatism: How hard the policy is held to the dataset's actions; 0 is plain Q-learning.
        imitate: Only copy the dataset's actions, whatever their rewards.
        held_out: The share of the dataset's episodes that only the estimate sees.
        demonstrations: Episodes that join each batch of an agent that plays; given as `dataset` is.
        guidance: How hard the policy is held to the demonstrations: a number or a schedule.
    """

    dataset: Source | None = None
    conservatism: NonNegative = 4.0
    imitate: bool = False
    held_out: Share = HELD_OUT
    demonstrations: Source | None = None
    guidance: NonNegative | Schedule | Written | Function = field(
        default_factory=lambda: Linear(1.0, 0.0, 50_000)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dataset is None:
            self._refuse(("conservatism", "imitate", "held_out"), "needs a dataset")
        else:
            self._refuse(
                (*NEED_PLAY, *TIMETABLE), "cannot combine with a dataset: nothing is played"
            )
            self._refuse(("conservatism",) * self.imitate, "cannot combine with imitate")
        if self.dataset is not None or self.demonstrations is not None:
            self._refuse(
                ("memory", "late_credit"), "cannot combine with a dataset or demonstrations"
            )
        if self.demonstrations is None:
            self._refuse(("guidance",), "needs demonstrations")

    def open_sources(self) -> dict[str, Dataset]:
        """Each is left among the settings as its summary, which holds neither data nor a path."""
        named = {name: getattr(self, name) for name in SOURCES}
        opened = {name: _opened(name, each) for name, each in named.items() if each is not None}
        vars(self).update({name: data.summary for name, data in opened.items()})
        if "dataset" in opened:
            self.replay = sampler = copy.copy(Sampler.of(self.replay))
            sampler.capacity = max(rows_for(opened["dataset"]), self.batch_size)
        return opened

    def _refuse(self, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            default = parameters(type(self))[name].default
            if getattr(self, name) not in (default, TIMETABLE.get(name, default)):
                raise SettingError(f"{name} {reason}")


def _opened(name: str, source: Source) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if (path := path_of(source)) is None:
        raise SettingError(f"{name}.path is required: a table, a saved dataset or a Minari folder")
    try:
        return Dataset.read(**(source if isinstance(source, dict) else {}) | {"path": path})
    except SettingError as error:
        raise SettingError(f"{name}: {error}") from None
