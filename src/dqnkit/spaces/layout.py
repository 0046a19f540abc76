"""Which arrays of an observation are images, and where their channels are."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from dqnkit.errors import SettingError

Path: TypeAlias = tuple[Any, ...]  # the keys that lead to an array inside an observation
MIN_GREY_SIDE = 16  # a smaller two-dimensional array is a table of numbers, not a picture
LARGE_SIDE = 32  # from here, an array with a picture's shape is one whatever its bounds
MOST_COLOURS = 4


@dataclass
class Layout:
    """The step that turns each image into (height, width, channels)."""

    axes: dict[Path, tuple[int, ...]]  # of each image: height, width, and then those of channels

    @classmethod
    def by_shape(cls, space: Space[Any]) -> "Layout":
        """Every array with three dimensions is an image, and so is a large one with two."""
        return cls({path: _axes(leaf.shape) for path, leaf in leaves(space) if has_image(leaf)})

    @classmethod
    def by_bounds(cls, space: Space[Any]) -> "Layout":
        """Tables of measurements are not images, and stacks of colour frames are."""
        axes = {}
        for path, leaf in leaves(space):
            if has_image(leaf) and _holds_pixels(leaf):
                axes[path] = _axes(leaf.shape)
            elif _is_stack(leaf) and _holds_pixels(leaf):
                height, width, channels = (axis + 1 for axis in _axes(leaf.shape[1:]))
                axes[path] = (height, width, 0, channels)
        return cls(axes)

    def __call__(self, obs: Any, path: Path = ()) -> Any:
        if (axes := self.axes.get(path)) is not None:
            if (image := np.asarray(obs)).ndim != len(axes):
                return obs  # for the frame's own check to name
            image = image.transpose(axes)
            return image if len(axes) == 3 else image.reshape(*image.shape[:2], -1)
        if isinstance(obs, dict):
            return {key: self(item, (*path, key)) for key, item in obs.items()}
        if isinstance(obs, tuple):
            return tuple(self(item, (*path, index)) for index, item in enumerate(obs))
        return obs


def leaves(space: Space[Any], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The spaces inside dicts and tuples, with dict keys in sorted order."""
    if isinstance(space, spaces.Dict):
        for key in sorted(space.keys(), key=str):
            yield from leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, item in enumerate(space):
            yield from leaves(item, (*path, index))
    else:
        yield path, space


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 or (len(shape) == 2 and min(shape) >= MIN_GREY_SIDE)


def has_image(space: Space[Any]) -> bool:
    return any(_is_array(leaf) and is_image(leaf.shape) for _, leaf in leaves(space))


def _is_array(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box | spaces.MultiBinary)


def _is_stack(space: Any) -> bool:
    return _is_array(space) and len(space.shape) == 4 and not _is_ambiguous(*space.shape[1:])


def _holds_pixels(space: Any) -> bool:
    """Whether all its numbers are of one kind, which convolutions take for granted."""
    if np.dtype(space.dtype).itemsize == 1:
        return True
    low, high = space.low.min(), space.high.max()
    if low != space.low.max() or high != space.high.min():
        return False
    is_whole = space.dtype.kind != "f"
    if max(high, -low) <= (255 if is_whole else 1) or (low, high) == (0, 255):
        return True
    shorter, longer = sorted(space.shape)[-2:]
    is_picture_shaped = shorter == longer or len(space.shape) > 2
    return bool(shorter >= LARGE_SIDE * (1 if is_picture_shaped else 2))


def _axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) == 2:
        return (0, 1)
    if _is_ambiguous(*shape):
        raise SettingError(
            f"observations of shape {shape} could have their channels first or last: "
            "start preprocess with channels_first, channels_last or flatten"
        )
    first, middle, last = shape
    return (1, 2, 0) if middle == last or (first < last and middle != first) else (0, 1, 2)


def _is_ambiguous(first: int, middle: int, last: int) -> bool:
    are_alike = (first <= MOST_COLOURS) == (last <= MOST_COLOURS)
    return first == last or (are_alike and middle not in (first, last))
