"""The Impala encoder: a case worked by hand, and its files."""

import numpy as np
import pytest
import torch
from learners import learner_on, pixels
from torch import nn
from toys import Sampled, assert_same

import dqnkit as dq


def test_it_has_the_papers_layers():
    network = learner_on("dense", pixels(84, 84, 4), network="impala").network
    filters = [m.out_channels for m in network.modules() if isinstance(m, nn.Conv2d)]
    assert filters == [16] * 5 + [32] * 10
    assert network.body[0].weight.shape == (256, 11 * 11 * 32)


@pytest.mark.parametrize("backend", ["dense", "autograd"])
def test_filters_that_pass_one_channel_on_double_it_in_each_block(backend):
    space = pixels(8, 8, 1)
    learner = learner_on(backend, space, network="impala", hidden=[], dueling=False)
    with torch.no_grad():
        for parameter in learner.network.parameters():
            parameter.zero_()[(0, 0, 1, 1)[: parameter.ndim]] = parameter.ndim > 1
    image = np.full((1, 1, 8, 8), 10, np.uint8)
    image[0, 0, 7, 2] = 51  # 0.2 of the brightest, which three pools find and six blocks double
    np.testing.assert_allclose(learner.q_values(image), [[0.2 * 2**6, 0, 0]], 1e-6)


def test_it_resumes_exactly_and_exports(tmp_path):
    space = pixels(12, 9, 3)

    def new():
        return dq.DQN(Sampled(space), network="impala", batch_size=4, warmup=110, seed=0)

    new().learn(130).save(tmp_path)
    agent = dq.load(tmp_path, env=Sampled(space)).learn(20)
    assert_same(agent.core.q_function.get_weights(), new().learn(150).core.q_function.get_weights())
    session = pytest.importorskip("onnxruntime").InferenceSession
    agent.export(tmp_path / "policy.onnx")
    images = np.stack([space.sample() for _ in range(3)])
    (q_values,) = session(tmp_path / "policy.onnx").run(["q_values"], {"obs": images})
    np.testing.assert_allclose(q_values, agent.q_values(images), 1e-4, 1e-4)
