"""Summaries over seeds: the interquartile mean, with bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqnkit.kernels import Array

RESAMPLES = 1000
POINTS = 100  # in a curve, at most


class Estimate(NamedTuple):
    """An interquartile mean, and its 95% interval."""

    middle: Array
    low: Array
    high: Array


def interquartile_mean(values: Array) -> Array:
    """Along the last axis: the mean without the lowest and the highest quarter, rounded down."""
    count = values.shape[-1]
    return np.asarray(np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1))


def estimate(values: Array) -> Estimate:
    """Seeds lie along the last axis. The same values always give the same interval."""
    count, middle = values.shape[-1], interquartile_mean(values)
    if count == 1:
        return Estimate(middle, middle, middle)
    picks = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    resampled = interquartile_mean(np.sort(values)[..., picks])
    return Estimate(middle, *np.percentile(resampled, [2.5, 97.5], axis=-1))


def binned(x: Array, y: Array) -> tuple[Array, Array]:
    """The finite points, or if there are many, their means in equal stretches of `x`."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if len(x) <= POINTS:
        return x, y
    bins = np.searchsorted(np.linspace(x.min(), x.max(), POINTS + 1)[1:-1], x)
    counts = np.bincount(bins)
    x, y = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (x, y))
    return x, y


def curve(seeds: Sequence[tuple[Array, Array]]) -> tuple[Array, Estimate] | None:
    """One curve from each seed's (x, y). None if there is no point yet.

    A seed that has stopped keeps its last value. Dropping it would leave only the slow learners.
    """
    lines = [line for line in (binned(x, y) for x, y in seeds) if len(line[0])]
    if not lines:
        return None
    grid = np.unique(np.concatenate([x for x, _ in lines]))
    grid = grid[grid >= max(x[0] for x, _ in lines)]
    if len(grid) > POINTS:
        grid = np.linspace(grid[0], grid[-1], POINTS)
    return grid, estimate(np.stack([np.interp(grid, x, y) for x, y in lines], axis=-1))
