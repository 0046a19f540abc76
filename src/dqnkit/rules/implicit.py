"""IQN: quantiles at any level, which is an input of the network (Dabney et al., 2018)."""

from dataclasses import dataclass

from dqnkit.rules.quantile import Quantile
from dqnkit.settings.validation import Count


@dataclass
class Implicit(Quantile):
    """The loss of `Quantile`, at levels that are drawn anew for each transition.

    Targets and Q-values take as many evenly spaced levels. It needs a built-in network.
    """

    kind = "implicit"
    quantiles: Count = 8
