"""What a table's columns hold, and how their names are matched."""

import codecs
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from gymnasium import Space
from pydantic import InstanceOf

from dqnkit.errors import FileError, SettingError
from dqnkit.settings.validation import Count, Settings, suggest
from dqnkit.spaces.labels import Label

AnySpace = Annotated[Space[Any], InstanceOf()]


@dataclass(kw_only=True)
class Columns(Settings):
    """How to read a table that has one row for each step.

    Args:
        observation: The columns of what was seen before the action.
        action: The column of the action: whole numbers, a few other numbers, or text labels.
        reward: The column of the reward that followed the action.
        episode: The column that names each row's episode. Without it, only flags end episodes.
        terminated: The column that is true where the action brought the episode to its own end.
        truncated: The column that is true where the episode was stopped after the action.
        next_observation: The columns of what was seen next. Default: the episode's next row.
        observation_space: A space, or a count of states. Default: a vector of numbers.
        action_space: A space, a count of actions, or their labels in an env's order.
            Default: the actions in the table.
        decimal: The decimal mark of numbers in text. Default: the one that they show.
        encoding: Of a CSV file, such as `cp1252`. Default: UTF-8 or UTF-16.
    """

    observation: str | list[str]
    action: str
    reward: str
    episode: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    next_observation: str | list[str] | None = None
    observation_space: AnySpace | Count | None = None
    action_space: AnySpace | Count | list[Label] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.now, self.next = _listed(self.observation), _listed(self.next_observation)
        if not self.now:
            raise SettingError("observation must name at least one column")
        if self.next and len(self.next) != len(self.now):
            raise SettingError(
                f"next_observation names {len(self.next)} columns, but observation names "
                f"{len(self.now)}"
            )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise SettingError(f"encoding cannot be {self.encoding!r}; try cp1252") from None

    @property
    def names(self) -> list[str]:
        others = (self.action, self.reward, self.episode, self.terminated, self.truncated)
        return list(dict.fromkeys([*self.now, *self.next, *filter(None, others)]))


def plain(name: str) -> str:
    """A name without what people vary: letter case, and spaces or underscores between words."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip()).casefold()


def places(names: Sequence[str], header: Sequence[str], path: Path) -> dict[str, int]:
    """Where each name is in `header`. One that is spelt exactly so comes before its likes."""
    titles = [title.strip() for title in header]
    plains, found = list(map(plain, titles)), dict[str, int]()
    for name in names:
        among, wanted = (titles, name) if name in titles else (plains, plain(name))
        if wanted not in among:
            hint = suggest(name, [title for title in titles if title])
            if any("\ufffd" in title for title in titles):
                hint += '. Its header is not UTF-8: pass its encoding, such as encoding="cp1252"'
            raise FileError(f"{path} has no column {name!r}; {hint}")
        if among.count(wanted) > 1:
            raise FileError(f"{path} has {among.count(wanted)} columns named {name!r}: rename one")
        if (place := among.index(wanted)) in found.values():
            raise FileError(f"{path} has no column {name!r}, apart from {titles[place]!r}")
        found[name] = place
    return found


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []
