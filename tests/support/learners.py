"""Learners on either backend, and random batches for them."""

from unittest import mock

import numpy as np
from gymnasium import spaces

import dqnkit as dq
from dqnkit.backends.dense import DenseBackend
from dqnkit.spaces.encoding import Encoder

VECTORS = spaces.Box(-9, 9, (5,))


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def learner_on(backend, space=VECTORS, **settings):
    """Autograd gets torch's optimiser, so that it shares no arithmetic with the dense backend.

    Adam gets a large epsilon, or it would blow the rounding of a tiny gradient up.
    """
    usual = {"optimizer": dq.Adam(eps=1e-3), "device": "cpu", "precision": "float32"}
    with (
        mock.patch.object(DenseBackend, "takes", lambda _: backend == "dense"),
        mock.patch("dqnkit.backends.torch_optimizers.FEW_PARAMETERS", 0),
    ):
        learner = dq.Learner(space, spaces.Discrete(3), **usual | settings)
    assert learner.backend.name == backend
    return learner


def random_inputs(rng, space=VECTORS, size=20, density=1.0):
    def fill(blank):
        is_byte = blank.dtype == np.uint8
        values = rng.integers(256, size=blank.shape) if is_byte else rng.normal(size=blank.shape)
        return (values * (rng.random(blank.shape) < density)).astype(blank.dtype)

    blank = Encoder(space).blank_inputs(size)
    return {k: fill(v) for k, v in blank.items()} if isinstance(blank, dict) else fill(blank)


def random_batch(rng, space=VECTORS, size=20, density=1.0):
    obs, after = (random_inputs(rng, space, size, density) for _ in range(2))
    reward, discount, weight = rng.random((3, size), np.float32)
    action, mask = rng.integers(3, size=size), np.ones((size, 3), bool)
    return dq.Batch(obs, action, reward, discount, after, mask, mask, weight, np.arange(size))
