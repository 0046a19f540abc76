"""Games that are small enough to solve, in PettingZoo's AEC form."""

import functools

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv


class Game(AECEnv):
    """A subclass gives `begin`, `view` and `play`, which returns the next seat and what is paid."""

    metadata = {"name": "tiny"}
    seats = 2

    def __init__(self, observations, actions):
        self.possible_agents = [f"p{seat}" for seat in range(self.seats)]
        self.spaces = observations, spaces.Discrete(actions)

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.agent_selection = self.agents[0]
        self.begin(np.random.default_rng(seed))
        self.infos = {agent: self.info() for agent in self.agents}

    def observe(self, agent):
        return self.view(self.possible_agents.index(agent))

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self._cumulative_rewards[agent] = 0
        following, paid = self.play(self.possible_agents.index(agent), action)
        self.rewards = {name: paid.get(int(name[1]), 0) for name in self.agents}
        self.infos = {agent: self.info() for agent in self.agents}
        self.agent_selection = self.possible_agents[following]
        self._accumulate_rewards()
        self._deads_step_first()

    def info(self):
        return {}

    def end(self):
        self.terminations = dict.fromkeys(self.agents, True)


class Nim(Game):
    """Take one to three stones; the last one wins. The mask is in `info`."""

    def __init__(self, stones=9):
        super().__init__(spaces.Discrete(stones + 1), 3)
        self.stones = stones

    def begin(self, rng):
        self.left = int(rng.integers(1, self.stones + 1))

    def view(self, seat):
        return self.left

    def info(self):
        return {"action_mask": (np.arange(3) < self.left).astype(np.int8)}

    def play(self, seat, action):
        assert action < self.left
        self.left -= action + 1
        if not self.left:
            self.end()
        return 1 - seat, {} if self.left else {seat: 1, 1 - seat: -1}


class Again(Nim):
    """Whoever takes exactly two stones moves again, and pays the other seat a quarter for that."""

    def play(self, seat, action):
        following, paid = super().play(seat, action)
        return (
            (seat, {seat: -0.25, 1 - seat: 0.25})
            if action == 1 and self.left
            else (following, paid)
        )


@functools.cache
def solved(kind, stones, gamma, left, action):
    """The mover's and the waiting seat's values under best play, from their own next turns on."""
    game = kind(stones)
    game.reset()
    game.left = left
    following, paid = game.play(0, action)
    mover, waiting = paid.get(0, 0), paid.get(1, 0)
    if not game.left:
        return mover, waiting
    replies = (solved(kind, stones, gamma, game.left, each) for each in range(min(game.left, 3)))
    on_turn, off_turn = max(replies)
    if following == 0:
        return mover + gamma * on_turn, waiting + off_turn
    return mover + off_turn, waiting + gamma * on_turn


class Clock(Game):
    """Three seats, each paid 1 for action 1. It is cut short, and then allows no action."""

    seats = 3

    def __init__(self, moves=12):
        mask = spaces.MultiBinary(2)
        super().__init__(spaces.Dict(observation=spaces.Discrete(1), action_mask=mask), 2)
        self.moves = moves

    def begin(self, rng):
        self.made = 0

    def view(self, seat):
        return {"observation": 0, "action_mask": np.full(2, self.made < self.moves, np.int8)}

    def play(self, seat, action):
        self.made += 1
        self.truncations = dict.fromkeys(self.agents, self.made == self.moves)
        return (seat + 1) % 3, {seat: action}
