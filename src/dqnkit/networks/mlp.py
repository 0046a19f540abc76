"""The multilayer perceptron."""

from collections.abc import Sequence

from torch import Tensor

from dqnkit.networks.layers import BuiltIn, Head, NetworkOptions, Rescale
from dqnkit.spaces.encoding import VECTOR


class MLP(BuiltIn):
    def __init__(self, rescale: Rescale, hidden: Sequence[int], options: NetworkOptions) -> None:
        super().__init__()
        self.rescale, inputs = rescale, len(rescale.shift)
        self.body = options.hidden_layers(inputs, hidden)
        self.head = Head([inputs, *hidden][-1], options)

    def features(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        scaled: Tensor = self.rescale(inputs[VECTOR] if isinstance(inputs, dict) else inputs)
        return scaled
