"""`Dataset`: recorded episodes, in a few long arrays."""

import functools
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space

from dqnkit.errors import FileError, SettingError, require
from dqnkit.kernels import Array
from dqnkit.settings.validation import check
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.labels import Label
from dqnkit.spaces.saved import space_from_data, space_to_data
from dqnkit.spaces.step_batch import CUT, ENDED, TERMINAL
from dqnkit.storage import files
from dqnkit.storage.datasets.columns import Columns
from dqnkit.storage.datasets.trees import Tree, arrays_in, joined, mapped, take

PathLike: TypeAlias = str | os.PathLike[str]
ActionSpace: TypeAlias = Space[Any] | int | Sequence[Label] | None
# How a stretch ends. After a `GAP` its episode goes on, from another observation.
GAP, TERMINATED, TRUNCATED, STOPPED = 0, ENDED | TERMINAL, ENDED, ENDED | CUT
SUFFIX = ".safetensors"
_FOR_EACH_STEP = ("observations", "action_indices", "rewards", "masks")
_FOR_EACH_STRETCH = ("last_observations", "last_masks", "stretch_lengths", "endings")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Episodes to learn from. Make one with `read`, `from_episodes`, `from_minari` or `dq.record`.

    `len` counts its steps, `+` joins two, and iterating gives what `from_episodes` takes.

    The steps lie end to end in *stretches*, within which each observation follows from the one
    before. A stretch is a whole episode, unless a log names next observations and has gaps.
    """

    observation_space: Space[Any]
    choices: Actions
    observations: Tree
    action_indices: Array  # among `choices`
    rewards: Array
    masks: Array | None
    last_observations: Tree  # where a stretch has `STOPPED`, this is unknown and means nothing
    last_masks: Array | None
    stretch_lengths: Array
    endings: Array

    @classmethod
    def read(cls, path: PathLike, **columns: Any) -> "Dataset":
        """From a CSV or Parquet file, a file that `save` wrote, or a Minari dataset's folder.

        A table needs the names of its columns: `observation`, `action` and `reward`, and if it has
        them `episode`, `terminated`, `truncated` and `next_observation`. It also takes
        `observation_space`, `action_space`, `decimal` and `encoding`.
        """
        file = Path(path).expanduser()
        if not file.exists():
            raise FileError(f"{path} does not exist")
        if file.is_dir() or file.suffix.lower() == SUFFIX:
            if columns:
                raise SettingError(f"{path} is not a table, so it takes no {', '.join(columns)}")
            return cls.from_minari(file) if file.is_dir() else cls._load(file)
        require("pyarrow", "tables")
        from dqnkit.storage.datasets.tables import read_table

        return read_table(file, Columns(**check(Columns, columns)))

    @classmethod
    def from_episodes(
        cls,
        episodes: Iterable[Mapping[str, Any]],
        observation_space: Space[Any] | None = None,
        action_space: ActionSpace = None,
    ) -> "Dataset":
        """From a dict for each episode, with its `observations`, `actions` and `rewards`.

        If it is known what the last action led to, there is one more observation than actions.
        `terminated` says whether the episode came to its own end, and `masks` has one for each
        observation.
        """
        from dqnkit.storage.datasets.episodes import from_episodes

        return from_episodes(episodes, observation_space, action_space)

    @classmethod
    def from_minari(cls, source: Any) -> "Dataset":
        """From a Minari dataset, its folder, or its id if it is on this machine."""
        from dqnkit.storage.datasets.minari_folders import read_minari

        return read_minari(source)

    def save(self, path: PathLike) -> None:
        """Write a `.safetensors` file for `read`. It replaces nothing but another dataset."""
        require_suffix(file := Path(path).expanduser())
        if file.exists() and file.stat().st_size:
            with files.SavedFile(file) as saved:
                if "dataset" not in saved.tree:
                    raise FileError(f"{path} exists, and is not a dataset: save to another name")
        files.write(file, {"dataset": self.to_data()})

    def save_minari(self, folder: PathLike) -> None:
        """Write a new Minari dataset into `folder`."""
        from dqnkit.storage.datasets.minari_folders import write_minari

        write_minari(self, Path(folder).expanduser().absolute())  # as Minari needs it

    @property
    def action_space(self) -> Space[Any]:
        return self.choices.space

    @property
    def actions(self) -> Array:
        """Each step's action."""
        return self.choices.many(self.action_indices)

    @property
    def episodes(self) -> int:
        return int(np.count_nonzero(self.endings))

    @property
    def lengths(self) -> Array:
        """Each episode's steps."""
        stops: Array = self.stretch_lengths.cumsum()[self.endings != GAP]
        return np.append(stops[0], np.diff(stops))

    @property
    def returns(self) -> Array:
        """Each episode's score."""
        lengths = self.lengths
        return np.add.reduceat(self.rewards, lengths.cumsum() - lengths, dtype=float)

    @property
    def terminated(self) -> Array:
        """Whether each episode came to its own end."""
        return np.isin(self.endings[self.endings != GAP], TERMINATED)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    @functools.cached_property
    def starts(self) -> Array:
        """Each stretch's first step."""
        return np.append(0, self.stretch_lengths[:-1].cumsum())

    @functools.cached_property
    def summary(self) -> dict[str, int]:
        """What stands for it among saved settings."""
        checksum = 0
        for array in self._arrays():
            checksum = zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, checksum)
        return {"steps": len(self), "episodes": self.episodes, "checksum": checksum}

    def select(self, episodes: slice | Sequence[int] | Array) -> "Dataset":
        """Some episodes, in their old order: by a slice, their numbers, or a flag for each."""
        is_chosen = np.zeros(self.episodes, bool)
        is_chosen[episodes] = True
        if not is_chosen.any():
            raise SettingError("no episode is selected")
        is_last = self.endings != GAP
        stretches = is_chosen[is_last.cumsum() - is_last]
        rows = dict.fromkeys(_FOR_EACH_STEP, np.repeat(stretches, self.stretch_lengths))
        rows |= dict.fromkeys(_FOR_EACH_STRETCH, stretches)
        parts: dict[str, Any] = {n: take(part, rows[n]) for n, part in self._parts().items()}
        return replace(self, **parts)

    def numbered_as(self, actions: Actions) -> "Dataset":
        """The same steps, for an agent that chooses among `actions`."""
        own = self.choices.on(actions.space)
        if np.array_equal(own.choices, actions.choices):
            return replace(self, choices=actions)
        if self.masks is not None:
            raise SettingError(f"the dataset's masks are for {own.space}, not {actions.space}")
        indices = np.zeros(own.count, np.uint16)
        for index in np.unique(self.action_indices):
            indices[index] = actions.index(own.one(index))
        return replace(self, choices=actions, action_indices=indices[self.action_indices])

    def to_data(self) -> dict[str, Any]:
        """As a branch of a saved file. Text is kept as its code points."""

        def numbers(array: Array) -> Any:
            is_text = array.dtype.kind == "U"
            return [np.ascontiguousarray(array)[:, None].view(np.uint32)] if is_text else array

        return {
            "observation_space": space_to_data(self.observation_space),
            "action_space": space_to_data(self.action_space),
            "buttons": self.choices.buttons,
            "parts": {name: mapped(numbers, part) for name, part in self._parts().items()},
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Dataset":
        def array(saved: Any) -> Any:
            is_text = isinstance(saved, list)
            return saved[0].view(f"U{saved[0].shape[1]}")[:, 0] if is_text else saved

        parts: dict[str, Any] = {name: mapped(array, part) for name, part in data["parts"].items()}
        actions = Actions(space_from_data(data["action_space"]), data["buttons"])
        without_masks: dict[str, Any] = {"masks": None, "last_masks": None}
        return cls(space_from_data(data["observation_space"]), actions, **without_masks | parts)

    def __len__(self) -> int:
        return len(self.rewards)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for stretch, (start, length) in enumerate(
            zip(self.starts, self.stretch_lengths, strict=True)
        ):
            steps, ending = slice(start, start + length), self.endings[stretch]
            last = slice(stretch, stretch + (ending != STOPPED))
            observations = take(self.observations, steps), take(self.last_observations, last)
            episode = {
                "observations": joined(*observations),
                "actions": self.choices.many(self.action_indices[steps]),
                "rewards": self.rewards[steps],
                "terminated": bool(ending == TERMINATED),
            }
            if self.masks is not None and self.last_masks is not None:
                episode["masks"] = joined(self.masks[steps], self.last_masks[last])
            yield episode

    def __add__(self, other: "Dataset") -> "Dataset":
        if not isinstance(other, Dataset):
            return NotImplemented
        for name, mine, theirs in (
            ("observation_space", self.observation_space, other.observation_space),
            ("action_space", self.action_space, other.action_space),
            ("buttons", self.choices.buttons, other.choices.buttons),
            ("arrays", [*self._parts()], [*other._parts()]),
        ):
            if mine != theirs:
                raise SettingError(f"the datasets differ in their {name}: {mine} and {theirs}")
        parts: dict[str, Any] = {
            name: joined(part, getattr(other, name)) for name, part in self._parts().items()
        }
        return replace(self, **parts)

    def __repr__(self) -> str:
        return (
            f"<Dataset: {len(self):,} steps in {self.episodes:,} episodes, with a mean score of "
            f"{self.returns.mean():g}>"
        )

    @classmethod
    def _load(cls, path: Path) -> "Dataset":
        with files.SavedFile(path) as file:
            if "dataset" not in file.tree:
                raise FileError(f"{path} is not a dataset")
            return cls.from_data(file.read("dataset"))

    def _parts(self) -> dict[str, Tree]:
        named = ((name, getattr(self, name)) for name in (*_FOR_EACH_STEP, *_FOR_EACH_STRETCH))
        return {name: part for name, part in named if part is not None}

    def _arrays(self) -> Iterator[Array]:
        return arrays_in(self._parts())


def require_suffix(path: Path) -> None:
    if path.suffix.lower() != SUFFIX:
        raise SettingError(f"{path} must end in {SUFFIX}, as a saved dataset does")
