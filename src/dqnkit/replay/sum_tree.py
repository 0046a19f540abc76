"""A sum tree with eight children to a node, so that each level costs one cache line."""

import numpy as np

from dqnkit.kernels import Array, kernel

FAN = 8


class SumTree:
    """Draws leaves in proportion to their mass. Sums are redone from children, so never drift."""

    def __init__(self, size: int) -> None:
        widths = [-(-size // FAN) * FAN]
        while widths[0] > FAN:
            widths.insert(0, -(-widths[0] // FAN**2) * FAN)
        self.starts = np.cumsum([0, *widths[:-1]])  # of each level, from the top
        self.nodes = np.zeros(sum(widths))
        self.size = size

    @property
    def leaves(self) -> Array:
        return self.nodes[self.starts[-1] :][: self.size]

    @property
    def total(self) -> float:
        return total(self.nodes)

    def set(self, leaves: Array, masses: Array) -> None:
        assign(self.nodes, self.starts, leaves, masses)

    def find(self, points: Array) -> Array:
        return find(self.nodes, self.starts, points.astype(float))


@kernel
def total(nodes: Array) -> float:
    return float(nodes[:FAN].sum())


@kernel
def assign(nodes: Array, starts: Array, leaves: Array, masses: Array) -> None:
    for index, leaf in enumerate(leaves):
        nodes[starts[-1] + leaf] = masses[index]
    shift = 0
    for level in range(len(starts) - 1, 0, -1):
        shift += 3  # FAN is 2 ** 3
        for leaf in leaves:
            parent = leaf >> shift
            mass = 0.0
            for child in range(FAN):
                mass += nodes[starts[level] + parent * FAN + child]
            nodes[starts[level - 1] + parent] = mass


@kernel
def find(nodes: Array, starts: Array, points: Array) -> Array:
    """The leaf at each point of the cumulative mass; never an empty one. Uses up `points`."""
    found = np.zeros(len(points), np.int64)
    for start in starts:  # level by level, so that cache misses overlap
        for index in range(len(points)):
            first = found[index] * FAN
            before, chosen, skipped = 0.0, 0, 0.0
            for child in range(FAN):
                mass = nodes[start + first + child]
                if (mass > 0) & (before <= points[index]):
                    chosen, skipped = child, before
                before += mass
            points[index] -= skipped
            found[index] = first + chosen
    return found
