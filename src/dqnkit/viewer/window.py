"""A window that shows frames at a steady rate and reports the keys."""

import os
import sys
from typing import Any, Self

import numpy as np

from dqnkit.errors import DqnkitError, require

_SMALLEST_SIDE = 600  # the longer side of a small frame is enlarged to about this many pixels
_LINUX_SCREENS = {"DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER"}
_NO_DISPLAY = (
    "There is no display to open a window on. "
    "To record an agent instead, run: dqnkit watch RUN --video FILE.mp4"
)


class NoDisplay(DqnkitError, RuntimeError):
    """There is no screen to open a window on."""


class Window:
    """A context manager. The window opens at the first frame; Escape or Q closes it.

    Keys go by pygame's names, such as "space", "left" and "a". `pressed` lists those that went
    down since the frame before, and `held` those that are down now, the latest last.
    """

    def __init__(self, title: str, fps: float) -> None:
        self.title, self.fps = title, fps
        self.pressed: list[str] = []
        self.held: list[str] = []
        self._closed = False
        self._screen: Any = None

    def __enter__(self) -> Self:
        if sys.platform == "linux" and not any(map(os.environ.get, _LINUX_SCREENS)):
            raise NoDisplay(_NO_DISPLAY)  # SDL's own search would print an error of Wayland's
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._pygame = pygame = require("pygame", "window")
        try:
            pygame.display.init()
            # With no screen, SDL falls back on a driver that shows nothing.
            visible = pygame.display.get_driver() not in ("offscreen", "dummy")
            usable = visible or "SDL_VIDEODRIVER" in os.environ
        except pygame.error:
            usable = False
        if not usable:
            pygame.display.quit()
            raise NoDisplay(_NO_DISPLAY)
        pygame.display.set_caption(self.title)
        self._clock = pygame.time.Clock()
        return self

    def __exit__(self, *_: object) -> None:
        self._pygame.display.quit()

    def show(self, frame: np.ndarray) -> bool:
        """Show a (height, width, 3) RGB frame for 1 / fps seconds. False once the user closes."""
        pygame = self._pygame
        height, width, _ = frame.shape
        if self._screen is None:
            zoom = max(1, round(_SMALLEST_SIDE / max(height, width)))
            self._screen = pygame.display.set_mode((width * zoom, height * zoom), pygame.RESIZABLE)
        image = pygame.image.frombytes(frame.tobytes(), (width, height), "RGB")
        place = image.get_rect().fit(self._screen.get_rect())
        self._screen.fill("black")
        self._screen.blit(pygame.transform.scale(image, place.size), place)
        pygame.display.flip()
        self._clock.tick(self.fps)
        self._read_events()
        return not self._closed

    def _read_events(self) -> None:
        pygame = self._pygame
        self.pressed = []
        for event in pygame.event.get():
            if event.type in (pygame.KEYDOWN, pygame.KEYUP):
                name = pygame.key.name(event.key)
                self.held = [key for key in self.held if key != name]
                if event.type == pygame.KEYDOWN:
                    self.held.append(name)
                    self.pressed.append(name)
            if event.type == pygame.QUIT or {"escape", "q"} & set(self.pressed):
                self._closed = True
