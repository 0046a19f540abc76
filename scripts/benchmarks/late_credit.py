"""A warehouse whose costs are paid weekly, or all at the end of the year.

`python scripts/benchmarks/late_credit.py` trains the defaults on each, with and without
`late_credit`, and prints the mean cost of a year under the last policy.
"""

import argparse
import logging
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import dqnkit as dq

WEEKS, CRATE = 52, 10
HOLDING, SHORTAGE, DELIVERY = 2, 15, 40  # for an item in a week, an item lacking, and an order


class Warehouse(gym.Env):
    """Order 0 to 4 crates, which come a week later. Demand follows the season, and waits."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))  # the stock, the order, and the week
    action_space = spaces.Discrete(5)

    def __init__(self, is_late: bool) -> None:
        self.is_late = is_late

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.stock, self.ordered, self.week, self.owed = 30, 0, 0, 0.0
        return np.float32([self.stock, self.ordered, self.week]), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        demand = self.np_random.poisson(18 + 6 * np.sin(2 * np.pi * self.week / WEEKS))
        self.stock += self.ordered - demand
        self.ordered, self.week = CRATE * int(action), self.week + 1
        self.owed += HOLDING * max(self.stock, 0) + SHORTAGE * max(-self.stock, 0)
        self.owed += DELIVERY * (action > 0)
        reward, is_over = 0.0, self.week == WEEKS
        if is_over or not self.is_late:
            reward, self.owed = -self.owed, 0.0
        return np.float32([self.stock, self.ordered, self.week]), reward, is_over, False, {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    logging.getLogger("dqnkit").setLevel(logging.ERROR)
    for is_late, late_credit in (False, False), (False, True), (True, False), (True, True):
        agents = (
            dq.DQN(Warehouse(is_late), late_credit=late_credit, budget=arguments.steps, seed=seed)
            for seed in arguments.seeds
        )
        costs = [-agent.learn(arguments.steps).evaluate(200, seed=0).mean for agent in agents]
        each = "; ".join(f"{cost:,.0f}" for cost in costs)
        print(f"{is_late=}, {late_credit=}: {np.mean(costs):,.0f} ({each})", flush=True)


if __name__ == "__main__":
    main()
