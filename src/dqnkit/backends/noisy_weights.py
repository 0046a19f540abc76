"""The weights of noisy layers, worked out whenever the noise or the parameters change."""

import numpy as np

from dqnkit.backends import routines
from dqnkit.backends.flat import Weights
from dqnkit.backends.program import Stage, shares, zeros
from dqnkit.kernels import Array

COST = 8  # of one weight, in a product's multiplications


class NoisyWeights:
    """`weights` is a network's `parameters`, but with mean + sigma × noise in its noisy layers."""

    def __init__(self, parameters: Weights, noise: Array, places: dict[str, slice]) -> None:
        self.parameters = parameters
        self.factors: dict[str, tuple[Array, Array]] = {}  # a weight's noise is their outer product
        for layer, place in places.items():
            before, after = np.split(noise[place], [len(parameters[f"{layer}.weight"])])
            self.factors[f"{layer}.weight"] = before, after
            self.factors[f"{layer}.bias"] = np.ones(1, np.float32), after
        self.weights = parameters | {name: zeros(*parameters[name].shape) for name in self.factors}

    def refresh(self) -> Stage:
        sigmas = {name: self.parameters[f"{name}_sigma"] for name in self.factors}
        return self._perturb(self.parameters, sigmas, self.weights)

    def backward(self, gradient: Weights) -> Stage:
        """A mean has the gradient of its weight, and a sigma has that times its noise."""
        return self._perturb({}, gradient, {n: gradient[f"{n}_sigma"] for n in self.factors})

    def _perturb(self, means: Weights, sigmas: Weights, results: Weights) -> Stage:
        count = len(shares(sum(results[name].size for name in self.factors), COST))
        stage: Stage = [[] for _ in range(count)]
        for name, (before, after) in self.factors.items():
            width = len(after)
            for index, job in enumerate(stage):
                rows = slice(len(before) * index // count, len(before) * (index + 1) // count)
                sigma, result = (each[name].reshape(-1, width)[rows] for each in (sigmas, results))
                mean = means[name].reshape(-1, width)[rows] if means else zeros(width)
                sizes = len(result), width, width if means else 0
                job.append(routines.perturb(mean, sigma, before[rows], after, result, *sizes))
        return stage
