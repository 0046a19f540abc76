"""A replay for recurrent networks: its batches are sequences from the ring, laid end to end.

An episode of up to `length` steps is one sequence. A longer one is cut into several. Each later
one is led by a *burn-in*: steps that have no loss and only bring the state up to date. That starts
from the state which the network reached there when the sequence before was last sampled (after
Kapturowski et al., 2019). Each sequence is one item to the sampler, named by its first row.
"""

from typing import Any, cast

import numpy as np

from dqnkit.kernels import Array, kernel, lean_kernel, uniform
from dqnkit.replay.batch import Batch
from dqnkit.replay.memory import require_memory
from dqnkit.replay.replay import Replay
from dqnkit.replay.ring import ahead, behind
from dqnkit.spaces.memory import MEMORY, ROWS, blank_memory, with_memory

BURN_IN_SHARE = 4  # a quarter of a sequence
WORST_SHARE = 0.9  # of a sequence's error, the part that is its largest one; the rest is the mean
SPARE = 1.5  # times as many sequences are drawn as would fill a batch on average
KEY, FIRST, STOP = range(3)  # of a packed sequence: its name, and where its losses lie


class SequenceReplay(Replay):
    def __init__(self, *arguments: Any, memory: int, length: int, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        size, row = len(self.ring.rows), self.encoder.frame_bytes + self.actions.count
        require_memory(self.sampler.capacity, row + 4 * memory + 9)
        self.width, self.length, self.burn_in = memory, length, length // BURN_IN_SHARE
        self.ages = np.zeros(size, np.int64)  # steps since the row's episode began
        self.starts = np.zeros(size, np.uint8)  # whether it names a sequence that can be sampled
        self.states = np.zeros((size, memory), np.float32)  # for those rows: to burn in from
        self.sampler.allocate(self.starts, settings["seed"])
        self._aged = self._sequences = 0
        self._packed = np.zeros((0, 3), np.int64)  # the last batch's

    @property
    def ready(self) -> Array:
        return self.starts

    def __len__(self) -> int:
        transitions = super().__len__()
        return transitions if self._sequences else 0

    def sample(self, size: int, steps: int = 0) -> Batch:
        """`size` rows, or enough for one sequence. Those that have no loss weigh nothing."""
        ring, transitions = self.ring, len(self)
        size = max(size, self.length + ring.n_step + 1)
        keys, weights = self._draw(
            int(SPARE * size * self._sequences / (transitions or 1)) + 2, steps
        )
        memory = blank_memory(size, self.actions.count, self.width)
        rows, weights, self._packed = _pack(
            ring.rows, self.starts, self.ages, self.states, keys, weights, self.length,
            self.burn_in, ring.n_step, self.stream, memory,
        )  # fmt: skip
        taken = np.empty(size, np.int64)
        stacks, action, reward, discount, _, mask, next_mask = ring.gather(
            rows, self.gamma, self.largest_reward, self.td_lambda, self.stream, taken
        )
        idle = weights == 0
        taken[idle], reward[idle], discount[idle], mask[idle] = 0, 0, 0, True
        inputs = self.encoder.inputs(stacks)
        inputs = self._shifted(inputs) if self.random_shift else inputs
        obs = with_memory(inputs, self.encoder, memory)
        next_obs = obs | {ROWS: np.arange(size) + taken}
        return Batch(obs, action, reward, discount, next_obs, mask, next_mask, weights, rows)

    def update(self, batch: Batch, errors: Array, losses: Array) -> None:
        """For the last batch sampled, once the backend has left its states in it."""
        memory, packed = cast(dict[str, Array], batch.obs)[MEMORY], self._packed
        _store_states(
            self.ring.rows, self.ages, self.states, batch.rows, packed, self.length, self.burn_in,
            memory[:, self.actions.count : -1],
        )  # fmt: skip
        firsts = self.gather(packed[:, KEY], batch.weight[packed[:, FIRST]])
        errors, losses, discount = _summarize(packed, errors, losses, batch.discount)
        self.sampler.update(firsts._replace(discount=discount), errors, losses)

    def get_state(self) -> dict[str, Any]:
        filled = slice(self.ring.filled)
        stored = np.flatnonzero(_are_starts(self.ages[filled], self.length, self.burn_in))
        own = {"ages": self.ages[filled], "starts": self.starts[filled], "aged": self._aged}
        return super().get_state() | own | {"stored": stored, "states": self.states[stored]}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        filled = slice(len(state["ages"]))
        self.ages[filled], self.starts[filled] = state["ages"], state["starts"]
        self.states[state["stored"]] = state["states"]
        self._aged, self._sequences = state["aged"], int(self.starts.sum())

    def _refresh(self, left: Array, came: Array) -> None:
        ring = self.ring
        left, came = _find_starts(
            ring.rows, self.ages, self.starts, self.states, ring.since(self._aged), left, came,
            self.length, self.burn_in,
        )  # fmt: skip
        self._aged = ring.written
        self._sequences += len(came) - len(left)
        super()._refresh(left, came)


@lean_kernel
def _is_start(age: int, length: int, burn_in: int) -> bool:
    return age == 0 or (age >= length and (age - length) % (length - burn_in) == 0)


@kernel
def _are_starts(ages: Array, length: int, burn_in: int) -> Array:
    return np.array([_is_start(age, length, burn_in) for age in ages], np.bool_)


@kernel
def _find_starts(
    rows: Array, ages: Array, starts: Array, states: Array, new: Array, left: Array, came: Array,
    length: int, burn_in: int,
) -> tuple[Array, Array]:  # fmt: skip
    """Age the `new` rows. Of the rows that left and came, gives those that name sequences."""
    for row in new:
        before = behind(rows, row)
        ages[row] = 0 if before < 0 else ages[before] + 1
        if _is_start(ages[row], length, burn_in):
            for i in range(states.shape[1]):
                states[row, i] = 0
    n_left = n_came = 0
    for row in left:
        left[n_left], n_left, starts[row] = row, n_left + starts[row], 0
    for row in came:
        starts[row] = _is_start(ages[row], length, burn_in)
        came[n_came], n_came = row, n_came + starts[row]
    return left[:n_left], came[:n_came]


@kernel
def _pack(
    rows: Array, starts: Array, ages: Array, states: Array, keys: Array, key_weights: Array,
    length: int, burn_in: int, n_step: int, stream: Array, memory: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Fill `memory` with sequences, in random order. Gives the rows, their weights and a table.

    The last sequence is cut to fit. Where it is cut does not depend on what happened in it.
    """
    size, actions = len(memory), memory.shape[1] - states.shape[1] - 1
    chosen, weights = np.full(size, keys[0]), np.zeros(size, np.float32)
    packed, count, place, losses = np.empty((len(keys), 3), np.int64), 0, 0, 0
    for index in range(len(keys)):
        other = index + int(uniform(stream, 0) * (len(keys) - index))
        key, weight = keys[other], key_weights[other]
        keys[other], key_weights[other] = keys[index], key_weights[index]
        row, lead = key, 0
        while lead < burn_in and behind(rows, row) >= 0 and rows[behind(rows, row)].span:
            row, lead = behind(rows, row), lead + 1
        first = stop = place + lead
        if first + n_step >= size:
            break
        for i in range(states.shape[1] if lead == burn_in else 0):
            memory[place, actions + i] = states[key, i]
        begin, end = place, first + 1  # `end` follows the returns' last observations
        while place < end:
            before = behind(rows, row)
            chosen[place], memory[place, -1] = row, place > begin
            if before >= 0:
                memory[place, rows[before].action] = 1
            is_own = row == key or not starts[row]
            if place == stop and is_own and rows[row].span and place + n_step < size:
                weights[place], stop, end = weight, stop + 1, max(end, place + rows[row].span + 1)
            row, place = ahead(rows, row), place + 1
        packed[count, KEY], packed[count, FIRST], packed[count, STOP] = key, first, stop
        count, losses = count + 1, losses + stop - first
    for place in range(size):
        weights[place] *= size / losses
    return chosen, weights, packed[:count]


@lean_kernel
def _store_states(
    rows: Array, ages: Array, states: Array, chosen: Array, packed: Array, length: int,
    burn_in: int, reached: Array,
) -> None:  # fmt: skip
    """Each sequence passes the place from which the next one burns in."""
    for index in range(len(packed)):
        last = packed[index, STOP] - 1
        following = ahead(rows, chosen[last])
        if _is_start(ages[following], length, burn_in):
            for i in range(states.shape[1]):
                states[following, i] = reached[last - burn_in, i]


@kernel
def _summarize(
    packed: Array, errors: Array, losses: Array, discounts: Array
) -> tuple[Array, Array, Array]:
    """Each sequence's error, its largest loss, and its least discount."""
    summary = np.zeros((3, len(packed)), np.float32)
    for index in range(len(packed)):
        first, stop = packed[index, FIRST], packed[index, STOP]
        worst, total, loss, discount = 0.0, 0.0, 0.0, 1.0
        for place in range(first, stop):
            worst, total = max(worst, errors[place]), total + errors[place]
            loss, discount = max(loss, losses[place]), min(discount, discounts[place])
        summary[0, index] = WORST_SHARE * worst + (1 - WORST_SHARE) * total / (stop - first)
        summary[1, index], summary[2, index] = loss, discount
    return summary[0], summary[1], summary[2]
