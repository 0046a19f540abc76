"""Scores a player of a game: by wins, draws and losses against fixed opponents, and a rating."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np

from dqnkit.spaces.step_batch import mean_numbers
from dqnkit.training.evaluation import Evaluation
from dqnkit.training.games.matches import DRAW, LOSS, WIN, Match, Outcome, Round
from dqnkit.training.games.past import PastSelves
from dqnkit.training.games.seats import AtRandom, Opponent


class Record(NamedTuple):
    wins: int
    draws: int
    losses: int

    @property
    def score(self) -> float:
        """The share of the points, where a draw is half a win."""
        return (self.wins + self.draws / 2) / sum(self)


@dataclass(frozen=True, repr=False)
class GameEvaluation(Evaluation):
    """`returns` are each game's points: 1, ½ or 0. The env's own return is `info["return"]`."""

    records: dict[str, dict[str, Record]] = field(default_factory=dict)  # by opponent and seat
    rating: float = math.nan  # Elo, for a player that has its past selves at hand
    is_cooperative: bool = False

    def against(self, opponent: str | None = None) -> Record:
        """The record from all seats against one opponent, or against them all."""
        chosen = self.records.values() if opponent is None else [self.records[opponent]]
        records = (record for seats in chosen for record in seats.values())
        return Record(*map(sum, zip(*records, strict=True)))

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.cut:
            found.append(
                f"{self.cut} of {len(self.returns)} evaluation games were cut, and judged by what "
                "had been paid; max_steps raises that limit"
            )
        if self.is_cooperative:
            found.append(
                "all seats were paid the same, so every game counts as a draw: judge a "
                'cooperative game by info["return"]'
            )
        return found

    def summary(self) -> list[str]:
        """A phrase for each opponent, and the rating."""
        totals = {opponent: self.against(opponent) for opponent in self.records}
        return [
            f"{wins} won, {draws} drawn and {losses} lost against {opponent}"
            for opponent, (wins, draws, losses) in totals.items()
        ] + self._rated()

    def table(self) -> str:
        """A line for each opponent and seat, and the rating."""
        rows = [("against", "as", "wins", "draws", "losses", "score")]
        for opponent, seats in self.records.items():
            for seat, record in [*seats.items(), ("any seat", self.against(opponent))]:
                wins, draws, losses = (f"{count:,}" for count in record)
                rows.append((opponent, seat, wins, draws, losses, f"{record.score:.1%}"))
        left, middle = (max(len(row[column]) for row in rows) + 2 for column in (0, 1))
        lines = [
            opponent.ljust(left) + seat.ljust(middle) + "".join(cell.rjust(8) for cell in cells)
            for opponent, seat, *cells in rows
        ]
        return "\n".join(lines + self._rated())

    def _rated(self) -> list[str]:
        return [f"rating {self.rating:,.0f}"] * math.isfinite(self.rating)

    def __repr__(self) -> str:
        wins, draws, losses = self.against()
        counts = f"{wins=}, {draws=}, {losses=}"
        return f"GameEvaluation(mean={self.mean:g}, {counts}, rating={self.rating:g})"


@dataclass
class League:
    """Whom an evaluation meets."""

    opponents: Sequence[Opponent] = field(default_factory=lambda: [AtRandom()])
    past: PastSelves | None = None
    is_given: bool = False  # for this one evaluation, whose env must then be a game

    def score(self, match: Match, games: int) -> GameEvaluation:
        """`games` against each opponent, rounded up so that each seat has as many."""
        rounds = [Round(match.seed + index) for index in range(match.rounds_for(games))]
        played = {opponent.name: match.play(opponent, rounds) for opponent in self.opponents}
        records = {
            opponent: {name: _record(outcomes, seat) for seat, name in enumerate(match.names)}
            for opponent, outcomes in played.items()
        }
        every = [outcome for outcomes in played.values() for outcome in outcomes]
        rating = self.past.rate(match, games) if self.past else math.nan
        info = {"rating": rating} if self.past else {}
        info["return"] = fmean(outcome.returns[outcome.seat] for outcome in every)
        info |= {
            f"{kind} as {seat} against {opponent}": count / len(rounds)
            for opponent, seats in records.items()
            for seat, record in seats.items()
            for kind, count in record._asdict().items()
        }
        moved = [outcome for outcome in every if outcome.moves] or every
        moves = np.array([index for outcome in every for index in outcome.moves], int)
        is_even = all(len(set(outcome.returns)) == 1 for outcome in every)
        return GameEvaluation(
            returns=np.array([outcome.points for outcome in every]),
            lengths=np.array([len(outcome.moves) for outcome in every]),
            cut=sum(outcome.is_cut for outcome in every),
            action_shares=np.bincount(moves, minlength=len(match.board.mask)) / max(len(moves), 1),
            predicted_q=fmean(outcome.predicted_q for outcome in moved),
            obtained_q=fmean(outcome.obtained_q for outcome in moved),
            info=info | mean_numbers(outcome.info for outcome in every) | info,
            records=records,
            rating=rating,
            is_cooperative=is_even and len({outcome.returns[0] for outcome in every}) > 1,
        )


def _record(outcomes: Sequence[Outcome], seat: int) -> Record:
    points = [outcome.points for outcome in outcomes if outcome.seat == seat]
    return Record(*map(points.count, (WIN, DRAW, LOSS)))
