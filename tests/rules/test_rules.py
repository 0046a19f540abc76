"""Each rule against hand-worked tables, and against a slow torch version."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import dqnkit as dq
from dqnkit.learning.deep import _apply_weights
from dqnkit.rules.rule import best_actions


def f32(values):
    return np.array(values, np.float32)


def batch_of(reward, discount, next_mask, action=None):
    action = np.zeros(len(reward), np.int64) if action is None else action
    mask = np.array(next_mask, bool)
    return dq.Batch(None, action, f32(reward), f32(discount), None, None, mask, None, None)


def compare(rule, online, chooser, target, batch):
    next_action = best_actions(rule.q_values(chooser), batch.next_mask)
    return rule.compare(online, target, next_action, batch)


def outputs_for(rule, values):
    """Outputs that put all belief on `values`."""
    values = f32([values])[:, :, None]
    if isinstance(rule, dq.Categorical):
        return f32(np.where(rule.support == values, 0, -100))
    return np.repeat(values, rule.outputs_per_action, axis=2)


def target_of(rule, chooser, target, reward=0, discount=0.5, mask=(1, 1)):
    """The one value at which the rule's gradient vanishes."""
    batch, outputs = (
        batch_of([reward], [discount], [mask]),
        [outputs_for(rule, v) for v in (chooser, target)],
    )
    pull = {
        value: abs(compare(rule, outputs_for(rule, [value, 0]), *outputs, batch)[1]).sum()
        for value in np.arange(0, 10, 0.5)
    }
    (found,) = [value for value, size in pull.items() if size < 1e-5]
    return found


RULES = [dq.Scalar(), dq.Scalar("huber"), dq.Categorical(0, 100, 201), dq.Quantile(4)]


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_hand_worked_targets(rule):
    assert target_of(rule, [10, 3], [10, 3], reward=1) == 6
    assert target_of(rule, [10, 3], [10, 3], reward=1, discount=0) == 1
    assert target_of(rule, [1, 2], [10, 5]) == 2.5  # double
    assert target_of(rule, [10, 5], [10, 5]) == 5  # plain
    assert target_of(rule, [1, 100], [1, 100], mask=[1, 0]) == 0.5
    for discount in (0, 0.5):
        assert target_of(rule, [1, 100], [1, 100], 2, discount, mask=[0, 0]) == 2


def test_weights_enter_the_loss_and_its_gradient():
    online, zeros = f32([[[3]], [[1]]]), np.zeros((2, 1, 1), np.float32)
    losses, gradient, errors = compare(
        dq.Scalar(), online, zeros, zeros, batch_of([0, 0], [0, 0], [[1], [1]])
    )
    assert _apply_weights(losses, gradient, f32([1, 1 / 3]), 1.0) == pytest.approx(4.667, abs=1e-3)
    np.testing.assert_allclose(gradient.ravel(), [3, 1 / 3], rtol=1e-6)
    assert errors.tolist() == [3, 1]


def slow_projection(rule, chooser, target, reward, discount, mask):
    support = torch.linspace(rule.v_min, rule.v_max, rule.atoms, dtype=torch.double)
    best = (chooser.softmax(1) @ support).masked_fill(~mask, -torch.inf).argmax()
    moved = (reward + discount * support).clamp(rule.v_min, rule.v_max)
    nearness = (1 - (moved - support[:, None]).abs() / (support[1] - support[0])).clamp(0, 1)
    return nearness @ target[best].softmax(0)


def slow_priority(rule, online, *others):
    if isinstance(rule, dq.Categorical):
        return F.kl_div(online.log_softmax(0), slow_projection(rule, *others), reduction="sum")
    if isinstance(rule, dq.Scalar):
        return slow_loss(dq.Scalar(), online, *others).sqrt()
    return slow_loss(rule, online, *others)


def slow_loss(rule, online, chooser, target, reward, discount, mask):
    """One transition's loss, from the papers' formulas. `online` is the taken action's row."""
    if isinstance(rule, dq.Categorical):
        projected = slow_projection(rule, chooser, target, reward, discount, mask)
        return -projected @ online.log_softmax(0)
    td_target = reward + discount * target[chooser.mean(1).masked_fill(~mask, -torch.inf).argmax()]
    if isinstance(rule, dq.Scalar):
        return (
            F.huber_loss(online, td_target, delta=rule.delta)
            if rule.delta
            else F.mse_loss(online, td_target)
        )
    total = 0
    for index, predicted in enumerate(online):
        level = (index + 0.5) / len(online)
        huber = F.huber_loss(
            predicted.expand_as(td_target), td_target, reduction="none", delta=rule.kappa
        )
        total += ((level - (td_target < predicted).double()).abs() * huber / rule.kappa).mean()
    return total


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(
    "rule",
    [dq.Scalar(), dq.Scalar(delta=0.7), dq.Categorical(-3, 4, 11), dq.Quantile(7, kappa=0.5)],
    ids=str,
)
def test_loss_gradient_and_priority_match_torch(rule, double):
    rng = np.random.default_rng(0)
    online, chooser, target = f32(rng.normal(0, 2, (3, 24, 3, rule.outputs_per_action)))
    chooser = chooser if double else target
    mask = rng.random((24, 3)) < 0.6
    mask[:, 1] = True
    batch = batch_of(rng.normal(0, 2, 24), rng.choice([0, 0.9], 24), mask, rng.integers(3, size=24))
    losses, gradient, errors = compare(rule, online, chooser, target, batch)

    leaf = torch.tensor(online, dtype=torch.double, requires_grad=True)
    others = [torch.tensor(x).double() for x in (chooser, target, batch.reward, batch.discount)]
    rows = [
        (rule, leaf[row, action], *(x[row] for x in others), torch.tensor(mask[row]))
        for row, action in enumerate(batch.action)
    ]
    priorities = torch.stack([slow_priority(*row) for row in rows])
    np.testing.assert_allclose(errors, priorities.detach(), rtol=1e-4, atol=1e-5)
    expected = torch.stack([slow_loss(*row) for row in rows])
    expected.sum().backward()
    np.testing.assert_allclose(losses, expected.detach(), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(gradient, leaf.grad, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 1, [0.2, 0.3, 0.5]),
        (1, 1, [0, 0.2, 0.8]),
        (1, 0, [0, 1, 0]),
        (2, 0, [0, 0, 1]),
        (50, 1, [0, 0, 1]),
        (-50, 1, [1, 0, 0]),
        (0.25, 0, [0.75, 0.25, 0]),
    ],
)
def test_categorical_keeps_its_mass_on_atoms_and_beyond_the_support(reward, discount, expected):
    target, flat = np.log(f32([[[0.2, 0.3, 0.5]]])), np.zeros((1, 1, 3), np.float32)
    _, gradient, _ = compare(
        dq.Categorical(0, 2, 3), flat, target, target, batch_of([reward], [discount], [[1]])
    )
    np.testing.assert_allclose(1 / 3 - gradient.ravel(), expected, atol=1e-6)
