"""The multilayer perceptron."""

from collections.abc import Sequence

from torch import Tensor, nn

from dqnkit.networks.layers import Head, NetworkOptions, Rescale


class MLP(nn.Module):
    def __init__(self, rescale: Rescale, hidden: Sequence[int], options: NetworkOptions) -> None:
        super().__init__()
        self.rescale, inputs = rescale, len(rescale.shift)
        self.body = options.hidden_layers(inputs, hidden)
        self.head = Head([inputs, *hidden][-1], options)

    def forward(self, vector: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.body(self.rescale(vector)))
        return outputs
