"""The layer that remembers."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

LONGEST = 200  # steps for which the slowest units hold a value, before they have learned


class Recurrent(nn.Module):
    """A GRU (Cho et al., 2014) over the features and the action before them.

    It gives the features too, beside its state, so what needs no memory need not pass through it.
    Units start with time scales from 1 to `LONGEST` steps (after Tallec and Ollivier, 2018).
    """

    def __init__(self, features: int, actions: int, width: int) -> None:
        super().__init__()
        self.gru, self.actions = nn.GRU(features + actions, width), actions
        with torch.no_grad():
            keeping = self.get_parameter("gru.bias_hh_l0")[width : 2 * width]
            keeping.copy_(torch.linspace(0, math.log(LONGEST), width).expm1().add(0.1).log())

    def forward(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The features joined with each row's new state, and those states."""
        actions, given, goes_on = memory.split([self.actions, self.gru.hidden_size, 1], dim=1)
        with torch.autocast(features.device.type, enabled=False):
            inputs = torch.cat([features.float(), actions], dim=1)
            if torch.compiler.is_compiling() or not goes_on.any():  # an export takes single steps
                states = torch.gru_cell(inputs, given, *self.gru.parameters())
            else:
                starts = (goes_on[:, 0] == 0).nonzero()[:, 0]
                sequences = list(inputs.tensor_split(starts[1:].cpu()))
                packed = rnn.pack_sequence(sequences, enforce_sorted=False)
                states = torch.cat(rnn.unpack_sequence(self.gru(packed, given[None, starts])[0]))
        return torch.cat([features, states], dim=1), states
