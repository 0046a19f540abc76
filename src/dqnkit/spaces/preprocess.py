"""Observation steps: `[grey, {crop: [28, 184, 8, 152]}, {resize: [80, 80]}, {stack: 4}]`."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from gymnasium import Space, spaces
from pydantic import Field

from dqnkit.errors import SettingError, opencv
from dqnkit.kernels import Array
from dqnkit.settings.validation import Component, Count, Positive, Whole

Level = Annotated[int, Field(ge=0, le=255)]
MIN_GREY_SIDE = 16  # a smaller two-dimensional array is a table of numbers, not a picture


class Preprocess(Component):
    """One step of the `preprocess` list."""


@dataclass
class Skip(Preprocess):
    """Repeat each action for `frames` frames. Acts on the env."""

    kind = "skip"
    frames: Count = 4


class MaxPool(Preprocess):
    """Show the brighter of the last two skipped frames, against flicker. Acts on the env."""

    kind = "max_pool"


@dataclass
class Stack(Preprocess):
    """Show the network the last `frames` observations."""

    kind = "stack"
    frames: Count = 4


class Difference(Preprocess):
    """Show the network each observation minus the one before, with its sign."""

    kind = "difference"


class ImageStep(Preprocess):
    """Changes each image in an observation, and leaves the rest."""

    def __call__(self, obs: Any) -> Any:
        if isinstance(obs, dict):
            return {key: self(item) for key, item in obs.items()}
        if isinstance(obs, tuple):
            return tuple(map(self, obs))
        return self.apply(np.asarray(obs)) if is_image(np.shape(obs)) else obs

    def apply(self, image: Array) -> Array:
        raise NotImplementedError


class Flatten(ImageStep):
    """Treat images as plain vectors."""

    kind = "flatten"

    def apply(self, image: Array) -> Array:
        return image.reshape(-1)


class ChannelsLast(ImageStep):
    """Say that images are (height, width, channels). Later steps get them in this form."""

    kind = "channels_last"

    def apply(self, image: Array) -> Array:
        return np.atleast_3d(image)


class ChannelsFirst(ImageStep):
    """Say that images are (channels, height, width)."""

    kind = "channels_first"

    def apply(self, image: Array) -> Array:
        return image.transpose(1, 2, 0) if image.ndim == 3 else np.atleast_3d(image)


class _FindChannels(ChannelsFirst):
    def apply(self, image: Array) -> Array:
        if image.ndim == 2:
            return np.atleast_3d(image)
        first, middle, last = image.shape
        if first == last or ((first <= 4) == (last <= 4) and middle not in (first, last)):
            raise SettingError(
                f"observations of shape {image.shape} could have their channels first or last: "
                "start preprocess with channels_first, channels_last or flatten"
            )
        channels_first = middle == last or (first < last and middle != first)
        return super().apply(image) if channels_first else image


class Grey(ImageStep):
    """RGB to luminance (ITU-R BT.601)."""

    kind = "grey"

    def apply(self, image: Array) -> Array:
        if image.shape[2] == 1:
            return image
        if image.shape[2] not in (3, 4):
            raise SettingError(f"preprocess: grey needs RGB, not {image.shape[2]} channels")
        cv2 = opencv()
        return cv2.cvtColor(_for_opencv(image), cv2.COLOR_RGB2GRAY)[:, :, None]


@dataclass
class Crop(ImageStep):
    """Keep rows `top` to `bottom` and columns `left` to `right`, as slices do."""

    kind = "crop"
    top: Whole
    bottom: Count
    left: Whole
    right: Count

    def apply(self, image: Array) -> Array:
        height, width, _ = image.shape
        if not (self.top < self.bottom <= height and self.left < self.right <= width):
            raise SettingError(f"preprocess: {self} does not fit a {height}×{width} image")
        return image[self.top : self.bottom, self.left : self.right]


@dataclass
class Resize(ImageStep):
    """Resize by averaging areas."""

    kind = "resize"
    height: Count
    width: Count

    def apply(self, image: Array) -> Array:
        cv2 = opencv()
        size = (self.width, self.height)
        return np.atleast_3d(cv2.resize(_for_opencv(image), size, interpolation=cv2.INTER_AREA))


@dataclass
class Background(ImageStep):
    """In 8-bit images, each pixel's distance from `level`, times `gain`: the background is 0."""

    kind = "background"
    level: Level
    gain: Positive = 1.0

    def apply(self, image: Array) -> Array:
        image = _eight_bit(image, self.kind)
        return np.atleast_3d(
            opencv().convertScaleAbs(image, None, self.gain, -self.level * self.gain)
        )


@dataclass
class Channel(ImageStep):
    """Keep one channel: 0, 1 or 2 for red, green or blue."""

    kind = "channel"
    index: Whole

    def apply(self, image: Array) -> Array:
        if self.index >= image.shape[2]:
            raise SettingError(f"preprocess: images of {image.shape} have no channel {self.index}")
        return image[:, :, self.index, None]


@dataclass
class DarkerThan(ImageStep):
    """In 8-bit images, 255 for each pixel below `level`, and 0 for the rest."""

    kind = "darker_than"
    level: Level

    def apply(self, image: Array) -> Array:
        return (_eight_bit(image, self.kind) < self.level).view(np.uint8) * np.uint8(255)


def _eight_bit(image: Array, step: str) -> Array:
    if image.dtype != np.uint8:
        raise SettingError(f"preprocess: {step} needs uint8 images, not {image.dtype}")
    return image


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 or (len(shape) == 2 and min(shape) >= MIN_GREY_SIDE)


def frame_steps(space: Space[Any], steps: Sequence[Any]) -> tuple[list[Any], Space[Any]]:
    """The steps that change one observation, and the space of their result.

    Each image in the result is (height, width, channels).
    """
    chosen: list[Callable[[Any], Any]] = []
    layout_known = False

    def add(step: Callable[[Any], Any]) -> None:
        nonlocal space
        chosen.append(step)
        space = _space_after(step, space)

    for step in [*filter(callable, steps), None]:
        needs_layout = step is None or isinstance(step, ImageStep)
        if needs_layout and not layout_known and _has_image(space):
            if not isinstance(step, ChannelsFirst | ChannelsLast | Flatten):
                add(_FindChannels())
            layout_known = True
        if isinstance(step, ImageStep) and not _has_image(space):
            raise SettingError(f"preprocess: {step.kind} needs an image, but gets {space}")
        if step is not None:
            add(step)
            if layout_known and not isinstance(step, ImageStep) and _has_image(space):
                add(ChannelsLast())  # OpenCV's functions drop a single channel
    return chosen, space


def _for_opencv(image: Array) -> Array:
    return image if image.dtype == np.uint8 else image.astype(np.float32, copy=False)


def _has_image(space: Space[Any]) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(_has_image, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Box | spaces.MultiBinary) and is_image(space.shape)


def _space_after(step: Callable[[Any], Any], space: Space[Any]) -> Space[Any]:
    if not isinstance(step, ImageStep):
        after = _space_of(example := step(_example(space)))
        if isinstance(space, spaces.Box) and np.asarray(example).dtype == space.dtype:
            low, high = space.low.min(), space.high.max()
            if low <= np.min(example) and np.max(example) <= high and is_image(space.shape):
                return spaces.Box(low, high, np.shape(example), space.dtype.type)  # same scale
        return after
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _space_after(step, item) for key, item in space.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_space_after(step, item) for item in space)
    if not _has_image(space):
        return space
    result = step(_example(space))
    low, high = (space.low.min(), space.high.max()) if isinstance(space, spaces.Box) else (0, 1)
    if isinstance(step, Background | DarkerThan):
        low, high = 0, 255
    lows, highs = (np.full(result.shape, bound, result.dtype) for bound in (low, high))
    return spaces.Box(lows, highs, dtype=result.dtype)


def _example(space: Space[Any]) -> Any:
    private = copy.deepcopy(space)  # sampling moves a space's own generator
    private.seed(0)
    return private.sample()


def _space_of(example: Any) -> Space[Any]:
    """The widest space that holds values like `example`."""
    if isinstance(example, dict):
        return spaces.Dict({key: _space_of(item) for key, item in example.items()})
    if isinstance(example, tuple):
        return spaces.Tuple(map(_space_of, example))
    array = np.asarray(example)
    if array.dtype in (np.uint8, bool):
        return spaces.Box(0, 255 if array.dtype == np.uint8 else 1, array.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, array.shape, np.float32)
