"""Scores a player on whole episodes."""

from dataclasses import dataclass, field

import numpy as np

from dqnkit.envs.atari import STALL_STEPS
from dqnkit.envs.pools.pool import Pool
from dqnkit.kernels import Array, direct, lean_kernel
from dqnkit.learning.actor import Actor
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import ENDED, STEPPED, TERMINAL, StepBatch, mean_numbers
from dqnkit.training.players import Player

MAX_EPISODE_STEPS = 27_000  # 30 minutes of Atari
ONE_ACTION_SHARE = 0.95

_GAME = np.dtype(
    [
        ("score", float),
        ("length", np.int64),
        ("paid", float),  # the discounted training reward
        ("discount", float),
        ("predicted", float),
        ("last_events", np.int64),
    ]
)


@dataclass(frozen=True)
class Evaluation:
    returns: Array  # each episode's true score
    lengths: Array
    cut: int  # episodes stopped before their end; they count for what they had scored
    action_shares: Array
    predicted_q: float  # the mean Q-value of the first action ...
    obtained_q: float  # ... and the discounted training reward that really followed
    stalled: int = 0  # of those cut, the Atari games in which nothing happened any more
    info: dict[str, float] = field(default_factory=dict)  # means of the episodes' last `info`

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def median(self) -> float:
        return float(np.median(self.returns))

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.stalled:
            found.append(
                f"{self.stalled} of {len(self.returns)} evaluation episodes stalled: for "
                f"{STALL_STEPS} steps there was no reward and no new screen"
            )
        if cut := self.cut - self.stalled:
            found.append(
                f"{cut} of {len(self.returns)} evaluation episodes were cut at "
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
        stalled = f", stalled={self.stalled}" if self.stalled else ""
        return f"Evaluation({scores}, episodes={len(self.returns)}, cut={self.cut}{stalled})"


@dataclass(frozen=True)
class Limits:
    """When an episode is stopped."""

    max_steps: int
    time_limit: int  # the env's own `TimeLimit`, or 0
    is_atari: bool


def play(
    pool: Pool,
    encoder: Encoder,
    player: Player,
    episodes: int,
    limits: Limits,
    gamma: float,
) -> Evaluation:
    """Play on a pool that has just been reset.

    Each env plays one episode in each round, so that short episodes are not favoured.
    """
    batch = pool.batch
    size, actions = batch.masks.shape
    actor = Actor(batch, encoder)
    chosen = actor.actions
    games, counts = np.zeros(episodes, _GAME), np.zeros(actions, np.int64)
    games["discount"], games["predicted"] = 1, np.nan
    infos: list[dict[str, float]] = []
    stalled = 0
    for first in range(0, episodes, size):
        if first:
            pool.reset(None)
        player.reset()
        round_ = games[first : first + size]
        playing = np.arange(size) < len(round_)
        stalls = _Stalls(size) if limits.is_atari else None
        for step in range(limits.max_steps):
            actor.observe()
            values = player.choose(pool, actor, playing)
            if step == 0 and values is not None:
                round_["predicted"] = values[playing, chosen[playing]]
            pool.send(chosen)
            pool.receive()
            if batch.final_info:
                infos += [info for row, info in batch.final_info.items() if playing[row]]
                batch.final_info.clear()
            outcome = (batch.scores, batch.rewards, batch.events)
            any_on = _play(chosen, *outcome, gamma, round_, playing, counts)
            if stalls:
                stalled += stalls.stop(batch, playing)
                any_on = bool(playing.any())
            if not any_on:
                break
    return Evaluation(
        games["score"].copy(),
        games["length"].copy(),
        _count_cut(games, limits),
        counts / counts.sum(),
        float(games["predicted"].mean()),
        float(games["paid"].mean()),
        stalled,
        mean_numbers(infos),
    )


def _count_cut(games: Array, limits: Limits) -> int:
    is_cut = games["last_events"] & ENDED == 0
    if limits.is_atari:  # the emulator's limit on frames is no rule of the game
        is_cut |= (games["last_events"] & TERMINAL == 0) & (games["length"] != limits.time_limit)
    return int(is_cut.sum())


class _Stalls:
    """Finds games that only repeat themselves, as Breakout does if the ball is never served."""

    def __init__(self, size: int) -> None:
        self.seen: list[set[int]] = [set() for _ in range(size)]  # screens since the last reward
        self.idle = [0] * size

    def stop(self, batch: StepBatch, playing: Array) -> int:
        """Take stalled games out of `playing`, and count them."""
        stopped = 0
        for row in np.flatnonzero(playing).tolist():
            seen, screen = self.seen[row], hash(batch.frames[row].tobytes())
            if batch.scores[row]:
                seen.clear()
            self.idle[row] = self.idle[row] + 1 if screen in seen else 0
            seen.add(screen)
            if self.idle[row] >= STALL_STEPS:
                playing[row] = False
                stopped += 1
        return stopped


@direct
@lean_kernel
def _play(
    chosen: Array, scores: Array, rewards: Array, events: Array, gamma: float,
    games: Array, playing: Array, counts: Array,
) -> bool:  # fmt: skip
    """Add a step to the games that are still on. False once none is."""
    any_on = False
    for row, game in enumerate(games):
        if playing[row] and events[row] & STEPPED:
            counts[chosen[row]] += 1
            game.score += scores[row]
            game.length += 1
            game.paid += game.discount * rewards[row]
            game.discount *= 0 if events[row] & TERMINAL else gamma
            game.last_events = events[row]
            playing[row] = not events[row] & ENDED
        any_on |= playing[row]
    return any_on
