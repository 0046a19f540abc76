"""MinAtar (Young and Tian, 2019): five Atari games on a 10×10 board, with a channel for each kind
of object. They run as their authors wrote them, sticky actions included."""

from typing import Any, Literal, cast

import gymnasium as gym

from dqnkit.errors import require
from dqnkit.settings.validation import convert

Game = Literal["asterix", "breakout", "freeway", "seaquest", "space_invaders"]


def make(game: Game = "breakout", **keywords: Any) -> gym.Env[Any, Any]:
    """With only the actions that the game uses, unless `use_minimal_action_set` is False."""
    game = convert(game, Game, "env.kwargs.game")
    keywords.setdefault("use_minimal_action_set", True)
    return cast(gym.Env[Any, Any], require("minatar.gym", "minatar").BaseEnv(game, **keywords))
