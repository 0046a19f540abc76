"""The pool of past selves, and Elo ratings against them."""

import copy
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from dqnkit.kernels import derived_seed
from dqnkit.learning.actor import QFunction
from dqnkit.learning.core import Core
from dqnkit.training.games.matches import Match, Round
from dqnkit.training.games.seats import AtRandom, ByValues, Opponent

ELO_SCALE = 400  # a lead of this much means odds of ten to one
LONGEST_OPENING = 3


class PastSelves:
    """The latest `size` snapshots. Each keeps the rating that it earned against those before it.

    The first is rated against random play, which so has the rating 0.
    """

    def __init__(self, core: Core, size: int) -> None:
        self.core, self.size = core, size
        self.members: list[ByValues] = []
        self.ratings: list[float] = []
        self.taken = 0  # snapshots so far; the next replaces the oldest
        self.latest_step = 0

    def add(self, rating: float) -> None:
        """Take a snapshot of the core's Q-function as it is now."""
        self._put(self.taken % self.size, self.core.q_function.get_weights(), rating)
        self.taken, self.latest_step = self.taken + 1, self.core.scoreboard.steps

    def rate(self, match: Match, games: int) -> float:
        """The rating of the match's player, from `games` that are spread over the pool."""
        rated: list[tuple[Opponent, float]] = list(zip(self.members, self.ratings, strict=True))
        turn = self.taken % max(len(rated), 1)
        newest_first = (rated[turn:] + rated[:turn])[::-1] or [(AtRandom(), 0.0)]
        rounds = [
            Round(derived_seed(match.seed, "rating", index), (index + 1) % (LONGEST_OPENING + 1))
            for index in range(match.rounds_for(games))
        ]
        results = [
            (rating, fmean(outcome.points_against_each))
            for place, (member, rating) in enumerate(newest_first[: len(rounds)])
            for outcome in match.play(member, rounds[place :: len(newest_first)])
        ]
        return elo(results)

    def get_state(self) -> dict[str, Any]:
        weights = [member.q_function.get_weights() for member in self.members]
        counts = {"taken": self.taken, "latest_step": self.latest_step}
        return counts | {"weights": weights, "ratings": self.ratings}

    def set_state(self, state: dict[str, Any]) -> None:
        self.taken, self.latest_step = state["taken"], state["latest_step"]
        for place, snapshot in enumerate(zip(state["weights"], state["ratings"], strict=True)):
            self._put(place, *snapshot)

    def _put(self, place: int, weights: dict[str, Any], rating: float) -> None:
        if place == len(self.members):
            blank: QFunction = copy.deepcopy(self.core.q_function)
            self.members.append(ByValues(f"past self #{place}", blank, self.core.encoder))
            self.ratings.append(rating)
        self.members[place].q_function.set_weights(weights)
        self.ratings[place] = rating


def elo(results: Sequence[tuple[float, float]]) -> float:
    """The rating at which the expected points equal those won, for (opponent's rating, points).

    One drawn game is added, so that a clean sweep has a finite rating.
    """
    ratings = [rating for rating, _ in results]
    ratings.append(fmean(ratings))
    won = sum(points for _, points in results) + 0.5
    low, high = min(ratings) - 10 * ELO_SCALE, max(ratings) + 10 * ELO_SCALE
    while high - low > 0.01:
        middle = (low + high) / 2
        expected = sum(1 / (1 + 10 ** ((rating - middle) / ELO_SCALE)) for rating in ratings)
        low, high = (middle, high) if expected < won else (low, middle)
    return round((low + high) / 2, 1)
