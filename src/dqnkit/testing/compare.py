"""Keeping an env's answers, and saying where two of them differ."""

import zlib
from typing import Any

import numpy as np

from dqnkit.testing.episodes import Step

_LARGEST_KEPT = 2048  # bytes; of a larger array only a checksum is kept


def snapshot(step: Step) -> Step:
    """A copy that is small enough to keep for thousands of steps. Of `info`, it holds the mask."""
    mask = None if step.terminated or step.truncated else step.mask  # not every env has one then
    return Step(*map(_kept, step._replace(info={"action_mask": mask})))


def _kept(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _kept(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(_kept, value))
    if isinstance(value, np.ndarray) and value.nbytes > _LARGEST_KEPT:
        return f"an array with checksum {zlib.crc32(value.tobytes()):08x}"
    return value.copy() if isinstance(value, np.ndarray) else value


def step_difference(got: Step, expected: Step, tolerance: float = 0.0) -> str | None:
    return difference(got._asdict(), expected._asdict(), "", tolerance)


def difference(got: Any, expected: Any, name: str, tolerance: float = 0.0) -> str | None:
    """Such as "obs[2] is 1, not 0"; None if there is no difference."""
    if isinstance(got, dict) and isinstance(expected, dict) and got.keys() == expected.keys():
        parts = [(got[key], expected[key], f"{name}[{key!r}]" if name else key) for key in got]
    elif (
        isinstance(got, tuple) and isinstance(expected, tuple | list) and len(got) == len(expected)
    ):
        parts = [(got[i], expected[i], f"{name}[{i}]") for i in range(len(got))]
    else:
        return _array_difference(got, expected, name, tolerance)
    return next(filter(None, (difference(*part, tolerance) for part in parts)), None)


def _array_difference(got: Any, expected: Any, name: str, tolerance: float) -> str | None:
    first, second = np.asarray(got), np.asarray(expected)
    if first.shape != second.shape:
        return f"{name} is {got!r:.200}, not {expected!r:.200}"
    differs = np.asarray(first != second)
    if differs.any() and {first.dtype.kind, second.dtype.kind} <= set("biuf"):
        differs = ~np.isclose(first, second, tolerance, tolerance, equal_nan=True)
    if not differs.any():
        return None
    index = first_index(differs)
    return f"{name}{list(index) or ''} is {first[index]!s}, not {second[index]!s}"


def first_index(flags: Any) -> tuple[int, ...]:
    return tuple(np.argwhere(flags)[0].tolist())
