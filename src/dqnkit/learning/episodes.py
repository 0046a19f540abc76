"""What the core remembers about the open episodes of one step batch."""

from typing import Any

import numpy as np

from dqnkit.learning.actor import Actor
from dqnkit.replay.ring import new_heads
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import StepBatch


class OpenEpisodes:
    """One row for each env of the batch. Whoever feeds the core holds these, and saves them.

    So any number of episodes may be open, and they may come in any order.
    """

    def __init__(self, batch: StepBatch, encoder: Encoder) -> None:
        size = len(batch.events)
        self.batch = batch
        self.actor = Actor(batch, encoder)
        self.totals = np.zeros((size, 2))  # the return and the length so far
        self.heads = new_heads(size)  # where the latest observation is in a ring ...
        self.cells = np.zeros(size, np.int64)  # ... or in a table

    def get_state(self) -> dict[str, Any]:
        return {"actor": self.actor.get_state(), "totals": self.totals, "heads": self.heads}

    def set_state(self, state: dict[str, Any]) -> None:
        """The core must then observe the batch with no events, to find its cells."""
        self.actor.set_state(state["actor"])
        self.totals[:], self.heads[:] = state["totals"], state["heads"]
