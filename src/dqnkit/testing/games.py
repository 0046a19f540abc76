"""The check that only a PettingZoo game needs. All others see it as an env of turns."""

import math
from collections import Counter

from dqnkit.envs.turns import Turns
from dqnkit.testing.contract import Problems
from dqnkit.testing.episodes import Step


class Payments:
    """`last()` must give each seat what `rewards` has paid it since its last move."""

    def __init__(self, game: Turns) -> None:
        self.game = game
        self.unseen: Counter[object] = Counter()

    def problems(self, step: Step, previous: Step | None) -> Problems:
        if previous is None:
            self.unseen.clear()
        elif not step.is_last:
            self.unseen.update(self.game.env.rewards)
            name = self.game.seats[self.game.turn.seat]
            paid = self.unseen.pop(name, 0)
            if not math.isclose(step.reward, paid, rel_tol=1e-5, abs_tol=1e-9):
                given = f"last() gives {name} the reward {step.reward:g}"
                yield "payments", f"{given}, but rewards has paid it {paid:g} since its last move"
