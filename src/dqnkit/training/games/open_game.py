"""One training game, in which each of the agent's seats is an open episode of the core."""

from typing import Any

from numpy.random import Generator

from dqnkit.envs.rewards import Shaper
from dqnkit.envs.turns import Turn
from dqnkit.kernels import Array
from dqnkit.learning.core import Core
from dqnkit.learning.episodes import OpenEpisodes
from dqnkit.spaces.step_batch import (
    CUT,
    ENDED,
    STARTED,
    STEPPED,
    TERMINAL,
    StepBatch,
    finite_reward,
    numbers_in,
)
from dqnkit.training.games.seats import Board, Opponent, Seat, random_move


class LearningSeat:
    """A transition runs from the seat's move to its next turn, with all it was paid in between."""

    def __init__(self, core: Core, shaper: Shaper | None) -> None:
        self.core, self.shaper = core, shaper
        self.batch = StepBatch(core.encoder, core.actions, 1)
        self.episode = OpenEpisodes(self.batch, core.encoder)
        self.is_open = False

    def see(self, board: Board, turn: Turn) -> Array | None:
        """Take in the seat's turn. Gives its episode, if that has ended."""
        core, batch = self.core, self.batch
        if self.is_open:
            reward = self._shaped(self.shaper, turn) if self.shaper else turn.reward
            core.learn(core.scoreboard.steps + 1)
            batch.scores[0], batch.rewards[0] = turn.reward, reward
            batch.events[0] = STEPPED | ENDED * turn.is_out | TERMINAL * turn.terminated
            if turn.is_out and (numbers := numbers_in(turn.info)):
                batch.final_info[0] = numbers
        elif turn.is_out:  # before its first move
            return None
        else:
            batch.events[0] = STARTED
        board.show(batch, turn.is_out)
        self.is_open = not turn.is_out
        return core.observe(self.episode)

    def move(self, forced: int | None = None) -> int:
        if forced is not None:  # the core has stored the true mask already
            self.batch.masks[0] = False
            self.batch.masks[0, forced] = True
        return int(self.core.choose(self.episode)[0])

    def abandon(self) -> None:
        if self.is_open:
            self.is_open, self.batch.events[0] = False, CUT
            self.core.observe(self.episode)

    def get_state(self) -> dict[str, Any]:
        parts = {"batch": self.batch.get_state(), "episode": self.episode.get_state()}
        return parts | {"is_open": self.is_open}

    def set_state(self, state: dict[str, Any]) -> None:
        self.batch.set_state(state["batch"])
        self.episode.set_state(state["episode"])
        self.is_open, self.batch.events[0] = state["is_open"], 0
        if self.is_open:
            self.core.observe(self.episode)

    def _shaped(self, shaper: Shaper, turn: Turn) -> float:
        reward = shaper(
            turn.reward, action=self.core.actions.one(self.episode.actor.actions[0]),
            next_obs=turn.obs, terminated=turn.terminated,
            truncated=turn.is_out and not turn.terminated, info=turn.info,
        )  # fmt: skip
        return finite_reward(reward, "the training reward")


class OpenGame:
    """The agent takes every seat, or else one seat against an opponent in all the others.

    A game may begin with an opening of random moves, which brings positions that good players
    avoid. Only the last of them is the agent's, to learn from: it must not expect random replies.
    """

    def __init__(self, core: Core, shaper: Shaper | None, board: Board, rng: Generator) -> None:
        self.rng = rng
        self.learners = [LearningSeat(core, shaper) for _ in board.turns.seats]
        self.opponent: Opponent | None = None
        self.own_seat = self.opening = self.moves = 0
        self._others: list[Seat] = []
        self._seats_of: dict[str, list[Seat]] = {}  # by opponent, for its next game

    def deal(self, board: Board, opponent: Opponent | None, own_seat: int, opening: int) -> None:
        """Seat the players of a game that has just been reset."""
        self.opponent, self.own_seat, self.opening, self.moves = opponent, own_seat, opening, 0
        if opponent and opponent.name not in self._seats_of:
            self._seats_of[opponent.name] = [
                opponent.seat(board, self.rng, not (board.row or index))
                for index in range(len(self.learners) - 1)
            ]
        self._others = self._seats_of[opponent.name] if opponent else []
        for seat in self._others:
            seat.reset()

    def see(self, board: Board) -> Array | None:
        """Show this turn to the core, if it is the agent's. Gives an episode that has ended."""
        turn = board.turns.turn
        if self.moves + 1 == self.opening:
            self.own_seat = turn.seat
        if self.moves + 1 < self.opening or (self._others and turn.seat != self.own_seat):
            return None
        return self.learners[turn.seat].see(board, turn)

    def move(self, board: Board) -> bool:
        """Play this turn. True if that ended the game, so that the board shows a new one."""
        turn = board.turns.turn
        if turn.is_out:
            return board.play(None)
        self.moves += 1
        forced = random_move(board.mask, self.rng) if self.moves <= self.opening else None
        if self.learners[turn.seat].is_open:
            return board.play(self.learners[turn.seat].move(forced))
        if forced is not None:
            return board.play(forced)
        return board.play(self._others[turn.seat - (turn.seat > self.own_seat)].move(board))

    def abandon(self) -> None:
        for learner in self.learners:
            learner.abandon()

    def get_state(self) -> dict[str, Any]:
        return {
            "opponent": self.opponent and self.opponent.name,
            "counts": [self.own_seat, self.opening, self.moves],
            "learners": [learner.get_state() for learner in self.learners],
            "others": [seat.get_state() for seat in self._others],
        }

    def set_state(self, state: dict[str, Any], board: Board, opponent: Opponent | None) -> None:
        own_seat, opening, moves = state["counts"]
        self.deal(board, opponent, own_seat, opening)
        self.moves = moves
        for learner, saved in zip(self.learners, state["learners"], strict=True):
            learner.set_state(saved)
        for seat, saved in zip(self._others, state["others"], strict=False):
            seat.set_state(saved)
