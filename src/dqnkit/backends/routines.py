"""The arithmetic of the built-in networks, apart from products. Matrices are contiguous rows."""

import numpy as np

from dqnkit.backends.program import routine
from dqnkit.backends.vectors import LANES, Pointer, at, pool_window, scale_square, unpool_window
from dqnkit.kernels import lean_kernel

NORM_EPS = 1e-5
ZERO, ONE = np.float32(0), np.float32(1)


@routine
def rescale(
    inputs: Pointer, shift: Pointer, gain: Pointer, limits: Pointer, scaled: Pointer,
    rows: int, width: int,
) -> None:  # fmt: skip
    """As `Rescale`."""
    limit = limits[0]
    for row in range(rows):
        given, line = at(inputs, row * width), at(scaled, row * width)
        for i in range(width):
            line[i] = np.float32(given[i] - shift[i]) * gain[i]
    is_beyond = False
    for i in range(rows * width):
        is_beyond |= abs(scaled[i]) > limit
    for i in range(rows * width if is_beyond else 0):  # rare, and would not vectorise
        if abs(scaled[i]) > limit:
            scaled[i] = np.copysign(limit + np.log1p(abs(scaled[i]) - limit), scaled[i])


@routine
def lay_out_pixels(
    images: Pointer, shift: Pointer, scales: Pointer, blocks: Pointer,
    count: int, channels: int, height: int, width: int, block: int, padding: int,
) -> None:  # fmt: skip
    """As `PixelConv` before it convolves: (channels, height, width) to padded rows of blocks."""
    rows, columns, depth = height // block, width // block, channels * block * block
    scale, stride = scales[0], (columns + 2 * padding) * depth
    for image in range(count):
        corner = at(blocks, (image * (rows + 2 * padding) + padding) * stride + padding * depth)
        for row in range(rows):
            for channel in range(channels):
                pixels = at(images, ((image * channels + channel) * height + row * block) * width)
                floats, usual = at(corner, row * stride + channel * block * block), shift[channel]
                for _ in range(columns):
                    if block == 4:
                        scale_square(4, pixels, width, usual, scale, floats)
                    elif block == 2:
                        scale_square(2, pixels, width, usual, scale, floats)
                    else:
                        scale_square(1, pixels, width, usual, scale, floats)
                    pixels, floats = at(pixels, block), at(floats, depth)


@routine
def normalize(
    hidden: Pointer, gain: Pointer, bias: Pointer, standard: Pointer, inverse: Pointer,
    rows: int, width: int,
) -> None:  # fmt: skip
    """Layer norm and ReLU, in place. Keeps the standardised values, and each 1 / deviation."""
    share = np.float32(1 / width)
    for row in range(rows):  # short loops over the rows let their sums overlap
        line, total = at(hidden, row * width), ZERO
        for i in range(width):
            total += line[i]
        inverse[row] = total * share  # the mean waits here
    for row in range(rows):
        line, kept = at(hidden, row * width), at(standard, row * width)
        mean, squares = inverse[row], ZERO
        for i in range(width):
            kept[i] = centred = line[i] - mean
            squares += centred * centred
        inverse[row] = ONE / np.sqrt(squares * share + np.float32(NORM_EPS))
    for row in range(rows):
        line, kept, factor = at(hidden, row * width), at(standard, row * width), inverse[row]
        for i in range(width):
            kept[i] = value = kept[i] * factor
            value = value * gain[i] + bias[i]
            line[i] = ZERO if value < 0 else value  # keeps a NaN


@routine
def normalize_backward(
    delta: Pointer, gain: Pointer, standard: Pointer, inverse: Pointer,
    gain_gradient: Pointer, bias_gradient: Pointer, rows: int, width: int,
) -> None:  # fmt: skip
    share = np.float32(1 / width)
    for i in range(width):
        gain_gradient[i] = bias_gradient[i] = ZERO
    for row in range(rows):
        line, kept, factor = at(delta, row * width), at(standard, row * width), inverse[row]
        mean = along = ZERO
        for i in range(width):
            slope, value = line[i], kept[i]
            mean += slope * gain[i]
            along += slope * gain[i] * value
            gain_gradient[i] += slope * value
            bias_gradient[i] += slope
        mean, along = mean * share, along * share
        for i in range(width):
            line[i] = (line[i] * gain[i] - mean - kept[i] * along) * factor


@routine
def pool(
    inputs: Pointer, outputs: Pointer, lines: Pointer,
    count: int, height: int, width: int, channels: int,
) -> None:  # fmt: skip
    """The largest in each 3×3 window, at every other place. `lines` has the outputs' rows."""
    for line in range(count * ((height + 1) // 2)):
        image, row = divmod(line, (height + 1) // 2)
        given, rows = (
            at(inputs, image * height * width * channels),
            _around(row, height, width * channels),
        )
        for column in range((width + 1) // 2):
            columns, place = _around(column, width, channels), lines[line] + column * channels
            for i in range(0, channels, LANES):
                pool_window(at(given, i), rows, columns, at(outputs, place + i))


@routine
def pool_backward(
    inputs: Pointer, below: Pointer, outputs: Pointer, lines: Pointer, delta: Pointer,
    count: int, height: int, width: int, channels: int,
) -> None:  # fmt: skip
    """Each window's `delta` is added at its first largest input, in `below`."""
    for line in range(count * ((height + 1) // 2)):
        image, row = divmod(line, (height + 1) // 2)
        start, rows = image * height * width * channels, _around(row, height, width * channels)
        for column in range((width + 1) // 2):
            columns, place = _around(column, width, channels), lines[line] + column * channels
            for i in range(0, channels, LANES):
                given, largest = at(inputs, start + i), at(outputs, place + i)
                unpool_window(
                    given, rows, columns, largest, at(delta, place + i), at(below, start + i)
                )


@lean_kernel
def _around(place: int, side: int, stride: int) -> tuple[int, int, int]:
    """The offsets of a window along one axis. At an edge one is repeated, which changes nothing."""
    return max(2 * place - 1, 0) * stride, 2 * place * stride, min(2 * place + 1, side - 1) * stride


@routine
def rectify_or_add(
    source: Pointer, source_lines: Pointer, target: Pointer, target_lines: Pointer,
    lines: int, width: int, rectifies: int,
) -> None:  # fmt: skip
    for line in range(lines):
        given, into = at(source, source_lines[line]), at(target, target_lines[line])
        for i in range(width):
            value = given[i]
            into[i] = (ZERO if value < 0 else value) if rectifies else into[i] + value


@routine
def modulate(
    features: Pointer, embedding: Pointer, outputs: Pointer, rows: int, levels: int, width: int
) -> None:
    for line in range(rows * levels):
        own, factors = at(features, line // levels * width), at(embedding, line * width)
        into = at(outputs, line * width)
        for i in range(width):
            into[i] = own[i] * factors[i]


@routine
def modulate_backward(
    delta: Pointer, features: Pointer, embedding: Pointer, features_delta: Pointer,
    embedding_delta: Pointer, rows: int, levels: int, width: int,
) -> None:  # fmt: skip
    """`delta` is zero wherever a factor is, so the results have passed both factors' ReLUs."""
    for i in range(rows * width):
        features_delta[i] = ZERO
    for line in range(rows * levels):
        start, slopes = line // levels * width, at(delta, line * width)
        own, total = at(features, start), at(features_delta, start)
        factors, into = at(embedding, line * width), at(embedding_delta, line * width)
        for i in range(width):
            total[i] += slopes[i] * factors[i]
            into[i] = slopes[i] * own[i]


@routine
def relu_backward(delta: Pointer, outputs: Pointer, rows: int, width: int, stride: int) -> None:
    for row in range(rows):
        line, passed = at(delta, row * stride), at(outputs, row * stride)
        for i in range(width):
            slope = line[i]
            line[i] = slope if passed[i] > 0 else ZERO


@routine
def scale_all(values: Pointer, scales: Pointer, scaled: Pointer, count: int) -> None:
    """A head that is not dueling, forward or backward."""
    scale = scales[0]
    for i in range(count):
        scaled[i] = scale * values[i]


@routine
def duel(
    raw: Pointer, scales: Pointer, outputs: Pointer, rows: int, actions: int, atoms: int
) -> None:
    """As a dueling `Head`, after its linear layer: each row has the advantages, then the value."""
    scale, share, width = scales[0], np.float32(1 / actions), actions * atoms
    for row in range(rows):
        advantages, line = at(raw, row * (width + atoms)), at(outputs, row * width)
        value = at(advantages, width)
        for action in range(actions):
            for atom in range(atoms):
                value[atom] -= share * advantages[action * atoms + atom]
        for action in range(actions):
            for atom in range(atoms):
                i = action * atoms + atom
                line[i] = scale * (advantages[i] + value[atom])


@routine
def duel_backward(
    gradient: Pointer, scales: Pointer, delta: Pointer, rows: int, actions: int, atoms: int
) -> None:
    scale, share, width = scales[0], np.float32(1 / actions), actions * atoms
    for row in range(rows):
        advantages, line = at(delta, row * (width + atoms)), at(gradient, row * width)
        value = at(advantages, width)
        for action in range(actions):
            for atom in range(atoms):
                value[atom] = scale * line[action * atoms + atom] + (
                    value[atom] if action else ZERO
                )
        for action in range(actions):
            for atom in range(atoms):
                i = action * atoms + atom
                advantages[i] = scale * line[i] - share * value[atom]


@routine
def perturb(
    means: Pointer, sigmas: Pointer, before: Pointer, after: Pointer, noisy: Pointer,
    rows: int, width: int, stride: int,
) -> None:  # fmt: skip
    """`noisy = means + sigmas × outer(before, after)`. The rows of `means` are `stride` apart."""
    for row in range(rows):
        mean, sigma, line = at(means, row * stride), at(sigmas, row * width), at(noisy, row * width)
        factor = before[row]
        for i in range(width):
            line[i] = mean[i] + sigma[i] * (factor * after[i])


@routine
def blend(target: Pointer, online: Pointer, taus: Pointer, count: int) -> None:
    tau = taus[0]
    for i in range(count):
        old, new = target[i], online[i]
        target[i] = new if tau == 1 else old + tau * (new - old)


@routine
def clear(floats: Pointer, count: int) -> None:
    for i in range(count):
        floats[i] = ZERO
