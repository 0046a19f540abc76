"""Many runs of one config: seeds, grids and searches, on this machine or a Ray cluster."""

from dqnkit.experiments.sweep.driver import sweep
from dqnkit.experiments.sweep.ledger import Ledger, Trial
from dqnkit.experiments.sweep.space import Range, parse_space

__all__ = ["Ledger", "Range", "Trial", "parse_space", "sweep"]
