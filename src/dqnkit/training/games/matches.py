"""Matches: one player meets an opponent from each seat in turn."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dqnkit.envs.pools.pool import Pool
from dqnkit.kernels import derived_seed
from dqnkit.spaces.step_batch import numbers_in
from dqnkit.training.games.seats import Board, Opponent, Seat, random_move
from dqnkit.training.players import Player

WIN, DRAW, LOSS = 1.0, 0.5, 0.0


@dataclass
class Outcome:
    """One game, from the player's seat."""

    seat: int
    returns: list[float]  # of every seat
    moves: list[int] = field(default_factory=list)  # the player's own
    is_cut: bool = True
    predicted_q: float = math.nan
    obtained_q: float = 0.0
    info: dict[str, float] = field(default_factory=dict)

    @property
    def points_against_each(self) -> list[float]:
        """Of two seats, the one with the higher return has beaten the other."""
        own = self.returns[self.seat]
        return [
            DRAW if math.isclose(own, other, abs_tol=1e-12) else WIN if own > other else LOSS
            for seat, other in enumerate(self.returns)
            if seat != self.seat
        ]

    @property
    def points(self) -> float:
        return min(self.points_against_each)


class Round(NamedTuple):
    """A game from each seat. All have the same deal, and the same opening."""

    seed: int
    opening: int = 0  # random moves, since two greedy players would always play one game


class Match:
    """`max_moves` counts the moves of all seats in one game."""

    def __init__(self, pool: Pool, player: Player, max_moves: int, gamma: float, seed: int) -> None:
        self.board = board = Board.all_in(pool)[0]
        self.names = [str(name) for name in board.turns.seats]
        self.own = Seat("the player", player, board.encoder, board.batch.actions)
        self.max_moves, self.gamma, self.seed = max_moves, gamma, seed

    def rounds_for(self, games: int) -> int:
        return math.ceil(games / len(self.names))

    def play(self, opponent: Opponent, rounds: list[Round]) -> list[Outcome]:
        rng = np.random.default_rng(derived_seed(self.seed, opponent.name))
        others = [opponent.seat(self.board, rng, not n) for n in range(len(self.names) - 1)]
        return [
            self._game([*others[:seat], self.own, *others[seat:]], seat, round_)
            for round_ in rounds
            for seat in range(len(self.names))
        ]

    def _game(self, seats: list[Seat], own: int, round_: Round) -> Outcome:
        board, outcome = self.board, Outcome(own, [0.0] * len(seats))
        rng = np.random.default_rng([round_.seed, 1])  # not the game's own stream
        board.runner.start(round_.seed)
        for seat in seats:
            seat.reset()
        moves = 0
        while True:
            turn, index = board.turns.turn, None
            outcome.returns[turn.seat] += turn.reward
            if turn.seat == own and outcome.moves:
                outcome.obtained_q += self.gamma ** (len(outcome.moves) - 1) * turn.reward
            if turn.is_out:
                outcome.info = numbers_in(turn.info) if turn.seat == own else outcome.info
            elif (moves := moves + 1) > self.max_moves:
                return outcome
            elif moves <= round_.opening:
                index = random_move(board.mask, rng)
            else:
                index = seats[turn.seat].move(board)
                if turn.seat == own:
                    if not outcome.moves and self.own.values is not None:
                        outcome.predicted_q = float(self.own.values[0, index])
                    outcome.moves.append(index)
            if board.play(index):
                outcome.is_cut = False
                return outcome
