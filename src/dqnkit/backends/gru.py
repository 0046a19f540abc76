"""The recurrent layer of the dense backend, as `networks.recurrent.Recurrent`.

Only the product with the previous state is taken row by row. All others take the whole batch.
"""

import numpy as np

from dqnkit.backends.flat import Weights
from dqnkit.backends.layers import Activation, Linear
from dqnkit.backends.program import Job, Stage, routine, zeros
from dqnkit.backends.routines import ONE, ZERO
from dqnkit.backends.vectors import Pointer, at
from dqnkit.kernels import Array, lean_kernel

HALF = np.float32(0.5)
# tanh's continued fraction as a ratio of polynomials in x², and where it comes closest to 1.
_ABOVE = tuple(map(np.float32, [1, 2145, 675675, 64324260, 1964187225, 13749310575]))
_BELOW = tuple(map(np.float32, [66, 45045, 7567560, 413513100, 6547290750, 13749310575]))
_FLAT = np.float32(7.6)


class GRU:
    """`states` is its output. The layer that reads it must read `features` too."""

    def __init__(self, weights: Weights, name: str, features: Activation, memory: Array) -> None:
        rows, self.memory = len(memory), memory
        self.matrix = weights[f"{name}.gru.weight_hh_l0"]
        width = len(self.matrix)
        self.sizes = memory.shape[1] - width - 1, width  # the actions, and the state
        self.actions = Activation(rows, 1, self.sizes[0], needs_delta=False)
        self.previous = Activation(rows, 1, width, needs_delta=False)
        self.states = Activation(rows, 1, width, is_rectified=False)
        self.gates = zeros(rows, 3, width)  # reset, keep, and the candidate for the new state
        inputs = [features, self.actions]
        self.from_inputs = Linear(weights, f"{name}.gru.{{}}_ih_l0", inputs, False, adds=True)
        self.from_state = Linear(weights, f"{name}.gru.{{}}_hh_l0", [self.previous], False)

    def forward(self, rows: slice) -> Job:
        """Takes all the rows."""
        memory, previous, states = self.memory, self.previous.values, self.states.values
        sums = self.from_inputs.outputs.values, self.from_state.outputs.values
        job = [_take_actions(memory, self.actions.values, len(memory), *self.sizes)]
        job += self.from_inputs.forward(rows)
        for row in range(len(memory)):
            job.append(_begin(memory, states, previous, row, *self.sizes))
            job += self.from_state.forward(slice(row, row + 1))
            job.append(_gate(*sums, previous, self.gates, states, row, self.sizes[1]))
        return job

    def backward(self, gradient: Weights) -> Stage:
        scan = _back_through_time(
            self.memory, self.matrix, self.previous.values, self.gates,
            self.from_state.outputs.values, self.states.delta, self.from_inputs.outputs.delta,
            self.from_state.outputs.delta, len(self.memory), *self.sizes,
        )  # fmt: skip
        products = self.from_inputs.backward(gradient) + self.from_state.backward(gradient)
        return [[scan, *(call for job in products for call in job)]]


@lean_kernel
def tanh(x: np.float32) -> np.float32:
    """Within 1e-6. Unlike the maths library's, it vectorises."""
    x = _FLAT if x > _FLAT else -_FLAT if x < -_FLAT else x
    square, above, below = x * x, ZERO, ZERO
    for power in range(len(_ABOVE)):
        above, below = above * square + _ABOVE[power], below * square + _BELOW[power]
    return np.float32(x * above / below)


@routine
def _take_actions(memory: Pointer, flags: Pointer, rows: int, actions: int, width: int) -> None:
    for row in range(rows):
        for i in range(actions):
            flags[row * actions + i] = memory[row * (actions + width + 1) + i]


@routine
def _begin(
    memory: Pointer, states: Pointer, previous: Pointer, row: int, actions: int, width: int
) -> None:
    given, into = at(memory, row * (actions + width + 1) + actions), at(previous, row * width)
    source = at(states, (row - 1) * width) if given[width] else given
    for i in range(width):
        into[i] = source[i]


@routine
def _gate(
    from_inputs: Pointer, from_state: Pointer, previous: Pointer, gates: Pointer, states: Pointer,
    row: int, width: int,
) -> None:  # fmt: skip
    now, past = at(from_inputs, 3 * row * width), at(from_state, 3 * row * width)
    reset = at(gates, 3 * row * width)
    for i in range(2 * width):
        reset[i] = HALF + HALF * tanh(HALF * (now[i] + past[i]))
    now, past = at(now, 2 * width), at(past, 2 * width)
    keep, candidate = at(reset, width), at(reset, 2 * width)
    for i in range(width):
        candidate[i] = tanh(now[i] + reset[i] * past[i])
    before, after = at(previous, row * width), at(states, row * width)
    for i in range(width):
        after[i] = candidate[i] + keep[i] * (before[i] - candidate[i])


@routine
def _back_through_time(
    memory: Pointer, matrix: Pointer, previous: Pointer, gates: Pointer, from_state: Pointer,
    states_delta: Pointer, inputs_delta: Pointer, state_delta: Pointer,
    rows: int, actions: int, width: int,
) -> None:  # fmt: skip
    """From each state's delta to those of the two products. A row adds to the one before it."""
    for row in range(rows - 1, -1, -1):
        start, last = 3 * row * width, (3 * row + 2) * width
        slopes, before = at(states_delta, row * width), at(previous, row * width)
        reset, keep, candidate = at(gates, start), at(gates, start + width), at(gates, last)
        now, past = at(inputs_delta, start), at(state_delta, start)
        of_keep, of_candidate, recalled = at(now, width), at(now, 2 * width), at(from_state, last)
        for i in range(width):
            slope = slopes[i] * (ONE - keep[i]) if abs(slopes[i]) > 1e-20 else ZERO  # no denormals
            of_candidate[i] = slope * (ONE - candidate[i] * candidate[i])
            of_keep[i] = slope * keep[i] * (before[i] - candidate[i])
        for i in range(width):
            now[i] = of_candidate[i] * recalled[i] * reset[i] * (ONE - reset[i])
        for i in range(2 * width):
            past[i] = now[i]
        of_recalled = at(past, 2 * width)
        for i in range(width):
            of_recalled[i] = of_candidate[i] * reset[i]
        if memory[(row + 1) * (actions + width + 1) - 1]:
            earlier = at(slopes, -width)
            for i in range(width):
                earlier[i] += slopes[i] * keep[i]
            _add_dots(matrix, past, earlier, width, 3 * width)


@lean_kernel
def _add_dots(matrix: Pointer, vector: Pointer, sums: Pointer, rows: int, length: int) -> None:
    """`sums += matrix @ vector`, four rows at a time so that their sums overlap."""
    for top in range(0, rows, 4):
        last = min(3, rows - 1 - top)
        one, two = at(matrix, top * length), at(matrix, (top + min(1, last)) * length)
        three, four = at(one, min(2, last) * length), at(one, last * length)
        a = b = c = d = ZERO
        for i in range(length):
            a, b = a + one[i] * vector[i], b + two[i] * vector[i]
            c, d = c + three[i] * vector[i], d + four[i] * vector[i]
        totals = (a, b, c, d)
        for row in range(last + 1):
            sums[top + row] += totals[row]
