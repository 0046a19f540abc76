"""What a user freezes stays as it is."""

import copy

import numpy as np
import pytest
import torch
from learners import VECTORS, learner_on, pixels, random_batch
from torch import nn

import dqnkit as dq

BOARD = pixels(8, 8, 2)


def train(learner, space=VECTORS, updates=3):
    rng = np.random.default_rng(0)
    for _ in range(updates):
        learner.update(random_batch(rng, space), 0.01)
        learner.move_target(0.3)


def changed(before, module):
    return {n for n, value in module.state_dict().items() if not torch.equal(value, before[n])}


@pytest.mark.parametrize("backend", ["dense", "autograd"])
@pytest.mark.parametrize("part", ["torsos", "body.0", "body.1", "head", ""])
def test_layers_frozen_in_mid_training_stay(backend, part):
    learner = learner_on(backend, BOARD, noisy=True)
    train(learner, BOARD)
    learner.network.get_submodule(part).requires_grad_(False)
    before = copy.deepcopy(learner.network.state_dict())
    train(learner, BOARD)
    trained = {name for name, _ in learner.network.named_parameters() if not name.startswith(part)}
    assert changed(before, learner.network) == trained


def test_both_backends_clip_without_frozen_layers_and_start_thawed_ones_afresh():
    learners = [learner_on(name, BOARD, max_grad_norm=0.01) for name in ("dense", "autograd")]
    for learner in learners:
        for is_trained in (False, True):
            learner.network.torsos.requires_grad_(is_trained)
            train(learner, BOARD)
    ours, theirs = (learner.network.state_dict() for learner in learners)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)


class KeepsNormsStill(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[0].eval()
        return self


def squared(online, target, batch):
    return (online(batch.obs)[:, 0] - target(batch.next_obs)[:, 0] - batch.reward) ** 2


@pytest.mark.parametrize("rule", [dq.Scalar(), dq.Loss(squared)])
@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("whole_in_eval", [False, True])
def test_a_frozen_backbone_keeps_its_statistics(rule, is_late, whole_in_eval):
    backbone = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.BatchNorm1d(8, affine=False))
    network = nn.Sequential(backbone, nn.BatchNorm1d(8), nn.Linear(8, 3)).train(not whole_in_eval)
    backbone.requires_grad_(is_late)
    learner = learner_on("autograd", network=network, rule=rule)
    if is_late:
        train(learner)
        learner.move_target()
        backbone.requires_grad_(False)
    before = copy.deepcopy(network.state_dict())
    train(learner)
    for each in (network, learner.backend.target):
        assert changed(before, each) >= {"1.running_mean", "2.weight"}
        assert not [name for name in changed(before, each) if name.startswith("0.")]
    assert {module.training for module in network.modules()} == {not whole_in_eval}


@pytest.mark.parametrize("kind", [nn.Sequential, KeepsNormsStill])
def test_a_module_in_eval_mode_stays_so_while_its_weights_learn(kind):
    network = kind(nn.BatchNorm1d(5), nn.BatchNorm1d(5), nn.Linear(5, 3))
    learner = learner_on("autograd", network=network)
    if kind is nn.Sequential:
        network[0].eval()
    before = copy.deepcopy(network.state_dict())
    train(learner)
    moved = changed(before, network)
    assert "0.running_mean" not in moved and moved >= {"0.weight", "1.running_mean"}


def test_a_layer_that_starts_frozen_learns_once_it_is_thawed():
    network = nn.Sequential(nn.Linear(5, 8).requires_grad_(False), nn.Linear(8, 3))
    learner = learner_on("autograd", network=network, optimizer="adamw")
    before = copy.deepcopy(network.state_dict())
    train(learner)
    assert changed(before, network) == {"1.weight", "1.bias"}
    network.requires_grad_()
    train(learner)
    assert changed(before, network) == set(before)
