"""The dense backend against autograd."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium import spaces
from learners import VECTORS, learner_on, pixels, random_batch, random_inputs
from torch import nn
from toys import assert_same

import dqnkit as dq
from dqnkit.backends import routines
from dqnkit.backends.program import MARGIN, Program, zeros
from dqnkit.errors import SettingError

MIXED = spaces.Dict(a=pixels(14, 15, 1), b=spaces.Box(0, 1, (7, 7, 3)), c=spaces.Box(0, 1, (3,)))
FIXED = {"rescale.shift": 0.3, "rescale.gain": 1.5, "rescale.limit": 2, "head.scale": 2}


def pair(space=VECTORS, shift=0.0, **settings):
    def set_scales(network):
        for name, buffer in network.named_buffers():
            if name in FIXED or name.endswith("0.shift"):
                buffer.fill_(FIXED.get(name, shift))

    learners = [learner_on(name, space, **settings) for name in ("dense", "autograd")]
    for learner in learners:
        learner.backend.edit(set_scales)
    return learners


def assert_learn_alike(learners, space, size=20, density=1.0, steps=4):
    dense, autograd = learners
    rng = np.random.default_rng(0)
    for step in range(steps):
        batch = random_batch(rng, space, size, density)
        ours, theirs = (learner.update(batch, 3e-3) for learner in learners)
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-5)
        if step == 0 and not dense.max_grad_norm:  # which autograd applies in place
            optimizer = dense.backend.optimizer
            gradient = optimizer.layout.split_as_in_torch(optimizer.gradient)
            for name, parameter in autograd.network.named_parameters():
                np.testing.assert_allclose(gradient[name], parameter.grad, 1e-3, 2e-6, err_msg=name)
        for learner in learners:
            learner.move_target(1 if step == 2 else 0.3)
    for noisy in (True, False):
        ours, theirs = (learner.backend.predict(batch.obs, noisy) for learner in learners)
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
    obs = batch.obs
    obs = {k: torch.tensor(v) for k, v in obs.items()} if space is MIXED else torch.tensor(obs)
    np.testing.assert_allclose(ours.ravel(), dense.network(obs).detach().ravel(), atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": [16, 9], "dueling": False, "double": False},
        {"hidden": [], "dueling": False},
        {"hidden": [7, 1, 9], "layer_norm": True, "max_grad_norm": 0.05},
        {"hidden": [16], "has_target": False, "optimizer": dq.RMSProp(eps=1e-3)},
        {"hidden": [16, 9], "noisy": True, "rule": dq.Quantile(5)},
        {"hidden": [16], "noisy": True, "has_target": False},
        {"hidden": [16, 9], "noisy": True, "layer_norm": True, "rule": dq.Categorical(-2, 2, 7)},
        {"hidden": [700, 500], "noisy": True},
        {"hidden": [16, 9], "noisy": True, "layer_norm": True, "rule": dq.Implicit(5)},
        {"hidden": [16], "dueling": False, "rule": dq.Implicit(1), "munchausen": True},
        {"hidden": [200, 90], "double": False, "rule": dq.Implicit()},
    ],
    ids=str,
)
def test_mlps(settings):
    assert_learn_alike(pair(**{"layer_norm": False} | settings), VECTORS)


@pytest.mark.parametrize("density", [0.02, 1])
@pytest.mark.parametrize(
    ("space", "size", "settings"),
    [
        (spaces.Box(-9, 9, (100,)), 20, {}),
        (spaces.MultiBinary(70), 70, {"hidden": [8]}),
        (spaces.Box(0, 1, (10, 10, 4), bool), 70, {}),
        (spaces.Box(-9, 9, (7, 9, 3), np.int16), 5, {"shift": 0.25, "hidden": []}),
        (pixels(17, 14, 3), 21, {"shift": 3, "dueling": False}),
        (pixels(25, 31, 2), 9, {"noisy": True, "rule": dq.Quantile(5)}),
        (spaces.Box(0, 1, (24, 24, 1)), 1, {"shift": -0.5}),
        (pixels(66, 71, 1), 3, {"network": "small"}),
        (pixels(45, 38, 3), 11, {"network": "nature", "hidden": [40], "double": False}),
        (MIXED, 13, {"noisy": True}),
        (MIXED, 6, {"network": "impala", "rule": dq.Implicit(3)}),
        (pixels(21, 30, 2), 5, {"network": "impala"}),
        (pixels(5, 6, 1), 3, {"network": "impala"}),
    ],
)
def test_cnns_and_nearly_empty_inputs(space, size, settings, density):
    assert_learn_alike(pair(space, **settings), space, size, density, steps=3)


@pytest.mark.parametrize("space", [VECTORS, MIXED])
@pytest.mark.parametrize("source", [0, 1])
def test_either_backend_goes_on_from_the_others_state(source, space):
    learners = pair(space, hidden=[8], noisy=True)
    batch = random_batch(np.random.default_rng(0), space)
    for _ in range(3):
        learners[source].update(batch)
    giver, taker = learners[source].backend, learners[1 - source].backend
    taker.set_weights(giver.get_weights())
    taker.set_state(giver.get_state())
    for learner in learners:
        learner.update(batch, 0.01)
    np.testing.assert_allclose(*(each.backend.predict(batch.obs) for each in learners), atol=1e-5)


def test_a_copy_learns_as_the_original_does():
    learner, batch = learner_on("dense", MIXED), random_batch(np.random.default_rng(0), MIXED)
    learner.update(batch)
    twin = copy.deepcopy(learner)
    assert_same(learner.update(batch), twin.update(batch))
    assert_same(learner.backend.get_weights(), twin.backend.get_weights())


def test_a_prediction_does_not_depend_on_its_batch_or_on_other_threads():
    backend = learner_on("dense", pixels(10, 10, 4)).backend
    boards = random_inputs(np.random.default_rng(0), pixels(10, 10, 4), 400, 0.1)
    with ThreadPoolExecutor(4) as pool:
        alone = np.concatenate(list(pool.map(backend.predict, boards[:, None])))
    assert np.array_equal(backend.predict(boards), alone)
    assert np.array_equal(backend.predict(boards[::-2].astype(float)), alone[::-2])
    assert backend.predict(boards[:0]).shape == (0, 3, 1)


def test_weights_that_are_given_new_memory_stay_live():
    learners = pair(MIXED)
    for learner in learners:
        vector = torch.cat([p.detach().flatten() for p in learner.network.parameters()])
        nn.utils.vector_to_parameters(vector * 0.5, learner.network.parameters())
    assert_learn_alike(learners, MIXED, steps=2)


def test_inputs_of_another_size_are_refused():
    backend = learner_on("dense").backend
    with pytest.raises(SettingError, match=r"takes 2 × 5 numbers, not the shape \(2, 6\)"):
        backend.predict(np.zeros((2, 6), np.float32))
    with pytest.raises(SettingError, match=r"not the shape \(3, 5\)"):
        backend.forward(np.zeros((4, 5)), np.zeros((3, 5)), True)
    with pytest.raises(SettingError, match=r"1 × 4 × 9 × 8 numbers, not the shape \(1, 4, 8, 9\)"):
        learner_on("dense", pixels(9, 8, 4)).backend.predict(np.zeros((1, 4, 8, 9)))
    with pytest.raises(SettingError, match=r"the inputs \['a', 'b', 'vector'\], not \['a'\]"):
        learner_on("dense", MIXED).backend.predict({"a": np.zeros((1, 1, 14, 15))})


def test_a_pixel_at_the_end_of_float32_overflows_nothing():
    space = spaces.Box(0, 1, (16, 16, 1))
    batch = random_batch(np.random.default_rng(0), space)
    batch.obs[0, 0, 3, 4], batch.next_obs[1, 0, 9, 9] = 3e38, -3e38
    ours, theirs = (learner.update(batch) for learner in pair(space))
    assert np.isfinite(ours).all()
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)


def test_rounding_does_not_depend_on_where_arrays_lie():
    def normalized(values, gap):
        """With the kept values as near after the hidden ones as `zeros` could put them, or far."""
        room, width = zeros(4096), len(values)
        hidden, kept = room[:width], room[width + gap :]
        hidden[:] = values
        gain = np.ones(width, np.float32)
        Program(
            [[[routines.normalize(hidden, gain, zeros(width), kept, zeros(1), 1, width)]]]
        ).run()
        return hidden.tobytes()

    for values in np.random.default_rng(0).standard_normal((20, 32), np.float32):
        assert normalized(values, MARGIN) == normalized(values, 2048)
    floats = zeros(32)
    before = floats.ctypes.data - floats.base.ctypes.data
    assert min(before, floats.base.nbytes - before - floats.nbytes) >= 4 * MARGIN
