"""The multilayer perceptron."""

from collections.abc import Sequence

from torch import Tensor, nn

from dqnkit.networks.layers import Head, NetworkOptions, Rescale


class MLP(nn.Module):
    def __init__(self, rescale: Rescale, hidden: Sequence[int], design: NetworkOptions) -> None:
        super().__init__()
        self.rescale, inputs = rescale, len(rescale.shift)
        self.body = design.hidden_layers(inputs, hidden)
        self.head = Head([inputs, *hidden][-1], design)

    def forward(self, vector: Tensor) -> Tensor:
        return self.head(self.body(self.rescale(vector)))
