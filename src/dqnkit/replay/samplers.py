"""Samplers choose rows. They know nothing of what the rows hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dqnkit.kernels import Array, kernel, lean_kernel, random_streams, uniform
from dqnkit.replay import sum_tree
from dqnkit.replay.batch import Batch
from dqnkit.settings.validation import Component, Count, Fraction, NonNegative, Positive


@dataclass
class Sampler(Component):
    """The settings of a replay, and the base of your own. Each replay works on its own copy."""

    capacity: Count = 100_000

    def allocate(self, ready: Array, seed: int) -> None:
        """Called once. `ready` is a live view: non-zero for each row that can be sampled."""
        self.ready = ready
        self.stream = random_streams(seed)

    def refresh(self, left: Array, came: Array) -> None:
        """Rows `left` the replay and others `came`."""

    def sample(self, size: int, filled: int, steps: int) -> tuple[Array, Array]:
        """`size` ready rows, all below `filled`, and a float32 loss weight for each."""
        raise NotImplementedError

    def update(self, batch: Batch, errors: Array, losses: Array) -> None:
        """Hear how wrong the learner was on each transition of `batch`."""

    def get_state(self) -> dict[str, Any]:
        return {"stream": self.stream}

    def set_state(self, state: dict[str, Any]) -> None:
        self.stream[:] = state["stream"]


class Uniform(Sampler):
    """Every transition is as likely as any other."""

    kind = "uniform"

    def sample(self, size: int, filled: int, steps: int) -> tuple[Array, Array]:
        return _draw_uniform(self.ready, filled, size, self.stream)


class _TreeSampler(Sampler):
    def allocate(self, ready: Array, seed: int) -> None:
        super().allocate(ready, seed)
        self.tree = sum_tree.SumTree(len(ready))
        self.new_mass = 1.0

    def refresh(self, left: Array, came: Array) -> None:
        _exchange(self.tree.nodes, self.tree.starts, left, came, self.new_mass)

    def get_state(self) -> dict[str, Any]:
        masses = np.trim_zeros(self.tree.leaves, "b")
        return super().get_state() | {"masses": masses, "new_mass": self.new_mass}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.tree.set(np.arange(len(state["masses"])), state["masses"])
        self.new_mass = state["new_mass"]


@dataclass
class Prioritized(_TreeSampler):
    """Proportional prioritised replay (Schaul et al., 2016).

    A transition's mass is (error + `floor`) ** `alpha`; a new one gets the largest so far. Weights
    undo the bias to the power `beta`, which rises to 1 over `beta_steps`, and the largest in a
    batch is 1.
    """

    kind = "prioritized"
    alpha: Fraction = 0.6
    beta: Fraction = 0.4
    beta_steps: Count = 200_000
    floor: Positive = 1e-6

    def sample(self, size: int, filled: int, steps: int) -> tuple[Array, Array]:
        beta = self.beta + (1 - self.beta) * min(steps / self.beta_steps, 1.0)
        return _draw_by_mass(self.tree.nodes, self.tree.starts, size, beta, self.stream)

    def update(self, batch: Batch, errors: Array, losses: Array) -> None:
        nodes, starts = self.tree.nodes, self.tree.starts
        largest = _prioritize(nodes, starts, self.ready, batch.rows, errors, self.floor, self.alpha)
        self.new_mass = max(self.new_mass, largest)


@dataclass
class Threshold(_TreeSampler):
    """Replay only new transitions, deaths, and those whose last loss passed `threshold`.

    The rest stay stored, for their neighbours' stacks and returns, but have no mass. While fewer
    than a batch are eligible, sampling is uniform over all, and may make some eligible again.
    """

    kind = "threshold"
    threshold: NonNegative = 0.01

    def sample(self, size: int, filled: int, steps: int) -> tuple[Array, Array]:
        if self.tree.total < size:
            return _draw_uniform(self.ready, filled, size, self.stream)
        return _draw_by_mass(self.tree.nodes, self.tree.starts, size, 0.0, self.stream)

    def update(self, batch: Batch, errors: Array, losses: Array) -> None:
        eligible = (losses > self.threshold) | (batch.discount == 0)
        self.tree.set(batch.rows, (eligible & (self.ready[batch.rows] != 0)).astype(float))


def _draw_uniform(ready: Array, filled: int, size: int, stream: Array) -> tuple[Array, Array]:
    rows, weights = np.empty(size, np.int64), np.empty(size, np.float32)
    _fill_uniform(ready, filled, stream, rows, weights)
    return rows, weights


@lean_kernel
def _fill_uniform(ready: Array, filled: int, stream: Array, rows: Array, weights: Array) -> None:
    for index in range(len(rows)):
        row = int(uniform(stream, 0) * filled)
        while not ready[row]:
            row = int(uniform(stream, 0) * filled)
        rows[index], weights[index] = row, 1


@kernel
def _draw_by_mass(
    nodes: Array, starts: Array, size: int, beta: float, stream: Array
) -> tuple[Array, Array]:
    stratum = sum_tree.total(nodes) / size
    points = np.empty(size)
    for index in range(size):
        points[index] = (index + uniform(stream, 0)) * stratum
    rows = sum_tree.find(nodes, starts, points)
    least = np.inf
    for row in rows:
        least = min(least, nodes[starts[-1] + row])
    weights = np.empty(size, np.float32)
    for index, row in enumerate(rows):
        weights[index] = np.float32(least / nodes[starts[-1] + row]) ** np.float32(beta)
    return rows, weights


@kernel
def _exchange(nodes: Array, starts: Array, left: Array, came: Array, mass: float) -> None:
    sum_tree.assign(nodes, starts, left, np.zeros(len(left)))
    sum_tree.assign(nodes, starts, came, np.full(len(came), mass))


@kernel
def _prioritize(
    nodes: Array,
    starts: Array,
    ready: Array,
    rows: Array,
    errors: Array,
    floor: float,
    alpha: float,
) -> float:
    masses = np.empty(len(rows))
    for index, error in enumerate(errors):
        masses[index] = np.float32(abs(error) + floor) ** np.float32(alpha)
        masses[index] *= ready[rows[index]] != 0  # it may have left since it was sampled
    sum_tree.assign(nodes, starts, rows, masses)
    return float(masses.max())
