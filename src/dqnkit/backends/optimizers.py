"""The optimisers that both backends have. Their arithmetic is torch's."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from dqnkit.settings.validation import Component, Positive

Decay = Annotated[float, Field(ge=0, lt=1)]
TINY_MOMENT = 1e-30  # smaller moments are zeroed before they turn denormal, and slow


class Optimizer(Component):
    """An optimiser's settings, apart from its rate."""


@dataclass
class Adam(Optimizer):
    """As `torch.optim.Adam`."""

    kind = "adam"
    beta1: Decay = 0.9
    beta2: Decay = 0.999
    eps: Positive = 1e-8


@dataclass
class RMSProp(Optimizer):
    """As `torch.optim.RMSprop`, without momentum."""

    kind = "rmsprop"
    alpha: Decay = 0.99
    eps: Positive = 1e-8
