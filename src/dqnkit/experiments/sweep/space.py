"""The settings that a sweep varies: lists of choices, and ranges."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from dqnkit.errors import SettingError
from dqnkit.experiments.config import parse_overrides
from dqnkit.settings import yaml_io

Point: TypeAlias = dict[str, float]  # for each key, a number in its range or a choice's index
MAX_RUNS = 100_000
_NUMBER = r"[-+]?\d[\d_]*(?:\.\d+)?(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"(log:)?({_NUMBER})\.\.({_NUMBER})")


@dataclass(frozen=True)
class Range:
    """`low..high` or `log:low..high`. It holds whole numbers if both ends are written as such."""

    low: float
    high: float
    log: bool = False

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


def parse_space(pairs: Iterable[str]) -> dict[str, Any]:
    """`key=value`, `key=a,b,c` and `key=low..high` texts, whose values are YAML."""

    def choices(text: str, key: str) -> Any:
        return text if _RANGE.fullmatch(text) else yaml_io.parse(f"[{text}]", key, doubt=True)

    return parse_overrides(pairs, choices)


class Space:
    """By dotted key: a list of choices, a range, or a value for every run."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        axes = {key: _axis(key, value) for key, value in entries.items()}
        self.fixed = {k: a[0] for k, a in axes.items() if isinstance(a, list) and len(a) == 1}
        self.axes = {key: axis for key, axis in axes.items() if key not in self.fixed}

    def values(self, point: Point) -> dict[str, Any]:
        return {
            key: point[key] if isinstance(axis, Range) else axis[int(point[key])]
            for key, axis in self.axes.items()
        }

    def grid(self) -> list[Point]:
        """Every combination of the choices."""
        sizes = {}
        for key, axis in self.axes.items():
            if isinstance(axis, Range):
                raise SettingError(f"{key} is a range, so say how many --trials to search it with")
            sizes[key] = len(axis)
        if (count := math.prod(sizes.values())) > MAX_RUNS:
            raise SettingError(f"the grid has {count:,} points: search it, with --trials")
        indices = itertools.product(*map(range, sizes.values()))
        return [dict(zip(sizes, each, strict=True)) for each in indices]

    def corners(self) -> list[Point]:
        """The first of everything, and the last."""
        ends = {
            key: (axis.low, axis.high) if isinstance(axis, Range) else (0, len(axis) - 1)
            for key, axis in self.axes.items()
        }
        return [{key: pair[end] for key, pair in ends.items()} for end in (0, 1)]


def _axis(key: str, value: Any) -> list[Any] | Range:
    if isinstance(value, str) and (match := _RANGE.fullmatch(value)):
        low, high = (_number(end, key) for end in match.group(2, 3))
        value = Range(low, high, log=bool(match[1]))
    if isinstance(value, Range):
        if not (0 if value.log else -math.inf) < value.low < value.high < math.inf:
            raise SettingError(f"{key}: a range goes from low to high, and above 0 if it is log")
        return value
    choices = list(value) if isinstance(value, list | tuple | range) else [value]
    if not choices:
        raise SettingError(f"{key} has no values; for an empty list, write [] as its one value")
    return choices


def _number(text: str, key: str) -> float:
    """`1e4` is a whole number, though YAML makes a float of it. `1.0` is not."""
    value = yaml_io.parse(text, key)
    return int(value) if "." not in text and value % 1 == 0 else value
