"""Observation steps: `[grey, {crop: [28, 184, 8, 152]}, {resize: [80, 80]}, {stack: 4}]`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from gymnasium import Space, spaces
from pydantic import Field

from dqnkit.errors import SettingError, opencv
from dqnkit.kernels import Array
from dqnkit.settings.validation import Component, Count, Positive, Whole, suggest
from dqnkit.spaces.layout import Layout, Path, has_image, is_image, leaves
from dqnkit.spaces.saved import example_of

Level = Annotated[int, Field(ge=0, le=255)]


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


@dataclass
class Drop(Preprocess):
    """Leave the entry `key` out of a `Dict` observation."""

    kind = "drop"
    key: str

    def __call__(self, obs: Any) -> Any:
        if not isinstance(obs, dict) or self.key not in obs:
            hint = suggest(self.key, obs) if isinstance(obs, dict) else "it is not a Dict"
            raise SettingError(f"preprocess: the observation has no entry {self.key!r}; {hint}")
        return {key: item for key, item in obs.items() if key != self.key}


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


class Grey(ImageStep):
    """RGB to luminance (ITU-R BT.601)."""

    kind = "grey"

    def apply(self, image: Array) -> Array:
        if image.shape[2] == 1:
            return image
        if image.shape[2] not in (3, 4):
            raise SettingError(f"preprocess: grey needs RGB, not {image.shape[2]} channels")
        cv2 = opencv()
        grey: Array = cv2.cvtColor(_for_opencv(image), cv2.COLOR_RGB2GRAY)
        return grey[:, :, None]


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


def frame_steps(
    space: Space[Any], steps: Sequence[Any], by_bounds: bool = False
) -> tuple[list[Any], Space[Any], set[Path]]:
    """The steps that change one observation, the space of their result, and its images.

    Each image in the result is (height, width, channels). With `by_bounds`, and no step that says
    that there are images, `Layout.by_bounds` finds them.
    """
    chosen: list[Callable[[Any], Any]] = []
    layout_known = False

    def add(step: Callable[[Any], Any]) -> None:
        nonlocal space
        chosen.append(step)
        space = _space_after(step, space, by_bounds)

    for step in filter(callable, steps):
        if isinstance(step, ImageStep):
            if not has_image(space):
                raise SettingError(f"preprocess: {step.kind} needs an image, but gets {space}")
            if not layout_known and not isinstance(step, ChannelsFirst | ChannelsLast | Flatten):
                add(Layout.by_shape(space))
            layout_known = True
        add(step)
        if layout_known and not isinstance(step, ImageStep) and has_image(space):
            add(ChannelsLast())  # OpenCV's functions drop a single channel
    if layout_known:
        return chosen, space, {path for path, leaf in leaves(space) if has_image(leaf)}
    layout = Layout.by_bounds(space) if by_bounds else Layout.by_shape(space)
    if layout.axes:
        add(layout)
    return chosen, space, set(layout.axes)


def _for_opencv(image: Array) -> Array:
    return image if image.dtype == np.uint8 else image.astype(np.float32, copy=False)


def _space_after(step: Callable[[Any], Any], space: Space[Any], keeps_float64: bool) -> Space[Any]:
    if isinstance(step, ImageStep | Layout | Drop):
        return _reshaped(step, space, step(example_of(space)), ())
    after = _space_of(example := step(example_of(space)), keeps_float64)
    if isinstance(space, spaces.Box) and np.asarray(example).dtype == space.dtype:
        low, high = space.low.min(), space.high.max()
        if low <= np.min(example) and np.max(example) <= high and is_image(space.shape):
            return spaces.Box(low, high, np.shape(example), space.dtype.type)  # same scale
    return after


def _reshaped(step: Any, space: Space[Any], result: Any, path: Path) -> Space[Any]:
    """The space of `result`, which a built-in step made from a member of `space`."""
    if isinstance(space, spaces.Dict):
        items = result.items()
        return spaces.Dict({key: _reshaped(step, space[key], x, (*path, key)) for key, x in items})
    if isinstance(space, spaces.Tuple):
        pairs = enumerate(zip(space, result, strict=True))
        return spaces.Tuple(_reshaped(step, *pair, (*path, index)) for index, pair in pairs)
    is_changed = isinstance(step, ImageStep) and has_image(space)
    if not (is_changed or (isinstance(step, Layout) and path in step.axes)):
        return space
    low, high = (space.low.min(), space.high.max()) if isinstance(space, spaces.Box) else (0, 1)
    if isinstance(step, Background | DarkerThan):
        low, high = 0, 255
    lows, highs = (np.full(result.shape, bound, result.dtype) for bound in (low, high))
    return spaces.Box(lows, highs, dtype=result.dtype)


def _space_of(example: Any, keeps_float64: bool) -> Space[Any]:
    """The widest space that holds values like `example`."""
    if isinstance(example, dict):
        return spaces.Dict({key: _space_of(item, keeps_float64) for key, item in example.items()})
    if isinstance(example, tuple):
        return spaces.Tuple(_space_of(item, keeps_float64) for item in example)
    if isinstance(example, str):
        return spaces.Text(1)
    array = np.asarray(example)
    if array.dtype in (np.uint8, bool):
        return spaces.Box(0, 255 if array.dtype == np.uint8 else 1, array.shape, np.uint8)
    is_wide = keeps_float64 and array.dtype.itemsize == 8 and not is_image(array.shape)
    return spaces.Box(-np.inf, np.inf, array.shape, np.float64 if is_wide else np.float32)
