"""From an env's observation to a *frame* of bytes, and from stacks of frames to network inputs."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from dqnkit.errors import EnvError
from dqnkit.kernels import Array, kernel, lean_kernel
from dqnkit.settings.validation import build_steps
from dqnkit.spaces.layout import leaves
from dqnkit.spaces.preprocess import Difference, Preprocess, Stack, frame_steps
from dqnkit.spaces.saved import is_text, space_to_data

Inputs: TypeAlias = Array | dict[str, Array]
Shape: TypeAlias = tuple[int, ...] | dict[str, tuple[int, ...]]
VECTOR = "vector"  # the input that holds everything but images
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Leaf:
    """One array inside an observation, and its place in a frame."""

    def __init__(self, path: tuple[Any, ...], space: Any, offset: int, is_image: bool) -> None:
        self.path = path
        self.name = ".".join(map(str, path)) or "image"
        self.shape: tuple[int, ...] = space.shape
        self.dtype = np.dtype(space.dtype)
        self.size = int(np.prod(self.shape))
        self.is_image = is_image
        self.is_category = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        if self.dtype == np.float16:  # compiled code cannot read it
            self.dtype = np.dtype(np.float32)
        scalars = {self.dtype.type, int} if self.dtype == np.int64 else {self.dtype.type}
        self.exact_scalars = set() if self.shape else scalars
        if self.is_category:
            count = space.n if isinstance(space, spaces.Discrete) else space.nvec
            low, high = space.start, space.start + count - 1
        else:
            low, high = (space.low, space.high) if isinstance(space, spaces.Box) else (0, 1)
        self.low, self.high = (np.full(self.shape, b, float).ravel() for b in (low, high))
        is_large = max(self.high.max(), -self.low.min()) > 2**24 and self.dtype.kind != "f"
        self.is_wide = not self.is_category and (self.dtype == np.float64 or is_large)
        start = -(-offset // self.dtype.itemsize) * self.dtype.itemsize
        self.bytes = slice(start, start + self.size * self.dtype.itemsize)

    def view(self, frames: Array) -> Array:
        """This leaf's numbers in `frames`, flat. Images lie channels first."""
        numbers: Array = frames[..., self.bytes].view(self.dtype)
        return numbers

    def converted(self, value: Any, shape: tuple[int, ...]) -> Array:
        """`value` in this leaf's dtype, unless that would change it."""
        try:
            array: Array = np.asarray(value)
            if array.dtype == object:  # as a row of a pandas table is
                array = np.array(array.tolist())
        except ValueError:
            raise self.fault(f"is {value!r:.80}, whose items differ in shape") from None
        if array.dtype.kind not in "biuf":
            raise self.fault(f"is {value!r:.80}, not numbers")
        if array.shape != shape and not (self.size == 1 and array.size == np.prod(shape)):
            raise self.fault(f"has shape {array.shape}, but its space says {shape}")
        with np.errstate(invalid="ignore", over="ignore"):
            result = array.astype(self.dtype)
        if self.dtype.kind != "f" and (changed := array[result != array]).size:
            raise self.fault(f"holds {changed[0]}, which its space's {self.dtype} cannot")
        return result.reshape(shape)

    def fault(self, text: str) -> EnvError:
        return EnvError(f"the observation{''.join(f'[{key!r}]' for key in self.path)} {text}")


class Encoder:
    """Everything between a raw observation and the network, for one observation space.

    A network gets one vector, with categories one-hot and dict entries in sorted order;
    or one image, channels first; or a dict of the images and `"vector"`.

    An `auto` encoder serves built-in networks. It tells tables from images by their bounds, and
    keeps in float64 the numbers that float32 would blur.
    """

    def __init__(
        self, space: Space[Any], preprocess: Any = (), one_hot: bool = True, auto: bool = False
    ) -> None:
        space_to_data(space)  # refuses what cannot be encoded
        self.space = space
        self.preprocess = build_steps(preprocess, Preprocess, "preprocess")
        self.steps, processed, images = frame_steps(space, self.preprocess, auto)
        self.difference = any(isinstance(step, Difference) for step in self.preprocess)
        shown = next((step.frames for step in self.preprocess if isinstance(step, Stack)), 1)
        self.depth = shown + self.difference  # frames behind one input

        self.leaves: list[Leaf] = []
        self.text_entries = [path for path, leaf in leaves(processed) if is_text(leaf)]  # left out
        for path, leaf in leaves(processed):
            if path not in self.text_entries:
                offset = self.leaves[-1].bytes.stop if self.leaves else 0
                self.leaves.append(Leaf(path, leaf, offset, path in images))
        if not self.leaves:
            raise EnvError(f"the observation {processed} holds no numbers: make some in preprocess")
        self.frame_bytes = self.leaves[-1].bytes.stop
        self.frame_bytes += -self.frame_bytes % max(leaf.dtype.itemsize for leaf in self.leaves)

        self._images = [leaf for leaf in self.leaves if leaf.is_image]
        self._numbers = [leaf for leaf in self.leaves if not leaf.is_image]
        is_wide = auto and any(leaf.is_wide for leaf in self._numbers)
        self.dtype = np.dtype(np.float64 if is_wide else np.float32)  # of the vector
        self._one_hot = {
            leaf: np.concatenate([[0], np.cumsum(leaf.high - leaf.low + 1)]).astype(int)
            for leaf in self._numbers
            if leaf.is_category and one_hot
        }
        bounds = np.hstack([np.empty((2, 0)), *map(self._bounds, self._numbers)])
        self._width = bounds.shape[1]
        if self.difference:
            bounds = bounds - bounds[::-1]
        self.low, self.high = np.tile(bounds, shown)  # of each entry of the vector
        flags = [np.full(self._bounds(leaf).shape[1], leaf.is_category) for leaf in self._numbers]
        self.is_category = np.tile(np.hstack([np.empty(0, bool), *flags]), shown)
        self.paths = [leaf.path for leaf in self.leaves]

        shapes = {leaf.name: (shown * leaf.shape[2], *leaf.shape[:2]) for leaf in self._images}
        if self._numbers:
            if VECTOR in shapes:
                raise EnvError(f"an image cannot have the key {VECTOR!r}: rename it")
            is_table = isinstance(processed, spaces.Box) and processed.shape and shown == 1
            shapes[VECTOR] = self.leaves[0].shape if is_table else (len(self.low),)
        self.shapes: dict[str, tuple[int, ...]] = shapes
        self.shape: Shape = shapes if len(shapes) > 1 else next(iter(shapes.values()))
        self.scales = {leaf.name: _pixel_scale(leaf) for leaf in self._images}
        only = self.leaves[0]
        self.is_view = (
            self._numbers == self.leaves == [only]
            and only.dtype == self.dtype
            and len(self.shapes[VECTOR]) == 1
            and not self.difference
        )

    @classmethod
    def of(cls, space: "Space[Any] | Encoder") -> "Encoder":
        return space if isinstance(space, Encoder) else cls(space)

    def inputs(self, stacks: Array) -> Inputs:
        """Network inputs from (batch, depth × frame bytes). Images keep their dtype, unscaled."""
        if self.is_view:
            return stacks.view(self.dtype)
        frames = stacks.reshape(len(stacks), self.depth, self.frame_bytes)
        parts = {leaf.name: leaf.view(frames) for leaf in self._images}
        if self._numbers:
            parts[VECTOR] = self._vector(frames)
        for name, part in parts.items():
            if self.difference:
                signed = np.int16 if part.itemsize == 1 else np.float32
                part = np.diff(part if name == VECTOR else part.astype(signed), axis=1)
            parts[name] = part.reshape(len(stacks), *self.shapes[name])
        return parts if len(parts) > 1 else parts[name]

    def blank_inputs(self, count: int) -> Inputs:
        """Inputs of the right shapes and dtypes, for trying a network out."""
        frames = np.zeros((count * self.depth, self.frame_bytes), np.uint8)
        for leaf in self._one_hot:
            leaf.view(frames)[:] = leaf.low
        return self.inputs(frames.reshape(count, -1))

    def batch_size(self, obs: Any) -> int | None:
        """How many raw observations `obs` holds side by side, or None if it is just one."""
        if _is_list_of_nested(obs, self.space):
            return len(obs)
        path, space = self._first_raw
        value = _pick(obs, path)
        try:
            shape = np.shape(value)
        except ValueError:  # ragged, which writing it will say
            return None
        return shape[0] if space is not None and len(shape) > len(space.shape) else None

    @functools.cached_property
    def _first_raw(self) -> tuple[tuple[Any, ...], Any]:
        return next((each for each in leaves(self.space) if not is_text(each[1])), ((), None))

    def _bounds(self, leaf: Leaf) -> Array:
        if leaf in self._one_hot:
            return np.repeat([[0.0], [1.0]], self._one_hot[leaf][-1], axis=1)
        return np.stack([leaf.low, leaf.high])

    def _vector(self, frames: Array) -> Array:
        vector = np.zeros((len(frames), self.depth, self._width), self.dtype)
        column = 0
        for leaf in self._numbers:
            if (starts := self._one_hot.get(leaf)) is None:
                vector[:, :, column : column + leaf.size] = leaf.view(frames)
                column += leaf.size
            else:
                _set_ones(leaf.view(frames), leaf.low, starts, column, vector)
                column += starts[-1]
        return vector


class FrameWriter:
    """Checks raw observations and writes them into the rows of `frames`."""

    def __init__(self, encoder: Encoder, frames: Array) -> None:
        self.encoder, self.frames = encoder, frames
        self._slots = []
        for leaf in encoder.leaves:
            flat = leaf.view(frames)
            if leaf.is_image:
                height, width, channels = leaf.shape
                shaped = flat.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
            else:
                shaped = flat.reshape(-1, *leaf.shape)
            # Many envs overshoot a Box's bounds harmlessly, so floats need only be finite.
            limits = None
            if leaf.is_category:
                limits = np.stack([leaf.low, leaf.high])
            elif leaf.dtype.kind == "f":
                limits = np.repeat([[-_FLOAT32_MAX], [_FLOAT32_MAX]], leaf.size, axis=1)
            self._slots.append((leaf, shaped, flat, limits))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameWriter, (self.encoder, self.frames)  # a copy needs views of its own frames

    def write(self, row: int, obs: Any) -> None:
        for step in self.encoder.steps:
            obs = step(obs)
        for leaf, shaped, flat, limits in self._slots:
            value = _pick(obs, leaf.path) if leaf.path else obs
            if type(value) is np.ndarray:
                if value.dtype != leaf.dtype or value.shape != leaf.shape:
                    value = leaf.converted(value, leaf.shape)
            elif type(value) not in leaf.exact_scalars:
                value = leaf.converted(value, leaf.shape)
            shaped[row] = value
            if limits is not None and (bad := _first_outside(flat, row, row + 1, limits)) >= 0:
                raise _outside(leaf, flat, bad)

    def write_any(self, obs: Any, size: int | None) -> None:
        """Fill the rows from one observation, a batch, or a list of dicts or tuples.

        `size` is what `Encoder.batch_size` says of it.
        """
        if size is None:
            self.write(0, obs)
        elif _is_list_of_nested(obs, self.encoder.space):
            for row, each in enumerate(obs):
                self.write(row, each)
        else:
            self.write_all(obs)

    def write_all(self, batch: Any) -> None:
        """Fill every row from observations that are batched as a `VectorEnv` batches them."""
        if self.encoder.steps:
            for row in range(len(self.frames)):
                self.write(row, _take(batch, row, self.encoder.space))
            return
        for leaf, shaped, flat, limits in self._slots:
            value = _pick(batch, leaf.path)
            is_array = type(value) is np.ndarray
            exact = is_array and value.dtype == leaf.dtype and value.shape == shaped.shape
            shaped[...] = value if exact else leaf.converted(value, shaped.shape)
            if limits is not None and (bad := _first_outside(flat, 0, len(flat), limits)) >= 0:
                raise _outside(leaf, flat, bad)


def _is_list_of_nested(obs: Any, space: Space[Any]) -> bool:
    is_nested = isinstance(obs, list) and isinstance(space, spaces.Dict | spaces.Tuple)
    return is_nested and (not obs or isinstance(obs[0], dict | tuple))


def _pick(obs: Any, path: Sequence[Any]) -> Any:
    try:
        return functools.reduce(operator.getitem, path, obs)
    except (LookupError, TypeError):
        raise EnvError(f"the observation {obs!r:.80} has no entry {list(path)}") from None


def _take(batch: Any, row: int, space: Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _take(batch[key], row, item) for key, item in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_take(part, row, item) for part, item in zip(batch, space, strict=True))
    return batch[row]


def _outside(leaf: Leaf, flat: Array, index: int) -> EnvError:
    reason = "outside its space" if leaf.is_category else "not a finite float32"
    return leaf.fault(f"holds {flat.flat[index]}, which is {reason}")


def _pixel_scale(leaf: Leaf) -> float:
    """What brings an image into 0..1, going by its space."""
    peak = max(leaf.high.max(), -leaf.low.min())
    return 1 / peak if 1 < peak <= 65_535 else 1.0


@lean_kernel
def _first_outside(values: Array, start: int, stop: int, limits: Array) -> int:
    for row in range(start, stop):
        for column in range(values.shape[1]):
            if not limits[0, column] <= values[row, column] <= limits[1, column]:
                return int(row * values.shape[1] + column)
    return -1


@kernel
def _set_ones(values: Array, low: Array, starts: Array, column: int, vector: Array) -> None:
    for row, frame, entry in np.ndindex(values.shape):
        vector[row, frame, column + starts[entry] + int(values[row, frame, entry] - low[entry])] = 1
