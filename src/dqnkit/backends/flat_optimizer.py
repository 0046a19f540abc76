"""Gradient clipping, and Adam or RMSProp, compiled. Gradients and moments are flat vectors."""

import math

import numpy as np

from dqnkit.backends.backend import Moments, decays
from dqnkit.backends.flat import Layout, Weights
from dqnkit.backends.optimizers import TINY_MOMENT, Adam, RMSProp
from dqnkit.backends.program import LINE, Job, Program, routine, shares, zeros
from dqnkit.backends.routines import ZERO
from dqnkit.backends.threads import MOST_THREADS
from dqnkit.backends.vectors import Pointer

COST = 32  # of one parameter's step, in a product's multiplications
# The entries of `settings`. The last is a result.
LR, MAX_NORM, WEIGHT_DECAY, BETA1, BETA2, EPS, NORM = range(7)


class FlatOptimizer:
    """As in torch, each parameter counts its own steps, and a frozen one is left out."""

    def __init__(self, settings: Adam | RMSProp, layout: Layout) -> None:
        self.layout = layout
        self.gradient, self.means, self.squares = (zeros(layout.size) for _ in range(3))
        self.steps = np.zeros(len(layout.places), np.int64)
        self.settings = np.zeros(NORM + 1)
        self.settings[EPS] = settings.eps
        self.is_adam = isinstance(settings, Adam)
        if isinstance(settings, Adam):
            self.settings[[BETA1, BETA2]] = settings.beta1, settings.beta2
            self.moments = {"exp_avg": self.means, "exp_avg_sq": self.squares}
        else:
            self.settings[BETA2] = settings.alpha
            self.moments = {"square_avg": self.squares}

    def train(self, parameters: Weights, most_jobs: int = MOST_THREADS) -> None:
        """Record the step for these parameters, and no others. This comes before the first one."""
        names, places = list(self.layout.places), self.layout.places
        self._is_trained = np.array([name in parameters for name in names], np.int64)
        parts = shares(self.layout.size, COST, most_jobs, LINE)
        pieces = [
            (job, name, max(share.start, place.start), min(share.stop, place.stop))
            for job, share in enumerate(parts)
            for name, place in places.items()
            if name in parameters and share.start < place.stop and place.start < share.stop
        ]
        sums = zeros(len(pieces))
        measure: list[Job] = [[] for _ in parts]
        move: list[Job] = [[] for _ in parts]
        for number, (job, name, start, stop) in enumerate(pieces):
            weights = parameters[name].reshape(-1)[start - places[name].start :]
            arrays = self.gradient[start:], weights, self.means[start:], self.squares[start:]
            measure[job].append(_sum_squares(arrays[0], stop - start, sums[number:]))
            common = self.steps[names.index(name) :], self.is_adam, sums, len(sums), self.settings
            move[job].append(
                _step(*arrays, stop - start, *common, decays(name, parameters[name].ndim))
            )
        self._program, self.settings[NORM] = Program([measure, move]), 0

    def step(self, lr: float, max_norm: float | None, weight_decay: float) -> bool:
        settings = self.settings
        settings[LR], settings[MAX_NORM] = lr, max_norm or math.inf
        settings[WEIGHT_DECAY] = weight_decay
        self._program.run()
        if is_finite := math.isfinite(settings[NORM]):
            self.steps += self._is_trained
        return is_finite

    def restart(self) -> None:
        self.means[:] = self.squares[:] = self.steps[:] = 0

    def get_moments(self) -> Moments:
        views = {kind: self.layout.split_as_in_torch(each) for kind, each in self.moments.items()}
        return {
            name: {kind: views[kind][name] for kind in views} | {"step": np.array(float(steps))}
            for name, steps in zip(self.layout.places, self.steps, strict=True)
        }

    def set_moments(self, moments: Moments) -> None:
        self.restart()
        for index, (name, views) in enumerate(self.get_moments().items()):
            if name in moments:
                self.steps[index] = moments[name]["step"]
                for kind in self.moments:
                    views[kind][...] = moments[name][kind]


@routine
def _sum_squares(gradient: Pointer, count: int, result: Pointer) -> None:
    total = ZERO
    for i in range(count):
        total += gradient[i] * gradient[i]
    result[0] = total


@routine
def _step(
    gradient: Pointer, parameters: Pointer, means: Pointer, squares: Pointer, count: int,
    steps: Pointer, is_adam: int, sums: Pointer, pieces: int, settings: Pointer, is_decayed: int,
) -> None:  # fmt: skip
    """RMSProp is Adam with a `beta1` of 0 and no corrections. Does nothing if the norm of the
    whole gradient, whose pieces' squares are in `sums`, is not finite."""
    total = ZERO
    for piece in range(pieces):
        total += sums[piece]
    settings[NORM] = norm = math.sqrt(total)
    if not norm < math.inf:
        return
    clip = np.float32(min(1.0, settings[MAX_NORM] / (norm + 1e-6)))
    beta1, beta2, step = settings[BETA1], settings[BETA2], float(steps[0] + 1)
    rate = np.float32(settings[LR] / (1 - beta1**step))
    correction = np.float32(1 / math.sqrt(1 - beta2**step) if is_adam else 1.0)
    pull1, pull2 = np.float32(1 - beta1), np.float32(1 - beta2)
    eps, tiny = np.float32(settings[EPS]), np.float32(TINY_MOMENT)
    kept = np.float32(1 - settings[LR] * settings[WEIGHT_DECAY] * is_decayed)
    for i in range(count):
        slope = gradient[i] * clip
        mean = means[i] + pull1 * (slope - means[i])
        square = squares[i] + pull2 * (slope * slope - squares[i])
        means[i] = mean if abs(mean) > tiny else ZERO
        squares[i] = square if square > tiny else ZERO
        parameters[i] = kept * parameters[i] - rate * mean / (np.sqrt(square) * correction + eps)
