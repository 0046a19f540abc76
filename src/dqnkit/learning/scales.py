"""Fits a built-in network's input and output scales to what the replay holds."""

import numpy as np

from dqnkit.learning.learner import Learner
from dqnkit.replay.replay import Replay
from dqnkit.rules.categorical import Categorical
from dqnkit.spaces.encoding import Inputs
from dqnkit.spaces.step_batch import STEPPED

FEWEST_ROWS, MOST_ROWS = 100, 10_000  # fewer say too little, and more are not needed
MOST_BYTES = 2**22
CHECK_EVERY = 512  # updates
OUTGROWN = 8  # rewards this many times the output scale replace it


def fit_scales(learner: Learner, replay: Replay, updates: int) -> None:
    """Inputs are fitted once. The output scale is set by the first rewards, whenever they come.

    It follows rewards that outgrow it, as when the warm-up saw a step cost but never the goal.
    """
    if len(replay) < FEWEST_ROWS:
        return
    from dqnkit.networks import scaling  # imports torch

    backend = learner.backend
    if not updates:
        inputs = _some_inputs(replay)
        backend.edit(lambda network: scaling.fit_inputs(network, replay.encoder, inputs))
    size = _reward_size(replay)
    if not size or isinstance(learner.rule, Categorical):  # whose outputs are logits
        return
    scale, is_first = backend.online.head.scale.item(), learner.gain is None
    learner.gain = learner.gain or 1.0
    if updates and size < OUTGROWN * scale and not (is_first and size * OUTGROWN < scale):
        return
    keep_outputs = updates > 0 and size > scale
    backend.edit(lambda network: network.head.set_scale(size, keep_outputs))
    learner.gain = min(size, 1.0) ** -2
    if updates:
        backend.restart_optimizer()


def _reward_size(replay: Replay) -> float:
    """The mean size of the non-zero rewards, among rows spread over the ring."""
    filled = replay.ring.filled()
    rows = replay.ring.rows[: filled : filled // (10 * MOST_ROWS) + 1]
    paid = abs(rows["reward"][(rows["events"] & STEPPED != 0) & (rows["reward"] != 0)])
    return float(paid.mean()) if len(paid) else 0.0


def _some_inputs(replay: Replay) -> Inputs:
    """Stored observations, evenly spread. Unlike sampling, this changes nothing."""
    ready = np.flatnonzero(replay.ring.spans[: replay.ring.filled()])
    fitting = MOST_BYTES // (replay.encoder.depth * replay.encoder.frame_bytes)
    rows = ready[:: -(-len(ready) // min(max(fitting, FEWEST_ROWS), MOST_ROWS))]
    return replay.gather(rows, np.ones(len(rows), np.float32)).obs
