"""A dataset's file that episodes are added to as they are played."""

from pathlib import Path
from typing import Any

from gymnasium import Space

from dqnkit.errors import FileError
from dqnkit.storage.datasets.dataset import Dataset, require_suffix


class GrowingFile:
    """Checks the file at once, so that no game is played in vain."""

    def __init__(self, path: Path, observation_space: Space[Any], action_space: Space[Any]) -> None:
        require_suffix(path)
        self.path, self.spaces = path, (observation_space, action_space)
        self._earlier()

    def add(self, episode: dict[str, Any]) -> None:
        new, earlier = Dataset.from_episodes([episode], *self.spaces), self._earlier()
        (new if earlier is None else earlier + new).save(self.path)

    def _earlier(self) -> Dataset | None:
        data = Dataset.read(self.path) if self.path.exists() else None
        if data is not None and (data.observation_space, data.action_space) != self.spaces:
            raise FileError(f"{self.path} holds episodes of another game: choose another name")
        return data
