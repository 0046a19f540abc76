"""Any built-in game as a Gymnasium env, and as a batched vector env."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from dqnkit.envs.games.engine import Boards, at_least_one
from dqnkit.errors import EnvError, SettingError
from dqnkit.kernels import Array

_RESTART, _GO_ON = np.array([True]), np.array([False])


def _metadata(env: "GameEnv | GameVectorEnv", boards: Boards) -> dict[str, Any]:
    modes = env.metadata["render_modes"]
    if env.render_mode not in (None, *modes):
        raise SettingError(f"render_mode={env.render_mode!r} is unknown. Use one of {modes}.")
    frames_apart = 1 if env.render_mode == "rgb_array_list" else boards.frameskip
    return {**env.metadata, "render_fps": boards.fps / frames_apart}


class GameEnv(Env[Array, Any]):
    """One board. "rgb_array_list" gives every frame since the last render, for smooth motion."""

    metadata = {"render_modes": ["rgb_array", "rgb_array_list"]}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        render_mode: str | None = None,
        observation: str = "vector",
        frameskip: int | None = None,
    ) -> None:
        self._boards = boards = Boards(game, 1, observation, frameskip)
        self.observation_space, self.action_space = boards.observation_space, boards.action_space
        self.render_mode = render_mode
        self.metadata = _metadata(self, boards)
        self._action = np.zeros(1, np.int64)
        self._started = False
        self._film: list[Array] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._boards.seed(0, seed)
        self._started, self._action[0] = True, 0
        obs = self._boards.play(_RESTART, self._action, 0)
        if self.render_mode == "rgb_array_list":
            self._film = [self._boards.draw(0)]
        return obs[0], {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        boards = self._boards
        if not self._started:
            raise ResetNeeded("Call reset() before step().")
        try:
            self._action[0] = operator.index(action)
        except (TypeError, OverflowError):
            raise boards.refusal(action) from None
        if self.render_mode == "rgb_array_list":
            obs, reward = self._film_step()
        else:
            obs = boards.play(_GO_ON, self._action, boards.frameskip)
            reward = boards.rewards.item()
        return obs[0], reward, boards.ends.item(0), boards.ends.item(1), {}

    def _film_step(self) -> tuple[Array, float]:
        boards, reward = self._boards, 0.0
        for frame in range(boards.frameskip):
            obs = boards.play(_GO_ON, self._action, 1, fresh=frame == 0)
            reward += boards.rewards.item()
            self._film.append(boards.draw(0))
            if boards.ends.any():
                break
        return obs, reward

    def render(self) -> Any:
        if self.render_mode == "rgb_array_list":
            film, self._film = self._film, []
            return film
        return self._boards.draw(0) if self.render_mode else None

    def get_action_meanings(self) -> list[str]:
        return list(self._boards.action_names)

    def get_state(self) -> dict[str, Any]:
        return {"boards": self._boards.get_state(), "started": self._started}

    def set_state(self, state: dict[str, Any]) -> None:
        self._boards.set_state(state["boards"])
        self._started = state["started"]


class GameVectorEnv(VectorEnv):
    """`num_envs` boards in one compiled call. Board i plays as a single env with `seed + i`."""

    metadata = {"render_modes": ["rgb_array"], "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        num_envs: int = 1,
        render_mode: str | None = None,
        observation: str = "vector",
        frameskip: int | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        self.num_envs = num_envs = at_least_one("num_envs", num_envs)
        self.max_episode_steps = None
        if max_episode_steps not in (None, -1):  # as for gym.make, -1 means no limit
            self.max_episode_steps = at_least_one("max_episode_steps", max_episode_steps)
        self._boards = boards = Boards(game, num_envs, observation, frameskip)
        self.single_observation_space = boards.observation_space
        self.single_action_space = boards.action_space
        self.observation_space = batch_space(boards.observation_space, num_envs)
        self.action_space = batch_space(boards.action_space, num_envs)
        self.render_mode = render_mode
        self.metadata = _metadata(self, boards)
        self._ended = np.zeros(num_envs, bool)
        self._started = False

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Array, dict[str, Any]]:
        """As in `SyncVectorEnv`, `options={"reset_mask": mask}` resets only some boards."""
        if isinstance(seed, int):
            super().reset(seed=seed)
            seed = range(seed, seed + self.num_envs)
        everyone = np.ones(self.num_envs, bool)
        restart = self._one_each((options or {}).get("reset_mask", everyone), "reset_mask", bool)
        if not (self._started or restart.all()):
            raise ResetNeeded("Reset every env before you use a reset_mask.")
        if seed is not None:
            seeds = self._one_each(seed, "seed", object)
            for board in np.flatnonzero(restart).tolist():
                self._boards.seed(board, seeds[board])
        self._started = True
        self._ended &= ~restart
        return self._boards.play(restart, np.zeros(self.num_envs, np.int64), 0), {}

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        boards = self._boards
        if not self._started:
            raise ResetNeeded("Call reset() before step().")
        actions = self._one_each(actions, "actions", np.int64)
        obs = boards.play(self._ended, actions, boards.frameskip)
        terminated, truncated = boards.ends[0].copy(), boards.ends[1].copy()
        if self.max_episode_steps is not None:
            truncated |= boards.states["frames"] > (self.max_episode_steps - 1) * boards.frameskip
        self._ended = terminated | truncated
        return obs, boards.rewards.copy(), terminated, truncated, {}

    def _one_each(self, values: Any, name: str, dtype: Any) -> Array:
        array = np.asarray(values)
        if array.shape != (self.num_envs,) or not np.can_cast(array.dtype, dtype, "same_kind"):
            raise EnvError(
                f"{name} has shape {array.shape} and dtype {array.dtype}. "
                f"Give {self.num_envs} whole numbers, one for each env."
            )
        return np.ascontiguousarray(array, dtype)

    def render(self) -> Any:
        return tuple(map(self._boards.draw, range(self.num_envs))) if self.render_mode else None

    def get_state(self) -> dict[str, Any]:
        boards = self._boards.get_state()
        return {"boards": boards, "ended": self._ended.copy(), "started": self._started}

    def set_state(self, state: dict[str, Any]) -> None:
        self._boards.set_state(state["boards"])
        self._ended, self._started = np.array(state["ended"], bool), state["started"]
