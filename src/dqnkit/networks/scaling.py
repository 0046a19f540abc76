"""Reads and moves a built-in network's fixed scales. The layer beside each can make up for it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dqnkit.kernels import Array
from dqnkit.spaces.encoding import VECTOR

if TYPE_CHECKING:
    from torch import nn


class Scales:
    """A view of one network. Change it inside `Backend.edit`, which does the same to the target."""

    def __init__(self, network: "nn.Module") -> None:
        self.network: Any = network

    def can_move(self, name: str | None) -> bool:
        """Not beside a frozen layer. `name` is an input's, or None for the outputs."""
        return all(parameter.requires_grad for parameter in self._layer(name).parameters())

    def of_vector(self, columns: Array) -> tuple[Array, Array, float]:
        """The shifts and gains of some columns, and the limit."""
        rescale = self.network.rescale
        shift, gain = (
            buffer.numpy(force=True)[columns] for buffer in (rescale.shift, rescale.gain)
        )
        return shift.astype(float), gain.astype(float), float(rescale.limit)

    def of_image(self, name: str) -> tuple[Array, float]:
        layer = self._layer(name)
        return layer.shift.numpy(force=True).copy(), float(layer.scale)

    def of_outputs(self) -> float:
        return float(self.network.head.scale)

    def set_limit(self, limit: float) -> None:
        if self.network.rescale is not None:
            self.network.rescale.limit.fill_(limit)

    def move_vector(self, columns: Array, shift: Array, gain: Array, keeps: Array) -> None:
        """Where a column `keeps` its effect, the first layer undoes the move."""
        rescale, layer = self.network.rescale, self._layer(VECTOR)
        old_shift, old_gain, _ = self.of_vector(columns)
        rescale.shift[columns] = rescale.shift.new_tensor(shift)
        rescale.gain[columns] = rescale.gain.new_tensor(gain)
        shift, gain, _ = self.of_vector(columns)  # as they were rounded
        offsets = layer.weight.new_tensor(np.where(keeps, (shift - old_shift) * old_gain, 0))
        ratios = layer.weight.new_tensor(np.where(keeps, old_gain / gain, 1))
        own = layer.in_features - len(rescale.shift) + columns  # after the images' features
        layer.bias += (layer.weight[:, own] * offsets).sum(dim=1)
        for matrix in layer.parameters():
            if matrix.ndim == 2:  # a noisy layer has two
                matrix[:, own] *= ratios

    def move_image(self, name: str, shift: Array, scale: float, keeps: bool) -> None:
        layer = self._layer(name)
        if keeps:
            layer.weight *= float(layer.scale) / scale
        layer.shift.copy_(layer.shift.new_tensor(shift))
        layer.scale.fill_(scale)

    def move_outputs(self, scale: float, keeps: bool) -> None:
        if keeps:
            for parameter in self._layer(None).parameters():
                parameter *= self.of_outputs() / scale
        self.network.head.scale.fill_(scale)

    def _layer(self, name: str | None) -> Any:
        network = self.network
        if name in (None, VECTOR):
            return network.body[0] if name and len(network.body) else network.head.linear
        return network.torsos[network.names.index(name)][0]
