"""The MLP's arithmetic, compiled. Parameters are one flat vector, laid out by a `LAYER` table.

Activations are in a flat `work` array too: a layer's are a (batch, width) matrix that starts at
its column number times the batch size.
"""

from typing import Any

import numpy as np
from numba import prange

from dqnkit.backends.matmul import multiply, transpose
from dqnkit.backends.optimizers import TINY_MOMENT
from dqnkit.kernels import Array, kernel, lean_kernel

LAYER = np.dtype(
    [
        ("inputs", np.int64),
        ("outputs", np.int64),
        ("weight", np.int64),  # offset of the (inputs, outputs) matrix, which the bias follows
        ("norm", np.int64),  # offset of the layer norm's gain and then bias; 0 without one
        ("source", np.int64),  # column of the inputs in `work`
        ("column", np.int64),  # of the outputs; a layer norm keeps what it needs after them
    ]
)
ONLINE, TARGET, CHOOSER = range(3)  # the passes of an update
LARGE_PRODUCT = 2**19  # multiplications; from here threads can pay
SPARSE_FROM = 32  # inputs for each one that is not zero
NORM_EPS = 1e-5
ZERO = np.float32(0)
_signed: Any = np.int64  # prange counts without a sign, which would turn sums into floats


@kernel
def _matrix(flat: Array, start: int, rows: int, columns: int) -> Array:
    return flat[start : start + rows * columns].reshape(rows, columns)


@kernel
def _is_sparse(layer: Any, source: Array) -> bool:
    """Whether a layer's inputs are the network's, and nearly all zero, as one-hot states are."""
    if layer.source or layer.inputs < SPARSE_FROM or not len(source):
        return False
    used = 0
    for value in source[0]:  # one row is enough to choose the faster way
        used += value != 0
    return used * SPARSE_FROM <= layer.inputs


@kernel
def _sparse_dot(left: Array, right: Array, product: Array, transposed: bool) -> None:
    """`left @ right`, or `left.T @ right`, with no work for the zeros in `left`."""
    product.reshape(-1)[:] = 0
    for row in range(len(left)):
        first, last = np.int32(left.shape[1]), np.int32(0)
        for column in range(left.shape[1]):  # vectorises, as the next loop cannot
            is_used = left[row, column] != 0
            first = min(first, np.int32(column if is_used else left.shape[1]))
            last = max(last, np.int32(column if is_used else 0))
        for column in range(first, last + 1):
            value = left[row, column]
            if value != 0:
                into, taken = (column, row) if transposed else (row, column)
                for i in range(right.shape[1]):
                    product[into, i] += value * right[taken, i]


@kernel
def _run(
    weights: Array, layers: Array, shift: Array, fixed: Array, inputs: Array, work: Array,
    outputs: Array, start: int, stop: int,
) -> None:  # fmt: skip
    """Rows `start` to `stop` through the network. `fixed` is input gains, limit, output scale."""
    batch, width = inputs.shape
    hidden = _matrix(work, 0, batch, width)[start:stop]
    _rescale(inputs[start:stop], shift, fixed, fixed[-2], hidden)
    for index in range(len(layers)):
        layer = layers[index]
        width = layer.outputs
        bias = weights[layer.weight + layer.inputs * width :]
        source, hidden = hidden, _matrix(work, layer.column * batch, batch, width)[start:stop]
        matrix = _matrix(weights, layer.weight, layer.inputs, width)
        if _is_sparse(layer, source):
            _sparse_dot(source, matrix, hidden, False)
        else:
            multiply(source, matrix, hidden)
        if layer.norm:
            kept = _matrix(work, (layer.column + width) * batch, batch, width + 1)[start:stop]
            _normalize(hidden, bias, weights[layer.norm :], kept)
        else:
            floor = ZERO if index < len(layers) - 1 else np.float32(-np.inf)
            for row in range(len(hidden)):
                for i in range(width):
                    value = hidden[row, i] + bias[i]
                    hidden[row, i] = floor if value < floor else value  # keeps a NaN
    _head(hidden, fixed[-1], outputs[start:stop])


@kernel
def _rescale(inputs: Array, shift: Array, gain: Array, limit: np.float32, scaled: Array) -> None:
    for row in range(len(inputs)):
        is_beyond = False
        for i in range(inputs.shape[1]):
            scaled[row, i] = np.float32(inputs[row, i] - shift[i]) * gain[i]
            is_beyond |= abs(scaled[row, i]) > limit
        for i in range(inputs.shape[1] if is_beyond else 0):  # rare, and would not vectorise
            value = scaled[row, i]
            if abs(value) > limit:
                scaled[row, i] = np.copysign(limit + np.log1p(abs(value) - limit), value)


@kernel
def _normalize(hidden: Array, bias: Array, norm: Array, kept: Array) -> None:
    """Bias, layer norm and ReLU. `kept` gets the standardised values and 1 / deviation."""
    width = hidden.shape[1]
    shift, share = norm[width:], np.float32(1 / width)
    for row in range(len(hidden)):  # short loops over the rows let their sums overlap
        total = ZERO
        for i in range(width):
            hidden[row, i] += bias[i]
            total += hidden[row, i]
        kept[row, 0] = total * share  # the mean waits here
    for row in range(len(hidden)):
        mean, squares = kept[row, 0], ZERO
        for i in range(width):
            squares += (hidden[row, i] - mean) * (hidden[row, i] - mean)
        kept[row, width] = np.float32(1) / np.sqrt(squares * share + np.float32(NORM_EPS))
    for row in range(len(hidden)):
        mean, gain = kept[row, 0], kept[row, width]
        for i in range(width):
            kept[row, i] = standard = (hidden[row, i] - mean) * gain
            value = standard * norm[i] + shift[i]
            hidden[row, i] = ZERO if value < 0 else value


@kernel
def _head(raw: Array, scale: np.float32, outputs: Array) -> None:
    rows, actions, atoms = outputs.shape
    flat = outputs.reshape(rows, actions * atoms)
    dueling = raw.shape[1] > actions * atoms
    share = np.float32(1 / actions)
    for row in range(rows):
        for i in range(actions * atoms):
            flat[row, i] = scale * raw[row, i]
        if dueling:
            value = raw[row, actions * atoms :]
            for action in range(actions):
                for atom in range(atoms):
                    value[atom] -= share * raw[row, action * atoms + atom]
            for action in range(actions):
                for atom in range(atoms):
                    outputs[row, action, atom] += scale * value[atom]


@lean_kernel
def predict(
    weights: Array, layers: Array, shifts: Array, fixed: Array, inputs: Array, work: Array,
    outputs: Array,
) -> None:  # fmt: skip
    _run(weights, layers, shifts[ONLINE], fixed[ONLINE], inputs, work, outputs, 0, len(inputs))


@lean_kernel
def forward(
    online: Array, target: Array, layers: Array, shifts: Array, fixed: Array, obs: Array,
    next_obs: Array, work: Array, outputs: Array, passes: int, block: int,
) -> None:  # fmt: skip
    """The first `passes` passes, in blocks of rows."""
    batch = len(obs)
    blocks = -(-batch // block)
    for job in prange(passes * blocks):
        which, start = _signed(job) // blocks, _signed(job) % blocks * block
        weights = target if which == TARGET else online
        inputs = obs if which == ONLINE else next_obs
        stop = min(start + block, batch)
        own = len(fixed) - 1 if which == TARGET else ONLINE  # without a target, there is one row
        _run(
            weights, layers, shifts[own], fixed[own], inputs, work[which], outputs[which],
            start, stop,
        )  # fmt: skip


@lean_kernel
def backward(
    weights: Array, layers: Array, fixed: Array, work: Array, deltas: Array, output_gradient: Array,
    gradient: Array, spare: Array,
) -> None:  # fmt: skip
    batch = len(output_gradient)
    last = layers[-1]
    delta = _matrix(deltas, last.column * batch, batch, last.outputs)
    _head_backward(output_gradient, fixed[ONLINE, -1], delta)
    for index in range(len(layers) - 1, -1, -1):
        if index > 0 and batch * layers[index].inputs * layers[index].outputs >= LARGE_PRODUCT:
            for job in prange(2):
                if job == 0:  # on the thread whose cache holds the weights
                    _to_inputs(layers, index, batch, weights, work, deltas, gradient, spare)
                else:
                    _to_parameters(layers[index], batch, work, deltas, gradient)
        else:
            _to_parameters(layers[index], batch, work, deltas, gradient)
            if index > 0:
                _to_inputs(layers, index, batch, weights, work, deltas, gradient, spare)


@kernel
def _head_backward(gradient: Array, scale: np.float32, delta: Array) -> None:
    rows, actions, atoms = gradient.shape
    flat = gradient.reshape(rows, actions * atoms)
    dueling = delta.shape[1] > actions * atoms
    share = np.float32(1 / actions)
    for row in range(rows):
        for i in range(actions * atoms):
            delta[row, i] = scale * flat[row, i]
        if dueling:
            value = delta[row, actions * atoms :]
            value[:] = 0
            for action in range(actions):
                for atom in range(atoms):
                    value[atom] += scale * gradient[row, action, atom]
            for action in range(actions):
                for atom in range(atoms):
                    delta[row, action * atoms + atom] -= share * value[atom]


@kernel
def _to_parameters(layer: Any, batch: int, work: Array, deltas: Array, gradient: Array) -> None:
    delta = _matrix(deltas, layer.column * batch, batch, layer.outputs)
    source = _matrix(work, layer.source * batch, batch, layer.inputs)
    matrix = _matrix(gradient, layer.weight, layer.inputs, layer.outputs)
    if _is_sparse(layer, source):
        _sparse_dot(source, delta, matrix, True)
    else:
        multiply(source.T, delta, matrix)
    bias = gradient[layer.weight + layer.inputs * layer.outputs :][: layer.outputs]
    bias[:] = 0
    for row in range(batch):
        for i in range(layer.outputs):
            bias[i] += delta[row, i]


@kernel
def _to_inputs(
    layers: Array, index: int, batch: int,
    weights: Array, work: Array, deltas: Array, gradient: Array, spare: Array,
) -> None:  # fmt: skip
    """Back through a layer, and through the ReLU and layer norm of the one below."""
    layer, below = layers[index], layers[index - 1]
    width = layer.inputs
    delta = _matrix(deltas, below.column * batch, batch, width)
    transposed = _matrix(spare, 0, layer.outputs, width)
    transpose(_matrix(weights, layer.weight, width, layer.outputs), transposed)
    multiply(_matrix(deltas, layer.column * batch, batch, layer.outputs), transposed, delta)
    hidden = _matrix(work, below.column * batch, batch, width)
    for row in range(batch):
        for i in range(width):
            delta[row, i] = delta[row, i] if hidden[row, i] > 0 else ZERO
    if not below.norm:
        return
    kept = _matrix(work, (below.column + width) * batch, batch, width + 1)
    gain, norm_gradient = weights[below.norm :], _matrix(gradient, below.norm, 2, width)
    norm_gradient[:] = 0
    for row in range(batch):
        mean = along = ZERO
        for i in range(width):
            norm_gradient[0, i] += delta[row, i] * kept[row, i]
            norm_gradient[1, i] += delta[row, i]
        for i in range(width):
            delta[row, i] *= gain[i]
            mean += delta[row, i]
            along += delta[row, i] * kept[row, i]
        mean, along, inverse = mean / np.float32(width), along / np.float32(width), kept[row, width]
        for i in range(width):
            delta[row, i] = (delta[row, i] - mean - kept[row, i] * along) * inverse


@lean_kernel
def optimize(
    parameters: Array, gradient: Array, moments: Array, max_norm: float,
    rate: float, beta1: float, beta2: float, correction: float, eps: float,
) -> bool:  # fmt: skip
    """Clipping and Adam; with `beta1` 0 and `correction` 1, RMSProp. False if not finite."""
    total = ZERO
    for i in range(len(gradient)):
        total += gradient[i] * gradient[i]
    norm = np.sqrt(total)
    if not norm < np.inf:
        return False
    clip = np.float32(min(1.0, max_norm / (norm + 1e-6)))
    means, squares, tiny = moments[0], moments[1], np.float32(TINY_MOMENT)
    pull1, pull2 = np.float32(1 - beta1), np.float32(1 - beta2)
    for i in range(len(parameters)):
        slope = gradient[i] * clip
        mean = means[i] + pull1 * (slope - means[i])
        square = squares[i] + pull2 * (slope * slope - squares[i])
        means[i] = mean if abs(mean) > tiny else ZERO
        squares[i] = square if square > tiny else ZERO
        spread = np.sqrt(square) * np.float32(correction) + np.float32(eps)
        parameters[i] -= np.float32(rate) * mean / spread
    return True


@lean_kernel
def blend(target: Array, online: Array, tau: float) -> None:
    share = np.float32(tau)
    for i in range(len(target)):
        target[i] = online[i] if tau == 1 else target[i] + share * (online[i] - target[i])


@kernel
def perturb(
    parameters: Array, layers: Array, noise: Array, sigmas: int, spread: Array, noisy: Array
) -> None:
    """`noisy` = means + sigmas × `spread`, which is made here from the factorised `noise`."""
    used = 0
    for layer in layers:
        after = noise[used + layer.inputs :]
        factors = _matrix(spread, layer.weight, layer.inputs + 1, layer.outputs)
        for row in range(layer.inputs + 1):
            before = noise[used + row] if row < layer.inputs else np.float32(1)  # the bias
            for i in range(layer.outputs):
                factors[row, i] = before * after[i]
        used += layer.inputs + layer.outputs
    sigma = parameters[sigmas:]
    for i in range(sigmas):
        noisy[i] = parameters[i] + sigma[i] * spread[i]
