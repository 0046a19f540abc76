"""C51: a distribution of returns over fixed atoms (Bellemare et al., 2017)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from dqnkit.errors import SettingError
from dqnkit.kernels import Array, kernel
from dqnkit.replay.batch import Batch
from dqnkit.rules.rule import NO_ACTION, Comparison, Rule


@dataclass
class Categorical(Rule):
    """Outputs are logits over `atoms` returns, evenly spaced from `v_min` to `v_max`.

    The loss is the cross-entropy with the projected target. The error is their KL divergence.
    """

    kind = "categorical"
    v_min: float = -10.0
    v_max: float = 10.0
    atoms: Annotated[int, Field(ge=2)] = 51

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.v_min >= self.v_max:
            raise SettingError(f"v_min ({self.v_min}) must be below v_max ({self.v_max})")
        self.support = np.linspace(self.v_min, self.v_max, self.atoms, dtype=np.float32)

    @property
    def outputs_per_action(self) -> int:
        return self.atoms

    def slope(self, error: float) -> None:
        return None

    def q_values(self, outputs: Array) -> Array:
        return _means(_odds(outputs), self.support)

    def compare(self, online: Array, target: Array, next_action: Array, batch: Batch) -> Comparison:
        rows = np.arange(len(online))
        td_target = project(
            _odds(target[rows, next_action]),
            next_action,
            batch.reward,
            batch.discount,
            self.support,
        )
        logits = _below_peak(online[rows, batch.action])
        log_target = np.log(np.maximum(td_target, np.float32(1e-30)))
        return _cross_entropy(online, batch.action, logits, np.exp(logits), td_target, log_target)


def _odds(logits: Array) -> Array:
    """Softmax, short of dividing by the sum. numpy's `exp` is vectorised, and numba's is not."""
    shifted = _below_peak(logits.reshape(-1, logits.shape[-1]))
    return np.exp(shifted, out=shifted).reshape(logits.shape)


@kernel
def _below_peak(logits: Array) -> Array:
    shifted = np.empty_like(logits)
    for row in range(len(logits)):
        peak = logits[row, 0]
        for atom in range(logits.shape[1]):
            peak = logits[row, atom] if logits[row, atom] > peak else peak
        for atom in range(logits.shape[1]):
            gap = logits[row, atom] - peak
            shifted[row, atom] = np.float32(-50) if gap < -50 else gap  # no denormal odds
    return shifted


@kernel
def _means(odds: Array, support: Array) -> Array:
    means = np.empty(odds.shape[:2], np.float32)
    for row in range(odds.shape[0]):
        for action in range(odds.shape[1]):
            mass = moment = np.float32(0)
            for atom in range(len(support)):
                mass += odds[row, action, atom]
                moment += odds[row, action, atom] * support[atom]
            means[row, action] = moment / mass
    return means


@kernel
def project(
    odds: Array, next_action: Array, reward: Array, discount: Array, support: Array
) -> Array:
    """The distribution of `reward + discount × return`, shared out between the nearest atoms."""
    last = len(support) - 1
    per_unit = last / (support[-1] - support[0])
    projected = np.zeros_like(odds)
    for row in range(len(odds)):
        shrink = discount[row] if next_action[row] != NO_ACTION else 0.0
        total = odds[row].sum()
        for atom in range(last + 1):
            place = (reward[row] + shrink * support[atom] - support[0]) * per_unit
            place = min(max(place, 0.0), last)
            below = min(int(place), last - 1)
            mass = odds[row, atom] / total
            projected[row, below] += mass * (below + 1 - place)
            projected[row, below + 1] += mass * (place - below)
    return projected


@kernel
def _cross_entropy(
    online: Array, action: Array, logits: Array, odds: Array, td_target: Array, log_target: Array
) -> Comparison:
    losses, errors = np.empty(len(online), np.float32), np.empty(len(online), np.float32)
    gradient = np.zeros_like(online)
    for row in range(len(online)):
        total = odds[row].sum()
        loss, entropy = np.log(total), np.float32(0)
        for atom in range(logits.shape[1]):
            loss -= td_target[row, atom] * logits[row, atom]
            entropy -= td_target[row, atom] * log_target[row, atom]
        for atom in range(logits.shape[1]):  # apart, or the sums' order would hang on addresses
            gradient[row, action[row], atom] = odds[row, atom] / total - td_target[row, atom]
        losses[row], errors[row] = loss, abs(loss - entropy)
    return losses, gradient, errors
