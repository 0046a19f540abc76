"""Players that do not learn, and the seats from which they see a game."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np
from numpy.random import Generator

from dqnkit.envs.pools.local import LocalPool
from dqnkit.envs.pools.pool import Pool
from dqnkit.envs.pools.runner import EnvRunner
from dqnkit.envs.turns import Turns
from dqnkit.errors import EnvError
from dqnkit.kernels import Array
from dqnkit.learning.actor import Actor, QFunction
from dqnkit.settings.opponents import RANDOM
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import ENDED, STARTED, STEPPED, StepBatch
from dqnkit.training.players import ByFunction, Greedy, Player, Shown


class Board:
    """One game of a pool, as its players use it."""

    def __init__(self, runner: EnvRunner) -> None:
        self.runner, self.batch, self.row = runner, runner.batch, runner.row
        self.turns: Turns = runner.env
        self.encoder, self.mask = runner.batch.writer.encoder, runner.batch.masks[runner.row]

    @classmethod
    def all_in(cls, pool: Pool) -> list["Board"]:
        return [cls(runner) for runner in cast(LocalPool, pool).runners]

    def show(self, batch: StepBatch, last: bool = False) -> None:
        """Put this turn's observation and mask into a seat's own batch."""
        if batch.writer.encoder is self.encoder:
            (batch.last_frames if last else batch.frames)[0] = self.batch.frames[self.row]
        else:
            batch.writer.write(0, self.turns.turn.obs)
        (batch.last_masks if last else batch.masks)[0] = self.mask

    def play(self, index: int | None) -> bool:
        """Make a move, or with None let a seat that is out leave. True if the game is then over."""
        self.runner.step(int(self.mask.argmax()) if index is None else index)
        return bool(self.batch.events[self.row] & ENDED)


def is_game(pool: Pool) -> bool:
    return isinstance(pool, LocalPool) and isinstance(pool.runners[0].env, Turns)


def random_move(mask: Array, rng: Generator) -> int:
    (allowed,) = mask.nonzero()
    return int(allowed[int(rng.random() * len(allowed))])


class Seat:
    """A player's view of a game. Its episode is its own turns."""

    def __init__(self, name: str, player: Player, encoder: Encoder, actions: Actions) -> None:
        self.name, self.player = name, player
        self.batch = StepBatch(encoder, actions, 1)
        self.actor = Actor(self.batch, encoder)
        self.values: Array | None = None  # the Q-values of its latest move
        self._obs: Any = None
        self._playing = np.ones(1, bool)

    def reset(self) -> None:
        self.player.reset()
        self.batch.events[0] = STARTED

    def move(self, board: Board) -> int:
        actor, self._obs = self.actor, board.turns.turn.obs
        board.show(self.batch)
        actor.observe()
        self.batch.events[0] = STEPPED
        try:
            self.values = self.player.choose(self, actor, self._playing)
        except EnvError as error:
            raise EnvError(f"{self.name}: {error}") from error
        if not board.mask[index := int(actor.actions[0])]:
            action = self.batch.actions.one(index)
            raise EnvError(f"{self.name} played {action}, which the action mask does not allow")
        return index

    def observations(self) -> list[Any]:
        return [self._obs]

    def get_state(self) -> dict[str, Any]:
        return {"events": int(self.batch.events[0]), "actor": self.actor.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.batch.events[0] = state["events"]
        self.actor.set_state(state["actor"])


class Opponent(Protocol):
    name: str

    def seat(self, board: Board, rng: Generator, is_first: bool) -> Seat:
        """A new seat with this player in it. It may have several, of which one `is_first`."""


@dataclass
class ByValues:
    """A saved policy, or a past self."""

    name: str
    q_function: QFunction
    encoder: Encoder
    breaks_loops: bool = False

    def seat(self, board: Board, rng: Generator, is_first: bool) -> Seat:
        player = Greedy(self.q_function.q_values, self.breaks_loops)
        return Seat(self.name, player, self.encoder, board.batch.actions)


@dataclass
class ByRule:
    """A user's function. One that remembers, and so has a `reset`, is copied for further seats."""

    name: str
    function: Callable[..., Any]

    def seat(self, board: Board, rng: Generator, is_first: bool) -> Seat:
        player = ByFunction(self.function, rng)
        if player.has_memory and not is_first:
            player = ByFunction(copy.deepcopy(self.function), rng)
        return Seat(self.name, player, board.encoder, board.batch.actions)


@dataclass
class AtRandom:
    name: str = RANDOM

    def seat(self, board: Board, rng: Generator, is_first: bool) -> Seat:
        return Seat(self.name, _RandomPlayer(rng), board.encoder, board.batch.actions)


@dataclass
class _RandomPlayer:
    rng: Generator
    has_memory = False

    def reset(self) -> None:
        pass

    def choose(self, shown: Shown, actor: Actor, playing: Array) -> None:
        actor.actions[0] = random_move(shown.batch.masks[0], self.rng)
