"""A Unity ML-Agents 0.4 player, such as Udacity's Banana, as a Gymnasium env.

It launches a program, so it has no Gymnasium id: configs name it by its import path.
"""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from dqnkit.envs.unity import protocol as api
from dqnkit.errors import EnvError
from dqnkit.processes.remote import Remote
from dqnkit.settings.validation import Positive, check

StepResult = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class UnityEnv(gym.Env[np.ndarray, Any], EzPickle):
    """One agent with vector observations and discrete actions.

    Args:
        player: the path of the executable, or of the .app on macOS.
        headless: whether to run without a window.
        real_time: whether to run at the speed for watching, not training.
        timeout: seconds of silence after which the player counts as hung.
    """

    def __init__(
        self,
        player: Path | str | None = None,
        *,
        headless: bool = True,
        real_time: bool = False,
        timeout: Positive = 60.0,
    ) -> None:
        given = {name: value for name, value in locals().items() if name != "self"}
        settings = check(UnityEnv, given, "env.kwargs.")
        EzPickle.__init__(self, **settings)
        window = ["-nographics", "-batchmode"] if settings["headless"] else []
        command = [_executable(player), *window]
        # gRPC's threads stay out of our process, where they would block exit and break forks.
        player_process = partial(_Player, command, not settings["real_time"], settings["timeout"])
        self._player = Remote(player_process)
        observation_size, actions = self._player.call("describe")
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (observation_size,), np.float32)
        self.action_space = gym.spaces.Discrete(actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Unity takes a seed only at launch, so each seed but the first relaunches the player."""
        super().reset(seed=seed)
        return self._player.call("reset", seed), {}

    def step(self, action: int) -> StepResult:
        if action not in self.action_space:
            raise EnvError(f"The action {action!r} is not in the player's {self.action_space}.")
        result: StepResult = self._player.call("step", int(action))
        return result

    def close(self) -> None:
        self._player.close()


class _Player:
    """The conversation with a player: hello, seed, then resets and steps."""

    def __init__(self, command: Sequence[str], training: bool, timeout: float) -> None:
        self._connect = partial(api.Link, command, timeout)
        self._training = training
        self._seeded = False
        self._launch()

    def describe(self) -> tuple[int, int]:
        return self._brain.observation_size * self._brain.stack, self._brain.action_size

    def reset(self, seed: int | None) -> np.ndarray:
        if seed is not None and self._seeded:
            self.close()
            self._launch()
        if not self._seeded:
            seed = int.from_bytes(os.urandom(4)) if seed is None else seed
            self._link.exchange(setup={"seed": seed % 2**31})
            self._seeded = True
        return self._command(command=api.RESET)[0]

    def step(self, action: int) -> StepResult:
        if not self._seeded:
            raise EnvError("The Unity env was stepped before its first reset. Call reset first.")
        actions = {"key": self._brain.name, "value": {"actions": [{"vector": [action]}]}}
        return self._command(command=api.STEP, brains=[actions])

    def close(self) -> None:
        self._link.close()

    def _launch(self) -> None:
        self._link, self._seeded = self._connect(), False
        advice = f"Check that it speaks {api.VERSION} (ML-Agents 0.4), or raise the env's timeout."
        try:
            self._brain = _only_brain(self._link.receive(advice).hello)
        except EnvError:
            self.close()
            raise

    def _command(self, **rl: Any) -> StepResult:
        output = self._link.exchange(rl={"is_training": self._training, **rl}).rl
        ours = [entry.value for entry in output.brains if entry.key == self._brain.name]
        agents = [agent for entry in ours for agent in entry.agents]
        if len(agents) != 1:
            raise EnvError(f"The Unity player has {len(agents)} agents. Use a build with one.")
        agent = agents[0]
        out_of_time = agent.max_step_reached or output.global_done
        terminated = agent.done and not out_of_time
        # Unity resets before it reports the end, so this observation is the next episode's.
        info = {"cut": True} if out_of_time else {}
        return np.array(agent.observation, np.float32), agent.reward, terminated, out_of_time, info


def _only_brain(hello: Any) -> Any:
    if hello.version != api.VERSION:
        raise EnvError(
            f"The Unity player speaks {hello.version!r}, and dqnkit speaks {api.VERSION}. "
            "Use a build of ML-Agents 0.4, such as Udacity's Banana."
        )
    brains = [brain for brain in hello.brains if brain.type == api.EXTERNAL]
    if len(brains) != 1:
        raise EnvError(f"The Unity player has {len(brains)} external brains. Use a build with one.")
    brain = brains[0]
    if brain.action_type != api.DISCRETE:
        raise EnvError("The Unity player has continuous actions, and DQN needs discrete ones.")
    if brain.observation_type != api.CONTINUOUS or not brain.observation_size:
        raise EnvError(
            "The Unity player sends no vector of floats, and cameras are not supported. "
            "Use a build with vector observations, such as Banana in place of VisualBanana."
        )
    return brain


def _executable(player: Path | str | None) -> str:
    if player is None:
        raise EnvError(
            "The Unity env needs your own player, which dqnkit cannot ship. "
            "Give its path as player=PATH, or env.kwargs.player=PATH on the command line."
        )
    path = Path(player).expanduser().absolute()
    path = next(path.glob("Contents/MacOS/*"), path)
    if not path.is_file():
        raise EnvError(
            f"There is no Unity player at {path}. "
            "Give the path of Banana.x86_64, Banana.exe or Banana.app, unzipped."
        )
    return str(path)
