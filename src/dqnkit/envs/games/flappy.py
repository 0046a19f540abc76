"""Flappy: flap through the gaps. Lengths are pixels, with y growing downwards."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from dqnkit.envs.games.canvas import Canvas
from dqnkit.kernels import Array, kernel, uniform

WIDTH, HEIGHT = 640, 480
FLAP_VELOCITY, GRAVITY = -7.0, 0.5
TOP_VELOCITY = 22.5  # after a fall from the ceiling to the floor
PIPE_SPEED, FIRST_PIPE, PIPE_SPACING = 5, 1000, 300
GAP, GAP_LOW, GAP_HIGH = 100, 120, 360
PIPE_LIMIT = 1000

ACTIONS = ("glide", "flap")
OBSERVATIONS = {
    "vector": Box(
        np.array([0, -GAP_HIGH, FLAP_VELOCITY + GRAVITY], np.float32),
        np.array([FIRST_PIPE, HEIGHT - GAP_LOW, TOP_VELOCITY], np.float32),
    )
}
FIELDS = [
    ("y", "f8"),
    ("velocity", "f8"),
    ("distance", "i8"),  # to the next pipe
    ("gaps", "f8", 3),  # the centres of the last pipe's gap, the next one's, and the one after
]
FPS, FRAMESKIP = 60, 10


@kernel
def _add_pipe(state: Any) -> None:
    gaps = state.gaps
    gaps[0], gaps[1] = gaps[1], gaps[2]
    gaps[2] = GAP_LOW + uniform(state.stream, 0) * (GAP_HIGH - GAP_LOW)


@kernel
def reset(state: Any) -> None:
    state.y, state.velocity, state.distance = HEIGHT / 2, 0.0, FIRST_PIPE
    for _ in range(len(state.gaps)):
        _add_pipe(state)


@kernel
def advance(state: Any, action: int, fresh: bool) -> tuple[float, bool, bool]:
    if fresh and action == 1:
        state.velocity = FLAP_VELOCITY
    state.y += state.velocity
    state.velocity += GRAVITY
    state.distance -= PIPE_SPEED
    if state.y < 0:
        state.y = state.velocity = 0.0
    if state.y >= HEIGHT:
        state.y = HEIGHT
        return 0.0, True, False
    if state.distance > 0:
        return 0.0, False, False
    if abs(state.y - state.gaps[1]) > GAP / 2:
        return 0.0, True, False
    state.distance += PIPE_SPACING
    _add_pipe(state)
    return 1.0, False, state.score + 1 >= PIPE_LIMIT


@kernel
def observe(state: Any, obs: Array) -> None:
    obs[0] = max(state.distance, 0)
    obs[1] = state.y - state.gaps[1]
    obs[2] = state.velocity


_BIRD_X, _BIRD_RADIUS = 140, 11
_SKY = np.linspace((84, 178, 232), (214, 240, 246), HEIGHT).astype(np.uint8)[:, None]


def draw(state: Any) -> Array:
    canvas = Canvas(WIDTH, HEIGHT, _SKY)
    _draw_scenery(canvas, state.frames * PIPE_SPEED)
    for index, gap in enumerate(state.gaps):
        if index > 0 or state.score > 0:
            _draw_pipe(canvas, _BIRD_X + state.distance + (index - 1) * PIPE_SPACING, gap)
    _draw_bird(canvas, state.y, state.velocity)
    canvas.text(f"{state.score:.0f}", (WIDTH / 2, 48), 34, (255, 255, 255))
    return canvas.pixels


def _draw_scenery(canvas: Canvas, travelled: float) -> None:
    """Clouds and hills, which pass more slowly the further off they are."""
    for start, y in ((90, 80), (340, 150), (600, 60), (760, 190)):
        x = (start - travelled / 12) % (WIDTH + 200) - 100
        for dx, dy, radius in ((-30, 6, 17), (-8, -5, 25), (18, 1, 21), (38, 9, 14)):
            canvas.disc((x + dx, y + dy), radius, (246, 251, 255))
    xs = np.arange(-8, WIDTH + 9, 8)
    for slowness, level, colour in ((8, 385, (170, 216, 200)), (3, 435, (128, 196, 150))):
        phase = (xs + travelled / slowness) / 70 + slowness
        ridge = np.stack([xs, level + 20 * np.sin(phase) + 9 * np.sin(2.3 * phase)], axis=1)
        canvas.polygon([*ridge, (WIDTH, HEIGHT), (0, HEIGHT)], colour)
    canvas.box((0, HEIGHT - 5), (WIDTH, HEIGHT), (122, 92, 58))


def _draw_pipe(canvas: Canvas, x: float, gap: float) -> None:
    opening = GAP / 2 + _BIRD_RADIUS  # the rules' bird is a point, and the drawn one is not
    for side, end in ((-1, 0), (1, HEIGHT)):
        mouth = gap + side * opening
        for half_width, stop in ((13, end), (18, mouth + side * 18)):
            canvas.box((x - half_width, mouth), (x + half_width, stop), (34, 98, 44))
            canvas.box((x - half_width + 2, mouth), (x + half_width - 2, stop), (76, 178, 72))
            canvas.box((x - half_width + 5, mouth), (x - half_width + 9, stop), (160, 224, 122))


def _draw_bird(canvas: Canvas, y: float, velocity: float) -> None:
    tilt = np.clip(velocity / 14, -0.5, 1.1)
    axes = np.array([[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]])

    def placed(points: Any) -> Array:
        return np.asarray(np.array(points) @ axes + (_BIRD_X, y))

    canvas.polygon(placed([(-8, 0), (-19, -6), (-17, 4)]), (226, 140, 26))
    canvas.disc((_BIRD_X, y), _BIRD_RADIUS + 1, (120, 78, 16))
    canvas.disc((_BIRD_X, y), _BIRD_RADIUS, (255, 208, 48))
    canvas.polygon(placed([(8, -2), (19, 2), (8, 6)]), (240, 96, 40))
    canvas.polygon(placed([(1, 1), (-9, 0), (-7, 10 if velocity < -3 else -8)]), (226, 140, 26))
    canvas.disc(placed((4, -4)), 3.5, (255, 255, 255))
    canvas.disc(placed((5, -4)), 1.5, (20, 20, 30))
