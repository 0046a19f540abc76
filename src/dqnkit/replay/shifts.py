"""Random shifts of sampled images (Kostrikov et al., 2021), against learning them by heart."""

import numpy as np

from dqnkit.kernels import Array, copy_bytes, lean_kernel, uniform


def shifted(images: Array, most: int, stream: Array) -> Array:
    """Each of (batch, channels, height, width) moved up to `most` pixels along each axis.

    The edge's own pixels fill the gap.
    """
    source = np.ascontiguousarray(images).view(np.uint8)
    result = np.empty_like(source)
    _shift(source, images.itemsize, most, stream, result)
    return result.view(images.dtype)


@lean_kernel
def _shift(source: Array, pixel: int, most: int, stream: Array, result: Array) -> None:
    """Rows are `pixel` bytes to a column."""
    count, channels, height, length = source.shape
    for image in range(count):
        down = int(uniform(stream, 0) * (2 * most + 1)) - most
        right = int(uniform(stream, 0) * (2 * most + 1)) - most
        gap = min(abs(right) * pixel, length - pixel)
        kept_from, kept_at = (0, gap) if right > 0 else (gap, 0)
        edge, gap_at = (0, 0) if right > 0 else (length - pixel, length - gap)
        for channel in range(channels):
            for row in range(height):
                taken = min(max(row - down, 0), height - 1)
                top = (image * channels + channel) * height
                start, end = (top + taken) * length + kept_from, (top + row) * length + kept_at
                copy_bytes(source, start, result, end, length - gap)
                for place in range(gap_at, gap_at + gap, pixel):
                    for byte in range(pixel):
                        result[image, channel, row, place + byte] = source[
                            image, channel, taken, edge + byte
                        ]
