"""The extra inputs of a recurrent network. Its batch is whole sequences, laid end to end."""

import numpy as np

from dqnkit.kernels import Array
from dqnkit.spaces.encoding import Encoder, Inputs

# For each row: the action before it, as one flag for each action; a state; and a last flag.
# That is 1 where the row goes on from the row before, and 0 where it starts from the given state.
# A backend replaces each row's state with the one that the online network reaches there.
MEMORY = ".memory"
# If present: the rows whose outputs are wanted, in this order.
ROWS = ".rows"


def blank_memory(rows: int, actions: int, width: int) -> Array:
    """That of rows which each start an episode."""
    return np.zeros((rows, actions + width + 1), np.float32)


def with_memory(inputs: Inputs, encoder: Encoder, memory: Array) -> dict[str, Array]:
    named = inputs if isinstance(inputs, dict) else {next(iter(encoder.shapes)): inputs}
    return named | {MEMORY: memory}


def leave_states(inputs: Inputs, states: Array) -> None:
    assert isinstance(inputs, dict)
    inputs[MEMORY][:, -1 - states.shape[1] : -1] = states
