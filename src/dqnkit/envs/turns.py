"""A PettingZoo game as a Gymnasium env in which each step is one seat's turn.

So a game is made, copied, checked and resumed as any env is. `Turns.turn` says whose turn it is.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dqnkit.envs.masks import MaskReader
from dqnkit.errors import EnvError, SettingError, require
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.masks import mask_key
from dqnkit.spaces.step_batch import finite_reward

NAMESPACES = ("classic/", "atari/", "butterfly/", "sisl/")  # of PettingZoo's own ids
SEEDS = 2**30


class BrokenGame(EnvError):
    """A game does not follow PettingZoo's order of calls."""


class Turn(NamedTuple):
    """What `last()` gave. A seat that is out of the game has one more turn, with no move in it."""

    seat: int
    obs: Any
    reward: float  # all that the seat was paid since its last move
    terminated: bool
    is_out: bool  # terminated or truncated
    info: dict[str, Any]


class Turns(gym.Env[Any, Any]):
    """The action of a seat that is out is ignored. The episode ends once every seat has left."""

    turn: Turn

    def __init__(self, game: Any) -> None:
        import pettingzoo

        if isinstance(game, pettingzoo.ParallelEnv):
            game = pettingzoo.utils.parallel_to_aec(game)
        self.env = game
        self.seats = list(getattr(game, "possible_agents", ()))
        if len(self.seats) < 2:
            raise BrokenGame(
                f"self-play needs two seats or more in possible_agents, but it is {self.seats}"
            )
        self.observation_space = self._shared_space("observation_space")
        self.action_space = self._shared_space("action_space")
        self.metadata = getattr(game, "metadata", self.metadata)
        self.render_mode = getattr(game, "render_mode", None)
        self._numbers = {name: seat for seat, name in enumerate(self.seats)}
        self._reader = MaskReader(self)
        self._mask_key = mask_key(self.observation_space, self.action_space)
        self._masks: dict[int, Any] = {}  # of each seat's latest move in this game

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Every game gets a seed, so it can be played again without knowing its generator."""
        super().reset(seed=seed)
        self.env.reset(seed=int(self.np_random.integers(SEEDS)) if seed is None else seed)
        self._masks = {}
        info = self._next_turn()
        return self.turn.obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        game, turn = self.env, self.turn
        game.step(None if turn.is_out else action)
        if turn.is_out and self.seats[turn.seat] in game.agents:
            raise BrokenGame(
                f"{self.seats[turn.seat]} is still in agents after its step(None): for a seat "
                "that is terminated or truncated, step must call self._was_dead_step(action)"
            )
        if turn.is_out:
            self._masks.pop(turn.seat, None)
        if game.agents:
            info = self._next_turn()
            return self.turn.obs, self.turn.reward, False, False, info
        if self._masks:
            raise BrokenGame(
                f"{self.seats[min(self._masks)]} left agents before it was told the result: set "
                "its termination, and leave it to self._was_dead_step to remove it"
            )
        return turn.obs, 0.0, True, False, {}

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _next_turn(self) -> dict[str, Any]:
        """Gives the turn's `info`."""
        name = self.env.agent_selection
        if (seat := self._numbers.get(name)) is None:
            raise BrokenGame(f"agent_selection is {name!r}, which is not in possible_agents")
        obs, reward, terminated, truncated, info = self.env.last()
        is_out, info = bool(terminated or truncated), dict(info)
        if obs is None and terminated:  # nothing is learned from it
            obs = self.turn.obs
        mask = self._reader.read(obs, info, is_out)
        if not is_out:
            self._masks[seat] = mask
        elif (usable := self._last_mask(seat, mask)) is not mask:
            info["action_mask"] = usable
            if self._mask_key and not terminated:
                obs = {**obs, self._mask_key: np.full_like(obs[self._mask_key], usable)}
        self.turn = Turn(seat, obs, finite_reward(reward), bool(terminated), is_out, info)
        return info

    def _last_mask(self, seat: int, mask: Any) -> Any:
        """Many games allow nothing once they are cut short, yet the seat's future has a value.

        The mask of its latest move then stands in.
        """
        masks = [mask, self._masks.get(seat), *self._masks.values()]
        if all(each is None for each in masks):
            return None
        usable = next(filter(_allows_some, masks), None)
        return np.ones(Actions(self.action_space).count, bool) if usable is None else usable

    def _shared_space(self, kind: str) -> gym.Space[Any]:
        try:
            first, *others = (getattr(self.env, kind)(name) for name in self.seats)
        except (AttributeError, TypeError) as error:
            raise BrokenGame(
                f"a game needs a method {kind}(agent) that returns a space: {error}"
            ) from error
        if not isinstance(first, gym.Space):
            raise BrokenGame(f"{kind}(agent) must return a Gymnasium space, not {first!r:.60}")
        for name, space in zip(self.seats[1:], others, strict=True):
            if space != first:
                raise BrokenGame(
                    f"one network plays every seat, so they must share their {kind}, but "
                    f"{self.seats[0]} has {first} and {name} has {space}. Pad them to one space, "
                    "and mask the actions that a seat lacks"
                )
        return first


def is_game_id(name: str) -> bool:
    """Whether it is one of PettingZoo's ids, or one that the user has registered there."""
    registry = getattr(sys.modules.get("pettingzoo"), "aec_registry", ())
    return name not in gym.registry and (name.startswith(NAMESPACES) or name in registry)


def make_game(name: str, kwargs: dict[str, Any]) -> Any:
    make: Callable[..., Any] = require("pettingzoo", "pettingzoo").make
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    try:
        return make("aec", name, **kwargs)
    except PettingZooRegistryError as error:
        raise EnvError(f"{name} cannot be made: {error}") from error
    except TypeError as error:
        raise SettingError(f"the env's kwargs do not fit {name}: {error}") from error


def without_guards(game: Any) -> Any:
    """PettingZoo's wrappers that catch illegal moves and calls, of which we make none, take longer
    than a small game itself."""
    from pettingzoo.utils import (
        AssertOutOfBoundsWrapper,
        OrderEnforcingWrapper,
        TerminateIllegalWrapper,
    )

    while type(game) in (OrderEnforcingWrapper, AssertOutOfBoundsWrapper, TerminateIllegalWrapper):
        game = game.env
    return game


def _allows_some(mask: Any) -> bool:
    is_by_dimension = isinstance(mask, tuple) and np.ndim(mask[0])
    return all(map(np.any, mask)) if is_by_dimension else bool(np.any(mask))
