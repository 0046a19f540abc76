"""CQL's loss against torch's autograd, and where it leaves Q-values for each rule."""

import numpy as np
import pytest
import torch

import dqnkit as dq
from dqnkit.errors import SettingError
from dqnkit.rules.conservative import Conservative, Imitation


def batch_of(actions, masks, rewards=None):
    size = len(actions)
    rewards = np.zeros(size, np.float32) if rewards is None else rewards
    nothing = np.zeros(size, np.float32)
    return dq.Batch(None, actions, rewards, nothing, None, masks, masks, nothing + 1, actions)


@pytest.mark.parametrize(("rule", "slope"), [(dq.Scalar(), 30), (dq.Quantile(8), 0.25)])
def test_the_loss_and_its_gradient(rule, slope):
    rng = np.random.default_rng(0)
    outputs = rng.normal(0, 50, (6, 3, rule.outputs_per_action)).astype(np.float32)
    actions, masks = np.arange(6) % 2, np.array([[True, True, row > 2] for row in range(6)])
    penalty = Conservative(rule, unit=30.0, weight=0.5)
    penalty.first_row, own = 1, np.ones(6, np.float32)
    losses, gradient, errors = penalty(
        outputs, (own, np.zeros_like(outputs), own), batch_of(actions, masks), None
    )
    tensor = torch.tensor(outputs, requires_grad=True)
    logits = (tensor.mean(dim=2) / 7.5).masked_fill(torch.tensor(~masks), -torch.inf)
    entropies = torch.nn.functional.cross_entropy(logits, torch.tensor(actions), reduction="none")
    expected = 0.5 * slope * 7.5 * entropies * (torch.arange(6) >= 1)
    expected.sum().backward()
    np.testing.assert_allclose(losses - 1, expected.detach(), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(gradient.sum(axis=2), tensor.grad.sum(dim=2), rtol=1e-4, atol=1e-5)
    assert errors.tolist() == [1] * 6  # priorities stay the TD errors


@pytest.mark.parametrize("rule", [dq.Scalar(), dq.Quantile(4), dq.Categorical(-8, 8, 17)])
@pytest.mark.parametrize("imitates", [False, True])
def test_where_the_values_settle(rule, imitates):
    """The log takes action 0 three times for a reward of 0, and action 1 once for 2."""
    rewards = np.array([0, 0, 0, 2], np.float32)
    batch = batch_of(np.array([0, 0, 0, 1]), np.ones((4, 3), bool), rewards)
    penalty = Imitation(rule, 1.0) if imitates else Conservative(rule, 1.0, 2.0)
    table = np.zeros((1, 3, rule.outputs_per_action), np.float32)
    for _ in range(400):
        outputs = table.repeat(4, axis=0)
        comparison = rule.compare(outputs, outputs, batch.action, batch)
        rate = 10 if isinstance(rule, dq.Categorical) else 0.5
        table -= rate * penalty(outputs, comparison, batch, None)[1].mean(axis=0)
    usual, better, never = rule.q_values(table)[0]
    assert never < min(usual, better) - 0.1
    assert usual - better == pytest.approx(np.log(3) / 4, abs=0.05) if imitates else better > usual


def test_a_rule_whose_gradient_is_unknown_is_refused():
    with pytest.raises(SettingError, match="rule: Loss cannot combine"):
        Conservative(dq.Loss(lambda *_: 0), 1.0, 1.0)
