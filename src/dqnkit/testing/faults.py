"""The checks by name, each with its fix, and the error that reports what they found."""

import dataclasses
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from dqnkit.errors import DqnkitError
from dqnkit.testing.episodes import Episode

CHECKS = {
    "api": "Subclass gymnasium.Env. Define reset(self, *, seed=None, options=None), which calls "
    "super().reset(seed=seed) and returns (obs, info). From step, return "
    "(obs, reward, terminated, truncated, info).",
    "spaces": "Set observation_space and a discrete action_space in __init__, from "
    "gymnasium.spaces.",
    "gymnasium": "Change what the message names. It comes from Gymnasium's own checker.",
    "crash": "Handle every action that the action space and the mask allow, in every state.",
    "bounds": "Widen observation_space to all that the env can return, or clip the observation.",
    "dtype": "Build every observation with its space's shape and dtype, such as "
    "np.array(values, dtype=np.float32).",
    "reward": "Return one finite number. Look for a division by zero, or a branch that sets none.",
    "flags": "Return terminated and truncated as bools, and info as a dict.",
    "mask": "After reset and after every step, give one 0 or 1 for each action, in "
    'info["action_mask"], from action_masks() or in the observation. Allow at least one, or end '
    "the episode.",
    "reuse": "Return a new array each time, such as self.state.copy().",
    "endless": "Return truncated=True after a step limit, or wrap the env in "
    "gymnasium.wrappers.TimeLimit. If episodes really are this long, raise max_steps.",
    "seeding": "Call super().reset(seed=seed), and draw every random number from self.np_random: "
    "not from random, np.random, the clock or a global.",
    "leak": "In reset, set every attribute that step changes.",
    "shared-state": "Keep state on self, made in __init__ or reset: not on the class, in a "
    "global or in a default argument.",
    "state": "Make get_state return copies of all that step and reset read, the generator's "
    "state (self.np_random.bit_generator.state) included, as arrays and JSON values; and make "
    "set_state restore all of it.",
    "vector": "Give the vector env the single env's rules, and seed its env i with seed + i.",
    "turns": "Follow PettingZoo's AEC API. Give possible_agents two seats or more, with the same "
    "spaces. In step, set agent_selection to the next seat; if the selected seat is terminated or "
    "truncated, only call self._was_dead_step(action).",
    "payments": "In each step, set self._cumulative_rewards[agent] = 0 for the seat that moves, "
    "set every entry of self.rewards anew, and then call self._accumulate_rewards().",
    "render": 'With render_mode="rgb_array", return a (height, width, 3) uint8 array of one size '
    "from render, and change nothing there: draw no number from self.np_random.",
}
_LIBRARIES = {"dqnkit", "gymnasium", "pettingzoo", "numpy", *sys.stdlib_module_names}


@dataclasses.dataclass
class Fault:
    """What one check found. Playing `episodes` in order on one new env leads to it."""

    check: str
    problem: str
    episodes: Sequence[Episode] = ()

    @property
    def fix(self) -> str:
        return CHECKS[self.check]

    def __str__(self) -> str:
        lines = [f"[{self.check}] {self.problem}", f"  Fix: {self.fix}"]
        if self.episodes:
            lines += ["  Reproduce, on a new env:"]
            lines += [f"    {episode.as_code()}" for episode in self.episodes]
        return "\n".join(lines)


class EnvFaults(DqnkitError, AssertionError):
    """`check_env` found `faults`."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__(faults)
        self.faults = list(faults)

    def __str__(self) -> str:
        count = f"{len(self.faults)} fault{'s' * (len(self.faults) > 1)}"
        return "\n\n".join([f"The env has {count}.", *map(str, self.faults)])


def moment(step: int) -> str:
    return f"At step {step}" if step else "At the reset"


def crash(error: Exception) -> str:
    """Names the innermost line of the user's own code, if there is one."""
    calls = list(traceback.walk_tb(error.__traceback__))
    own = [call for call in calls if _package(call[0]) not in _LIBRARIES]
    frame, line = (own or calls)[-1]
    return f"the env raised {error!r} in {Path(frame.f_code.co_filename).name}, line {line}."


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
