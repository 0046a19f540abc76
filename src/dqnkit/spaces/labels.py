"""`Labels`: actions that go by names, as they do in many logs."""

from collections.abc import Sequence
from typing import Any

from gymnasium import Space, spaces

from dqnkit.errors import SettingError

Label = str | int | float


class Labels(Space[Any]):
    """A few texts, or a few numbers. An agent gives them back as its actions.

    If they are `numbered`, they stand for the actions of a `Discrete` env, in their order.
    """

    def __init__(self, labels: Sequence[Label], numbered: bool = True) -> None:
        self.labels, self.numbered = list(labels), numbered
        kinds = {isinstance(label, str) for label in self.labels}
        if len(kinds) != 1 or len(set(self.labels)) < len(self.labels):
            raise SettingError(f"labels are distinct, and all texts or all numbers, not {labels}")
        self.are_texts = kinds.pop()
        super().__init__(())

    def in_env(self, space: Space[Any]) -> list[Label] | None:
        """What the labels stand for among an env's actions, if that is known."""
        if not isinstance(space, spaces.Discrete):
            return None
        own = range(int(space.start), int(space.start + space.n))
        if self.numbered and len(own) == len(self.labels):
            return list(own)
        return [int(each) for each in self.labels] if set(self.labels) <= set(own) else None

    def sample(self, mask: Any = None, probability: Any = None) -> Label:
        return self.labels[self.np_random.integers(len(self.labels))]

    def contains(self, x: Any) -> bool:
        return x in self.labels

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self.labels == other.labels

    def __repr__(self) -> str:
        return f"Labels({self.labels})"
