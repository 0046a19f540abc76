"""Grid: walk to the goal and keep off the enemy. Cells are (x, y), with y growing downwards."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from dqnkit.envs.games.canvas import Canvas
from dqnkit.kernels import Array, kernel, uniform

SIDE = 10
STEP_REWARD, GOAL_REWARD, ENEMY_REWARD = -1.0, 10.0, -1000.0
STEP_LIMIT = 50
WHITE, BLUE, RED = (255, 255, 255), (0, 0, 255), (255, 0, 0)

ACTIONS = ("up", "down", "left", "right")
MOVES = ((0, -1), (0, 1), (-1, 0), (1, 0))
OBSERVATIONS = {
    "vector": Box(1 - SIDE, SIDE - 1, (4,), np.int64),
    "board": Box(0, 255, (SIDE, SIDE, 3), np.uint8),
}
FIELDS = [("agent", "i8", 2), ("goal", "i8", 2), ("enemy", "i8", 2)]
FPS, FRAMESKIP = 6, 1


@kernel
def _random_cell(state: Any) -> int:
    return int(uniform(state.stream, 0) * SIDE**2)


@kernel
def reset(state: Any) -> None:
    agent = goal = enemy = 0
    while agent in (goal, enemy) or goal == enemy:
        agent, goal, enemy = _random_cell(state), _random_cell(state), _random_cell(state)
    state.agent[0], state.agent[1] = divmod(agent, SIDE)
    state.goal[0], state.goal[1] = divmod(goal, SIDE)
    state.enemy[0], state.enemy[1] = divmod(enemy, SIDE)


@kernel
def advance(state: Any, action: int, fresh: bool) -> tuple[float, bool, bool]:
    dx, dy = MOVES[action]
    x = state.agent[0] = min(max(state.agent[0] + dx, 0), SIDE - 1)
    y = state.agent[1] = min(max(state.agent[1] + dy, 0), SIDE - 1)
    if x == state.goal[0] and y == state.goal[1]:
        return GOAL_REWARD, True, False
    if x == state.enemy[0] and y == state.enemy[1]:
        return ENEMY_REWARD, True, False
    return STEP_REWARD, False, state.frames >= STEP_LIMIT


@kernel
def observe(state: Any, obs: Array) -> None:
    if obs.ndim == 1:
        for axis in range(2):
            obs[axis] = state.agent[axis] - state.goal[axis]
            obs[2 + axis] = state.agent[axis] - state.enemy[axis]
    else:
        obs[:] = 0
        for cell, colour in ((state.goal, BLUE), (state.enemy, RED), (state.agent, WHITE)):
            for channel in range(3):
                obs[cell[1], cell[0], channel] = colour[channel]


def draw(state: Any) -> Array:
    cell = 30
    size = SIDE * cell
    canvas = Canvas(size, size, (0, 0, 0))
    for edge in range(cell, size, cell):
        canvas.line((edge, 0), (edge, size), (28, 30, 38))
        canvas.line((0, edge), (size, edge), (28, 30, 38))
    goal, enemy, agent = ((place + 0.5) * cell for place in (state.goal, state.enemy, state.agent))

    canvas.disc(goal, 13, (50, 110, 255))
    canvas.disc(goal, 8, (15, 35, 110))
    canvas.disc(goal, 4, (130, 175, 255))

    turns = np.arange(16) * np.pi / 8
    spikes = np.stack([np.cos(turns), np.sin(turns)], axis=1) * np.tile([[14], [9]], (8, 1))
    canvas.polygon(enemy + spikes, (240, 45, 45))

    canvas.disc(agent, 11, WHITE)
    glance = np.sign(goal - agent) * 2
    for eye in ((-4, -1), (4, -1)):
        canvas.disc(agent + eye + glance, 2, (20, 20, 30))
    return canvas.pixels
