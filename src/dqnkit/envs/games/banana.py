"""Banana: eat the yellow bananas and not the blue ones, seeing only along seven rays.

A look-alike of Udacity's Unity task. The arena is centred on (0, 0); angles run anticlockwise.
"""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from dqnkit.envs.games.canvas import Canvas
from dqnkit.kernels import Array, kernel, uniform

FPS, FRAMESKIP = 50, 5
FRAME_LIMIT = 300 * FRAMESKIP

# From Unity's public scene and the task's observations.
HALF_ARENA, HALF_SPAWN = 50.0, 45.0
YELLOWS, BANANAS = 25, 50  # the yellow ones come first
RAY_ANGLES = np.radians(np.array([20, 90, 160, 45, 135, 70, 110]) - 90)
RAY_LENGTH, RAY_RADIUS = 50.0, 0.5
TOP_SPEED, TURN_SPEED = 12.0, math.radians(300)  # a second

# Udacity's values are unknown. These make the classic recipe follow the published curve, and are
# frozen: changing one makes a new version of the env.
DRAG = 0.1  # the share of its velocity that the agent loses in a frame
AGENT_RADIUS, BANANA_RADIUS = 1.0, 1.5

ACTIONS = ("forward", "backward", "left", "right")
THRUSTS, TURNS = (1, -1, 0, 0), (0, 0, 1, -1)
YELLOW, WALL, BLUE, NOTHING, DISTANCE = range(5)  # the numbers that one ray gives
OBSERVATIONS = {
    "vector": Box(
        np.array([0] * 35 + [-TOP_SPEED] * 2, np.float32),
        np.array([1] * 35 + [TOP_SPEED] * 2, np.float32),
    )
}
FIELDS = [
    ("position", "f8", 2),
    ("velocity", "f8", 2),
    ("heading", "f8"),
    ("banana_x", "f8", BANANAS),
    ("banana_y", "f8", BANANAS),
    ("has_eaten", "?"),  # in this step, which so pays -1, 0 or 1
]


@kernel
def _random_spot(state: Any) -> tuple[float, float]:
    x, y = uniform(state.stream, 0), uniform(state.stream, 0)
    return (2 * x - 1) * HALF_SPAWN, (2 * y - 1) * HALF_SPAWN


@kernel
def reset(state: Any) -> None:
    state.position[0], state.position[1] = _random_spot(state)
    state.velocity[0] = state.velocity[1] = 0.0
    state.heading = uniform(state.stream, 0) * 2 * math.pi
    state.has_eaten = False
    for banana in range(BANANAS):
        state.banana_x[banana], state.banana_y[banana] = _random_spot(state)


@kernel
def _move(state: Any, action: int) -> None:
    state.heading += TURNS[action] * TURN_SPEED / FPS
    ahead = (math.cos(state.heading), math.sin(state.heading))
    for axis in range(2):
        aimed_at = THRUSTS[action] * TOP_SPEED * ahead[axis]
        state.velocity[axis] += DRAG * (aimed_at - state.velocity[axis])
        state.position[axis] += state.velocity[axis] / FPS
        if abs(state.position[axis]) > HALF_ARENA - AGENT_RADIUS:
            state.position[axis] = math.copysign(HALF_ARENA - AGENT_RADIUS, state.position[axis])
            state.velocity[axis] = 0.0


@kernel
def _eat(state: Any) -> float:
    x, y = state.position[0], state.position[1]
    for banana in range(BANANAS):
        dx, dy = state.banana_x[banana] - x, state.banana_y[banana] - y
        if dx * dx + dy * dy < (AGENT_RADIUS + BANANA_RADIUS) ** 2:
            state.banana_x[banana], state.banana_y[banana] = _random_spot(state)
            state.has_eaten = True
            return 1.0 if banana < YELLOWS else -1.0
    return 0.0


@kernel
def advance(state: Any, action: int, fresh: bool) -> tuple[float, bool, bool]:
    if fresh:
        state.has_eaten = False
    _move(state, action)
    reward = 0.0 if state.has_eaten else _eat(state)
    return reward, False, state.frames >= FRAME_LIMIT


@kernel
def _cast(state: Any, angle: float) -> tuple[int, float]:
    """What a ball rolled from the agent at `angle` touches first, and how far it has gone."""
    direction = cos, sin = math.cos(angle), math.sin(angle)
    hit, nearest = NOTHING, RAY_LENGTH
    for axis in range(2):
        room = HALF_ARENA - RAY_RADIUS - math.copysign(1, direction[axis]) * state.position[axis]
        if room < nearest * abs(direction[axis]):
            hit, nearest = WALL, room / abs(direction[axis])
    x, y = state.position[0], state.position[1]
    for banana in range(BANANAS):
        dx, dy = state.banana_x[banana] - x, state.banana_y[banana] - y
        along, across = dx * cos + dy * sin, dy * cos - dx * sin
        overlap = (BANANA_RADIUS + RAY_RADIUS) ** 2 - across**2
        if overlap > 0 and along > 0:
            distance = max(along - math.sqrt(overlap), 0.0)
            if distance < nearest:
                hit, nearest = (YELLOW if banana < YELLOWS else BLUE), distance
    return hit, nearest


@kernel
def observe(state: Any, obs: Array) -> None:
    obs[:] = 0
    for ray, angle in enumerate(RAY_ANGLES):
        hit, distance = _cast(state, state.heading + angle)
        obs[5 * ray + hit] = 1
        if hit != NOTHING:
            obs[5 * ray + DISTANCE] = distance / RAY_LENGTH
    cos, sin = math.cos(state.heading), math.sin(state.heading)
    obs[-2] = state.velocity[0] * sin - state.velocity[1] * cos  # to the right
    obs[-1] = state.velocity[0] * cos + state.velocity[1] * sin


_SIZE, _ZOOM = 560, 5.4  # pixels, and pixels to a unit of the arena
_COLOURS = {
    YELLOW: (255, 214, 56),
    BLUE: (84, 132, 255),
    WALL: (142, 152, 162),
    NOTHING: (58, 78, 76),
}
_ARC = np.exp(1j * np.linspace(-1.25, 1.25, 9))
_CRESCENT = np.concatenate([_ARC, (0.25 * _ARC.real + 0.2 + 1j * _ARC.imag)[::-1]]) - 0.6


def _pixels(points: Any) -> Array:
    """Places in the arena, given as complex numbers, on the screen."""
    return np.asarray(np.stack([np.real(points), -np.imag(points)], -1) * _ZOOM + _SIZE / 2)


def draw(state: Any) -> Array:
    canvas = Canvas(_SIZE, _SIZE, (74, 84, 96))
    corner = HALF_ARENA * (1 + 1j)
    canvas.box(_pixels(-corner), _pixels(corner), (26, 40, 40))

    agent = complex(*state.position)
    for angle in state.heading + RAY_ANGLES:
        hit, distance = _cast(state, angle)
        end = _pixels(agent + distance * np.exp(1j * angle))
        canvas.line(_pixels(agent), end, _COLOURS[hit])
        canvas.disc(end, 2, _COLOURS[hit])

    for banana, place in enumerate(state.banana_x + 1j * state.banana_y):
        shape = _CRESCENT * 1.2 * BANANA_RADIUS * np.exp(2.4j * banana)
        canvas.polygon(_pixels(place + shape), _COLOURS[YELLOW if banana < YELLOWS else BLUE])

    arrow = np.array([1.7, -1.1 + 1.1j, -0.5, -1.1 - 1.1j]) * np.exp(1j * state.heading)
    canvas.polygon(_pixels(agent + arrow * 1.2), (255, 255, 255))
    canvas.text(f"{state.score:.0f}", (_SIZE / 2, 40), 22, (255, 255, 255))
    steps_left = _SIZE * (1 - state.frames / FRAME_LIMIT)
    canvas.box((0, _SIZE - 4), (steps_left, _SIZE), (110, 200, 160))
    return canvas.pixels
