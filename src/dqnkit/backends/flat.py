"""A network's parameters as views of one flat vector."""

from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from dqnkit.backends.program import LINE, zeros
from dqnkit.kernels import Array

Weights: TypeAlias = dict[str, Array]  # by torch's names, in the order of axes that products need

# From torch's axes: a matrix is kept as (inputs, outputs), and a convolution's filters as
# (height, width, channels, filters), which is the matrix that a patch is multiplied by.
_AXES = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}


class Layout:
    """Where each parameter lies in a vector. Gradients and moments lie in the same way."""

    def __init__(self, module: nn.Module, prefix: str = "", for_products: bool = True) -> None:
        self.for_products = for_products
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.places: dict[str, slice] = {}
        self.size = 0
        for name, parameter in module.named_parameters(prefix):
            axes = _AXES[parameter.ndim] if for_products else range(parameter.ndim)
            self.shapes[name] = tuple(parameter.shape[axis] for axis in axes)
            self.places[name] = slice(self.size, self.size + parameter.numel())
            self.size += -(-parameter.numel() // LINE) * LINE

    def split(self, vector: Array) -> Weights:
        return {
            name: vector[self.places[name]].reshape(shape) for name, shape in self.shapes.items()
        }

    def split_as_in_torch(self, vector: Array) -> Weights:
        return {
            name: array.transpose(np.argsort(_AXES[array.ndim])) if self.for_products else array
            for name, array in self.split(vector).items()
        }


class FlatNetwork:
    """Moves a module's parameters into `vector`, and leaves the module views of it.

    So the module stays the only definition of the network. `weights` has its buffers too.
    """

    def __init__(self, module: nn.Module, layout: Layout) -> None:
        self.vector = zeros(layout.size)
        self.buffers = {name: buffer.numpy() for name, buffer in module.named_buffers()}
        self.weights = layout.split(self.vector) | self.buffers
        self._homes = layout.split_as_in_torch(self.vector) | self.buffers
        self._tensors = module.state_dict(keep_vars=True)
        self._addresses: list[int] = []
        self.gather()

    def gather(self) -> None:
        """Take in any tensor that was given other memory, as by `parameter.data = values`."""
        if list(map(Tensor.data_ptr, self._tensors.values())) != self._addresses:
            values = {name: tensor.detach().clone() for name, tensor in self._tensors.items()}
            for name, tensor in self._tensors.items():
                tensor.data = torch.from_numpy(self._homes[name]).copy_(values[name])
            self._addresses = list(map(Tensor.data_ptr, self._tensors.values()))
