"""Scores a policy on whole episodes, with envs of its own."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dqnkit.envs.pools.local import Pool
from dqnkit.kernels import Array, direct, lean_kernel
from dqnkit.learning.actor import Actor
from dqnkit.rules.rule import best_action
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import ENDED, IDLE, STEPPED, TERMINAL

MAX_EPISODE_STEPS = 27_000  # 30 minutes of Atari
ONE_ACTION_SHARE = 0.95

_GAME = np.dtype([("score", float), ("length", np.int64), ("paid", float), ("discount", float)])


@dataclass(frozen=True)
class Evaluation:
    returns: Array  # each episode's true score
    lengths: Array
    cut: int  # episodes stopped at the step limit; they count for what they had scored
    action_shares: Array
    predicted_q: float  # the mean Q-value of the first action ...
    obtained_q: float  # ... and the discounted training reward that really followed

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def median(self) -> float:
        return float(np.median(self.returns))

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.cut:
            found.append(
                f"{self.cut} of {len(self.returns)} evaluation episodes were cut at "
                f"{self.lengths.max():,} steps; max_steps raises that limit"
            )
        if len(self.action_shares) > 1 and (share := self.action_shares.max()) >= ONE_ACTION_SHARE:
            found.append(
                f"the policy plays action number {self.action_shares.argmax()} on {share:.0%} of "
                "steps: compare it with the constant-action baselines"
            )
        return found

    def __repr__(self) -> str:
        scores = f"mean={self.mean:g}, median={self.median:g}"
        return f"Evaluation({scores}, episodes={len(self.returns)}, cut={self.cut})"


def evaluate(
    pool: Pool,
    encoder: Encoder,
    q_values: Callable[[Array], Array],
    episodes: int,
    seed: int,
    max_steps: int,
    gamma: float,
) -> Evaluation:
    """Play greedily by `q_values(stacks)`.

    Each env plays one episode in each round, so that short episodes are not favoured.
    """
    batch = pool.batch
    lanes, actions = batch.masks.shape
    actor = Actor(batch, encoder)
    chosen = np.zeros(lanes, np.int64)
    games = np.zeros(episodes, _GAME)
    games["discount"] = 1
    predicted, counts, cut = np.zeros(episodes), np.zeros(actions, np.int64), 0
    for first in range(0, episodes, lanes):
        pool.reset(None if first else seed)
        round_ = games[first : first + lanes]
        playing = np.arange(lanes) < len(round_)
        for step in range(max_steps):
            actor.observe()
            values = q_values(actor.stacks)
            _choose(values, batch.masks, playing, chosen)
            if step == 0:
                predicted[first : first + lanes] = values[playing, chosen[playing]]
            pool.send(chosen)
            pool.receive()
            if not _play(
                chosen, batch.scores, batch.rewards, batch.events, gamma, round_, playing, counts
            ):
                break
        cut += int(playing.sum())
    shares = counts / counts.sum()
    return Evaluation(
        games["score"].copy(),
        games["length"].copy(),
        cut,
        shares,
        float(predicted.mean()),
        float(games["paid"].mean()),
    )


@lean_kernel
def _choose(values: Array, masks: Array, playing: Array, chosen: Array) -> None:
    for lane in range(len(chosen)):
        chosen[lane] = best_action(values, lane, masks, lane) if playing[lane] else IDLE


@direct
@lean_kernel
def _play(
    chosen: Array, scores: Array, rewards: Array, events: Array, gamma: float,
    games: Array, playing: Array, counts: Array,
) -> bool:  # fmt: skip
    """Add a step to the games that are still on. False once none is."""
    any_on = False
    for lane, game in enumerate(games):
        if playing[lane] and events[lane] & STEPPED:
            counts[chosen[lane]] += 1
            game.score += scores[lane]
            game.length += 1
            game.paid += game.discount * rewards[lane]
            game.discount *= 0 if events[lane] & TERMINAL else gamma
            playing[lane] = not events[lane] & ENDED
        any_on |= playing[lane]
    return any_on
