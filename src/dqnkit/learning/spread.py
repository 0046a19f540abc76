"""Where numbers lie and how far they spread, measured so that a few outliers do not count."""

import numpy as np

from dqnkit.kernels import Array, lean_kernel
from dqnkit.spaces.step_batch import STEPPED

TRIMMED = 0.01  # of a column's values, at each end
REACH = 0.98  # the share of the distances from the centre that a unit covers


def centre_and_unit(sample: Array) -> tuple[Array, Array]:
    """For each column: its middle value, and about how far the others reach. 0 if it is constant.

    A value that repeats counts once, so a missing-value code is one outlier however often it comes.
    """
    values = np.sort(sample.T.astype(np.float64), axis=1)
    columns, trimmed = np.arange(len(values)), int(TRIMMED * len(sample))
    low, high = values[:, trimmed, None], values[:, -1 - trimmed, None]
    is_rare = low == high  # it seldom moves, so its moves are all that there is to measure
    counts = is_rare | ((low <= values) & (values <= high))
    counts[:, 1:] &= values[:, 1:] != values[:, :-1]
    ranks = counts.cumsum(axis=1)
    middle = (2 * ranks >= ranks[:, -1:]).argmax(axis=1)
    centre = np.where(is_rare[:, 0], low[:, 0], values[columns, middle])
    distances = np.sort(np.where(counts, abs(values - centre[:, None]), np.inf), axis=1)
    others = ranks[:, -1] - 1  # the first distance is the centre's own
    return centre, distances[columns, np.where(others, 1 + REACH * (others - 1), 0).astype(int)]


@lean_kernel
def reward_sizes(rows: Array, rewards: Array) -> tuple[float, float]:
    """Of the non-zero rewards in a ring's rows: the mean size, and the third largest.

    In the mean, the two largest count as the third. With fewer than three, there is no third.
    """
    count, rest, first, second, third = 0, 0.0, 0.0, 0.0, 0.0
    for index, row in enumerate(rows):
        size = abs(float(rewards[index]))
        if size and row.events & STEPPED:
            count += 1
            if size > second:
                size, second, first = second, min(size, first), max(size, first)
            rest, third = rest + size, max(third, size)
    if count < 3:
        return second if second else first, np.inf
    return (rest + 2 * third) / count, third
