"""Any stable-retro game as a Gymnasium env, with its emulator in a process of its own."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle
from pydantic import Field

from dqnkit.envs.extra_ids import SONIC
from dqnkit.envs.retro.emulator import Emulator
from dqnkit.errors import EnvError
from dqnkit.processes.remote import Remote, WorkerLost
from dqnkit.settings.validation import Count, Fraction, Positive, check

Names = Annotated[list[str], Field(min_length=1)]


class RetroEnv(gym.Env[np.ndarray, Any], EzPickle):
    """Observations are RGB screens, rewards are the scenario's, and info holds its variables.

    Args:
        game: stable-retro's name for it, such as "Airstriker-Genesis-v0".
        rom: the path of your ROM, unless stable-retro has it already.
        level: a level's name, or a list from which each episode draws one.
        scenario: the name of the game's reward and end-of-episode rules.
        buttons: one combination for each action, such as ["NOOP", "RIGHT", "RIGHT+B"].
            The default is NOOP and each single button.
        frame_skip: frames in a step.
        sticky: the chance that the previous action lasts one more frame.
        max_steps: where an episode is truncated.
        timeout: seconds of silence after which the emulator counts as hung.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    _integration: Path | None = None

    def __init__(
        self,
        game: str = "",
        *,
        rom: Path | str | None = None,
        level: str | Names | None = None,
        scenario: str = "scenario",
        buttons: Names | None = None,
        frame_skip: Count = 4,
        sticky: Fraction = 0.25,
        max_steps: Count | None = None,
        timeout: Positive = 60.0,
        render_mode: str | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name != "self"}
        settings = check(RetroEnv, given, "env.kwargs.")
        EzPickle.__init__(self, **settings)
        self.render_mode = render_mode
        self._levels = [level] if isinstance(level, str) else list(level or [])
        self._frame_skip: int = settings["frame_skip"]
        self._sticky: float = settings["sticky"]
        self._max_steps: int | None = settings["max_steps"]
        emulator = partial(Emulator, game, rom, self._levels, scenario, buttons, self._integration)
        self._emulator = Remote(emulator, settings["timeout"])
        shape, self.buttons, frame_rate = self._call("describe")
        self.metadata = self.metadata | {"render_fps": round(frame_rate / self._frame_skip)}
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Discrete(len(self.buttons))
        self._screen = np.zeros(shape, np.uint8)
        self._action = 0
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        level = int(self.np_random.integers(len(self._levels) or 1))
        self._steps = 0
        self._screen, info = self._call("reset", level)
        return self._screen, info

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in self.action_space:
            raise EnvError(f"Action {action!r} is not an index into the buttons {self.buttons}.")
        frames = [int(action)] * self._frame_skip
        if self._steps and self.np_random.random() < self._sticky:
            frames[0] = self._action
        self._action = int(action)
        self._steps += 1
        self._screen, info, reward, terminated = self._call("play", frames)
        return self._screen, reward, terminated, self._steps == self._max_steps, info

    def render(self) -> Any:
        return self._screen.copy() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._emulator.close()

    def _call(self, method: str, *args: Any) -> Any:
        try:
            return self._emulator.call(method, *args)
        except WorkerLost as error:
            raise WorkerLost(f"The emulator is lost. {error}") from None


class CustomRetroEnv(RetroEnv):
    """A game from your own stable-retro integration, in the folder `integration`/`game`.

    Its files take the place of stable-retro's, and its ROM is not checked. Lua scripts there are
    run, which is why this class has no Gymnasium id: configs name it by its import path.
    """

    def __init__(self, integration: Path | str, **kwargs: Any) -> None:
        self._integration = Path(integration)
        super().__init__(**kwargs)
        EzPickle.__init__(self, integration, **kwargs)


def custom_sonic(integration: Path | str, **kwargs: Any) -> CustomRetroEnv:
    """The contest's protocol on a cartridge of your own."""
    return CustomRetroEnv(integration, **SONIC | kwargs)
