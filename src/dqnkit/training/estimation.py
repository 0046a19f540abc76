"""What a policy is worth, going by a dataset alone: fitted Q evaluation (Le et al., 2019)."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from dqnkit.kernels import Array
from dqnkit.learning.actor import QFunction
from dqnkit.learning.deep import DeepCore
from dqnkit.learning.schedules import Linear
from dqnkit.learning.settings import DeepSettings
from dqnkit.replay.samplers import Uniform
from dqnkit.rules.conservative import TEMPERATURE
from dqnkit.rules.rule import best_actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.storage.datasets.dataset import GAP, TRUNCATED, Dataset
from dqnkit.storage.datasets.trees import Tree, take
from dqnkit.training.filling import reward_unit, rows_for
from dqnkit.training.offline import Offline, split
from dqnkit.training.playback import q_values_of
from dqnkit.training.players import ByFunction

# The index of a policy's action at each step's observation, and at each stretch's last one.
Choices: TypeAlias = Callable[[Dataset], tuple[Array, Array]]
UPDATES, FEWEST_IN_A_ROUND, IMITATION_UPDATES = 12_000, 20, 3000
TAIL, LONGEST = 0.02, 1000  # the horizon leaves out this share of the discounted weight
RARE = 0.1  # of an even share: an action that the log takes less often is not covered
MOST_STEPS = 500_000


@dataclass(frozen=True)
class Estimate:
    """Discounted returns over `horizon` steps, from the starts of held-out episodes."""

    value: float  # the policy's, as estimated
    log_value: float  # the log's own, as it happened
    uncovered: float  # the share of steps at which the log seldom or never does as the policy does
    horizon: int
    episodes: int

    def __str__(self) -> str:
        return (
            f"an estimate of {self.value:g}, where the log's own is {self.log_value:g}; the "
            f"policy leaves what the log covers on {self.uncovered:.0%} of steps"
        )


class Estimator:
    """Its networks are read on a `share` of the episodes, and learn the rest's raw rewards."""

    def __init__(
        self, encoder: Encoder, data: Dataset, share: float, gamma: float, seed: int = 0
    ) -> None:
        self.encoder, self.gamma, self.seed = encoder, gamma, seed
        self.training, self.held_out = map(_thinned, split(data, share))
        discounted = math.log(TAIL, gamma) if 0 < gamma < 1 else LONGEST if gamma else 1
        # Episodes that were stopped show a time limit, beyond which nothing counts.
        shown = data if self.held_out.terminated.all() else self.held_out
        limit = math.inf if shown.terminated.all() and gamma < 1 else shown.lengths.max()
        self.horizon = math.ceil(min(discounted, limit, LONGEST))

    def __call__(self, choices: Choices) -> Estimate:
        """Each round of updates makes Q the value of one more step under the policy.

        That is Q-learning in which a mask allows only the policy's own next action.
        """
        data, held_out = self.training, self.held_out
        every = np.arange(data.choices.count)
        masks, last_masks = (chosen[:, None] == every for chosen in choices(data))
        in_a_round = max(UPDATES // self.horizon, FEWEST_IN_A_ROUND)
        followed = replace(data, masks=masks, last_masks=last_masks)
        core = self._fitted(followed, 0.0, self.horizon * in_a_round, in_a_round)
        chosen = choices(held_out)[0]
        firsts = held_out.lengths.cumsum() - held_out.lengths
        values = q_values_of(held_out, self.encoder, core.q_function)[0]
        return Estimate(
            float(values[firsts, chosen[firsts]].mean(dtype=float)),
            log_value(held_out, self.gamma, self.horizon),
            float(1 - self._covered[np.arange(len(chosen)), chosen].mean()),
            self.horizon,
            held_out.episodes,
        )

    @functools.cached_property
    def _covered(self) -> Array:
        """For each held-out step and action: whether an imitation of the log would take it."""
        imitation = self._fitted(self.training, None, IMITATION_UPDATES, IMITATION_UPDATES)
        logits = q_values_of(self.held_out, self.encoder, imitation.q_function)[0]
        logits /= TEMPERATURE * reward_unit(imitation.replay)
        allowed = (
            np.ones(logits.shape, bool) if self.held_out.masks is None else self.held_out.masks
        )
        logits = np.where(allowed, logits, -np.inf)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(odds >= RARE * odds.mean(axis=1, keepdims=True, where=allowed))

    def _fitted(
        self, data: Dataset, conservatism: float | None, updates: int, target_every: int
    ) -> DeepCore:
        settings = DeepSettings(
            gamma=self.gamma, seed=self.seed, double=False, n_step=1, warmup=0, train_every=1,
            target_every=target_every, lr=Linear(1e-3, 1e-4, updates),
            replay=Uniform(max(rows_for(data), 64)), batch_size=64,
        )  # fmt: skip
        offline = Offline(DeepCore(self.encoder, data.choices, settings), data, conservatism)
        for _ in offline.run(updates):
            pass
        return offline.core


def log_value(data: Dataset, gamma: float, horizon: int) -> float:
    """The mean discounted return. An episode that was stopped goes on as the longer ones do."""
    lengths = data.lengths
    times = np.arange(len(data)) - np.repeat(lengths.cumsum() - lengths, lengths)
    seen = np.bincount(times)
    ends = np.bincount(lengths[data.terminated] - 1, minlength=len(seen))
    alive = np.cumprod(np.append(1.0, 1 - ends[:-1] / seen[:-1]))
    rewards = np.bincount(times, data.rewards) / seen
    return float((gamma ** np.arange(len(seen)) * alive * rewards)[:horizon].sum())


def greedy_choices(encoder: Encoder, q_function: QFunction) -> Choices:
    def choices(data: Dataset) -> tuple[Array, Array]:
        values, last_values = q_values_of(data, encoder, q_function)
        return _best(values, data.masks), _best(last_values, data.last_masks)

    return choices


def function_choices(player: ByFunction) -> Choices:
    def choices(data: Dataset) -> tuple[Array, Array]:
        chosen, last_chosen = np.zeros(len(data), np.int64), np.zeros(len(data.endings), np.int64)
        everything = np.ones(data.choices.count, bool)

        def index(observations: Tree, masks: Array | None, row: int) -> int:
            mask = (
                {"mask": everything if masks is None else masks[row]} if player.takes_mask else {}
            )
            return data.choices.index(player.function(take(observations, row), **mask))

        for stretch, start in enumerate(data.starts):
            player.reset()
            for step in range(start, start + data.stretch_lengths[stretch]):
                chosen[step] = index(data.observations, data.masks, step)
            if data.endings[stretch] in (GAP, TRUNCATED):
                last_chosen[stretch] = index(data.last_observations, data.last_masks, stretch)
        return chosen, last_chosen

    return choices


def _best(q_values: Array, masks: Array | None) -> Array:
    return best_actions(q_values, np.ones(q_values.shape, bool) if masks is None else masks)


def _thinned(data: Dataset) -> Dataset:
    """So few updates would not see more."""
    return data.select(slice(None, None, n)) if (n := len(data) // MOST_STEPS) > 1 else data
