"""Discrete action spaces as a flat list of choices."""

import copy
import functools
import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from dqnkit.errors import EnvError, SettingError
from dqnkit.kernels import Array
from dqnkit.spaces.labels import Labels
from dqnkit.spaces.masks import by_dimension

MAX_ACTIONS = 65_536


class Actions:
    """Numbers an action space's members from 0, as a Q-network's outputs are."""

    def __init__(
        self,
        space: Space[Any],
        buttons: Sequence[Sequence[Any]] | None = None,
        names: Sequence[Any] = (),
    ) -> None:
        """`buttons` lists combinations for a `MultiBinary` space, by index or by one of `names`."""
        self.space = space
        self.buttons = buttons and _button_indices(space, buttons, names)
        self.choices = _presses(space, self.buttons) if self.buttons else _choices(space)
        self.count = len(self.choices)
        self._table = np.array(self.choices)

    @classmethod
    def of(cls, space: "Space[Any] | Actions") -> "Actions":
        return space if isinstance(space, Actions) else cls(space)

    def on(self, space: Space[Any]) -> "Actions":
        """The same choices as an env with the actions `space` takes them, if they are labels."""
        if not isinstance(self.space, Labels) or space == self.space:
            return self
        if (choices := self.space.in_env(space)) is None:
            raise EnvError(
                f"it is not known which of {space} the log's {self.space} stand for: read the log "
                "with action_space=[...], which lists all its labels in the env's order"
            )
        other = copy.copy(self)
        other.space, other.choices, other._table = space, choices, np.array(choices)
        return other

    def one(self, index: int) -> Any:
        choice = self.choices[index]
        return choice.copy() if type(choice) is np.ndarray else choice

    def many(self, indices: Array) -> Array:
        return self._table[indices]

    def index(self, action: Any) -> int:
        if (given := np.asarray(action)).size == self._table[0].size:
            matches = (self._table.reshape(self.count, -1) == given.ravel()).all(axis=1)
            if matches.any():
                return int(matches.argmax())
        raise EnvError(f"the action {action!r} is not in {self.space}")

    def mask(self, mask: Any) -> Array:
        """One flag per choice. `MultiDiscrete` also takes one mask per dimension."""
        if isinstance(self.space, spaces.MultiDiscrete) and self.space.nvec.sum() != self.count:
            mask = by_dimension(mask, self.space)
        if isinstance(mask, tuple) and isinstance(self.space, spaces.MultiDiscrete):
            mask = functools.reduce(np.multiply.outer, mask)
        with suppress(TypeError, ValueError):  # text, or ragged lists
            given = np.asarray(mask)
            flags = given > 0
            if given.size == self.count and not np.count_nonzero(given != flags):
                return flags.reshape(-1)
        raise EnvError(f"an action mask must hold {self.count} zeros and ones, not {mask!r}")


def _choices(space: Space[Any]) -> list[Any]:
    if isinstance(space, Labels):
        return list(space.labels)
    if isinstance(space, spaces.Discrete):
        _limit(int(space.n), space)
        return list(range(int(space.start), int(space.start) + int(space.n)))
    if isinstance(space, spaces.MultiDiscrete):
        _limit(math.prod(space.nvec.ravel().tolist()), space)
        offsets = itertools.product(*map(range, space.nvec.flat))
        return [(space.start + np.reshape(o, space.shape)).astype(space.dtype) for o in offsets]
    if isinstance(space, spaces.MultiBinary):
        raise EnvError(
            f"the action space {space} is a set of buttons: list the combinations to use, "
            "such as buttons=[[], [0], [0, 3]] (env.buttons in a config)"
        )
    raise EnvError(
        f"DQN needs discrete actions (Discrete or MultiDiscrete), but this env's are {space}. "
        "gymnasium.wrappers.DiscretizeAction cuts a Box into bins"
    )


def _button_indices(
    space: Any, buttons: Sequence[Sequence[Any]], names: Sequence[Any]
) -> list[list[int]]:
    if not isinstance(space, spaces.MultiBinary):
        raise SettingError(f"buttons needs a MultiBinary action space, not {space}")
    known: dict[Any, int] = {index: index for index in range(math.prod(space.shape))}
    known |= {name: index for index, name in enumerate(names) if name}
    for button in itertools.chain(*buttons):
        if button not in known:
            raise SettingError(f"buttons: {button!r} is not one of {list(known)}")
    return [[known[button] for button in combination] for combination in buttons]


def _presses(space: Any, buttons: list[list[int]]) -> list[Any]:
    every = np.arange(math.prod(space.shape)).reshape(space.shape)
    return [np.isin(every, combination).astype(space.dtype) for combination in buttons]


def _limit(count: int, space: Space[Any]) -> None:
    if count > MAX_ACTIONS:
        raise EnvError(f"{space} has {count:,} actions; the limit is {MAX_ACTIONS:,}")
