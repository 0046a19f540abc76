"""What is particular to ALE's games: defaults, frame skip, state, scores and Skiing's gates."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from dqnkit.envs.layers import layers
from dqnkit.envs.rewards import Reward
from dqnkit.envs.wrappers import Wrapper
from dqnkit.errors import SettingError
from dqnkit.kernels import Array
from dqnkit.settings.validation import Count
from dqnkit.spaces.layout import is_image
from dqnkit.spaces.preprocess import Grey, MaxPool, Preprocess, Resize, Skip, Stack

SCREEN_WIDTH = 160
STALL_STEPS = 500  # half a minute of play with no reward and no new screen
_EMULATOR_SETTINGS = {
    "repeat_action_probability": "Float",
    "max_num_frames_per_episode": "Int",
    "color_averaging": "Bool",
}
# With these, ALE's vector env gives the game's own scores, for whole games.
_RAW = {"reward_clipping": False, "episodic_life": False, "life_loss_info": False}


def register() -> None:
    """Make ALE's ids known to Gymnasium."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def is_atari(env: Any) -> bool:
    return hasattr(getattr(env, "unwrapped", None), "ale")


def is_vector(thing: object) -> bool:
    """Whether it is ALE's own vector env, bare."""
    return type(thing).__name__ == "AtariVectorEnv" and hasattr(thing, "ale")


def vector_kwargs(unwrapped: Any) -> dict[str, Any]:
    """What ALE's vector env was made with. It keeps no record but the one in its `spec`."""
    if unwrapped.spec is None:
        raise SettingError(
            "env: make ALE's vector env with gym.make_vec, since AtariVectorEnv does not tell "
            "whether it clips its rewards"
        )
    return {"reward_clipping": True, **unwrapped.spec.kwargs}


def remade(unwrapped: Any, **changes: Any) -> Any:
    """A new ALE vector env like `unwrapped`."""
    kwargs = vector_kwargs(unwrapped) | changes
    return gym.make_vec(replace(unwrapped.spec, kwargs=kwargs))


def with_raw_scores(env: Any) -> Any:
    """ALE's vector env `env`, or one like it that neither clips rewards nor ends at a life."""
    *wrappers, unwrapped = layers(env)
    if not any(vector_kwargs(unwrapped).get(name) for name in _RAW):
        return env
    env = remade(unwrapped, **_RAW)
    env.dqnkit_replaced = {name for name in _RAW if vector_kwargs(unwrapped).get(name)}
    for wrapper in map(copy.copy, reversed(wrappers)):
        wrapper.env, env = env, wrapper
    return env


def replaced_in(unwrapped: Any) -> tuple[bool, bool]:
    """Whether the env that `with_raw_scores` replaced clipped rewards, and ended at a lost life."""
    names: set[str] = getattr(unwrapped, "dqnkit_replaced", set())
    return "reward_clipping" in names, bool(names - {"reward_clipping"})


def emulator_settings(unwrapped: Any) -> dict[str, Any]:
    """What may have been set on `unwrapped.ale`. Nothing for other envs."""
    kinds = _EMULATOR_SETTINGS if is_atari(unwrapped) else {}
    return {name: getattr(unwrapped.ale, f"get{kind}")(name) for name, kind in kinds.items()}


def set_emulator_settings(unwrapped: Any, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        getattr(unwrapped.ale, f"set{_EMULATOR_SETTINGS[name]}")(name, value)


def get_state(unwrapped: Any) -> dict[str, Any]:
    """The emulator between two games. It lacks the sticky previous action, which a reset clears."""
    emulator = np.frombuffer(unwrapped.ale.cloneState(include_rng=True).serialize(), np.uint8)
    return {"emulator": emulator, "random": unwrapped.np_random.bit_generator.state}


def set_state(unwrapped: Any, state: dict[str, Any]) -> None:
    import ale_py

    if "emulator" in state:  # format 1 has the generator alone, which serves a game without chance
        unwrapped.ale.restoreState(ale_py.ALEState(state["emulator"].tobytes()))
    unwrapped.np_random.bit_generator.state = state.get("random", state)


def default_preprocess(env: Any, owns_skip: bool) -> list[Preprocess]:
    """The usual pipeline (Mnih et al., 2015). It skips only if nobody else may be skipping."""
    shape: tuple[int, ...] = env.observation_space.shape or ()
    is_screen = is_image(shape) and shape[1:2] == (SCREEN_WIDTH,)
    frames = frame_skip(env)
    steps: list[Preprocess] = []
    if owns_skip and isinstance(frames, int):
        steps += [Skip(frames if frames > 1 else 4)] + [MaxPool()] * is_screen
    return steps + [Grey(), Resize(84, 84), Stack(4)] * is_screen


def frame_skip(env: Any) -> int | tuple[int, int]:
    """The emulator's own skip, or the range that it draws one from. ALE has no public name."""
    frames: int | tuple[int, int] = env.unwrapped._frameskip
    return frames


def set_frame_skip(env: Any, frames: int) -> None:
    """Replace the emulator's own skip, so that two skips never multiply."""
    env.unwrapped._frameskip = frames


@dataclass
class NoopStart(Wrapper):
    """Begin each Atari game with `frames` idle frames, or a random number up to that."""

    kind = "noop_start"
    frames: Count = 30
    random: bool = True

    def __call__(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        if not is_atari(env):
            raise SettingError("wrappers: noop_start is for Atari games")
        return _NoopStart(env, 0 if self.random else self.frames, self.frames)


class _NoopStart(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], least: int, most: int) -> None:
        super().__init__(env)
        self.bounds = (least, most + 1)
        self.unpaid = 0.0  # what the idle frames earned still counts towards the score

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(**kwargs)
        game: Any = self.unwrapped
        self.unpaid = sum(game.ale.act(0) for _ in range(self.np_random.integers(*self.bounds)))
        return game._get_obs(), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        reward, self.unpaid = float(reward) + self.unpaid, 0.0
        return obs, reward, terminated, truncated, info


@dataclass
class SkiingGates(Reward):
    """Pay `bonus` as each of Skiing's gates is passed, in place of the penalty at the finish.

    A pass is read from the screen: the gate counter changes then and only then.
    """

    kind = "skiing_gates"
    bonus: float = 500.0

    def reset(self, obs: Array, info: dict[str, Any]) -> None:
        if np.shape(obs)[:2] != (210, SCREEN_WIDTH):
            raise SettingError("reward: skiing_gates needs Skiing's whole screen")
        self._counter = self._read_counter(obs)
        self._clock = 0.0

    def __call__(self, reward: float, next_obs: Array, terminated: bool) -> float:
        if terminated:  # this step's reward holds the lump
            return self._clock
        before, self._counter = self._counter, self._read_counter(next_obs)
        self._clock = reward
        return reward + self.bonus * (self._counter != before)

    @staticmethod
    def _read_counter(screen: Array) -> bytes:
        return screen[5:15, 60:91].tobytes()
