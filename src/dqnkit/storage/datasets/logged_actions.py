"""Finds the action space of a log, and numbers its actions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from dqnkit.errors import EnvError
from dqnkit.kernels import Array
from dqnkit.settings.validation import suggest
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.labels import Label, Labels

MOST_FRACTIONS = 64  # more distinct numbers than this, not all whole, are continuous actions
Fault = Callable[[int, str], Exception]  # the error for the value at an index, given its reason


def as_space(given: Space[Any] | int | Sequence[Label] | None) -> Space[Any] | None:
    if given is None or isinstance(given, Space):
        return given
    return Labels(given) if isinstance(given, Sequence) else spaces.Discrete(given)


def numbered(
    values: Sequence[Any], space: Space[Any] | None, fault: Fault
) -> tuple[Actions, Array]:
    """The actions to choose among, and the index there of each of a log's distinct `values`."""
    space = _inferred(values, fault) if space is None else space
    is_buttons = isinstance(space, spaces.MultiBinary)
    actions = Actions(space, [np.flatnonzero(v).tolist() for v in values] if is_buttons else None)
    texts = space.labels if isinstance(space, Labels) and space.are_texts else []
    spelling = {str(label).casefold(): label for label in texts} | {label: label for label in texts}
    indices = np.zeros(len(values), np.uint16)
    for at, value in enumerate(values):
        if isinstance(value, str):
            value = spelling.get(value, spelling.get(value.casefold(), value))
        try:
            indices[at] = actions.index(value)
        except EnvError:
            hint = f"; {suggest(value, map(str, texts))}" if texts else ""
            raise fault(at, f"is not in {space}{hint}") from None
    return actions, indices


def _inferred(values: Sequence[Any], fault: Fault) -> Space[Any]:
    if isinstance(values[0], str):
        seen: dict[str, str] = {}
        for at, label in enumerate(values):
            if (other := seen.setdefault(label.casefold(), label)) != label:
                raise fault(at, f"is like {other!r}: list the actions, as action_space=[...]")
        return Labels(sorted(set(values)), numbered=False)
    numbers = np.unique(np.array(values, float), axis=0)
    low, counts = numbers.min(axis=0), np.ptp(numbers, axis=0) + 1
    is_whole = not (numbers % 1).any()
    if not is_whole and (len(numbers) > MOST_FRACTIONS or numbers.ndim > 1):
        first = next(at for at, value in enumerate(values) if np.mod(value, 1).any())
        raise fault(first, "looks continuous, but DQN needs a few distinct actions: round them")
    if numbers.ndim > 1:
        return spaces.MultiDiscrete(counts.astype(int), start=low.astype(int))
    if is_whole and counts <= 2 * len(numbers):
        return spaces.Discrete(int(counts), start=int(low))
    return Labels(numbers.astype(int if is_whole else float).tolist(), numbered=False)
