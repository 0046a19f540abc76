"""The settings of self-play."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from dqnkit.errors import SettingError
from dqnkit.settings.opponents import PAST, RANDOM, SELF, SETTINGS, with_paths
from dqnkit.settings.validation import Count, Settings, parameters


@dataclass(kw_only=True)
class GameSettings(Settings):
    """Who the agent meets, where its env is a PettingZoo game.

    Args:
        opponents: In a game, who takes the other seats in training; each game draws one entry.
            `self`, `past`, `random`, a function, or a saved policy.
        eval_opponents: In a game, whom evaluations play: `random`, `connect-four-minimax`,
            functions or saved policies.
        past_selves: In a game, how many of the latest snapshots are kept, to play and to rate by.
        snapshot_every: In a game, steps between snapshots.
        random_openings: In a game, the share of training games that begin with random moves.
    """

    opponents: Any = field(default_factory=lambda: [SELF, PAST])
    eval_opponents: Any = field(default_factory=lambda: [RANDOM])
    past_selves: Count = 10
    snapshot_every: Count = 10_000
    random_openings: Annotated[float, Field(ge=0, lt=1)] = 0.85

    def __post_init__(self) -> None:
        for name in SETTINGS:
            setattr(self, name, with_paths(getattr(self, name), _absolute))
        super().__post_init__()

    def require_no_game(self) -> None:
        """Refuse those that are set, for an agent that plays no game."""
        for name, declared in parameters(GameSettings).items():
            if getattr(self, name) != declared.default:
                raise SettingError(f"{name} is for self-play, which needs a PettingZoo game as env")


def _absolute(path: str) -> str:
    """So that a save finds it from any folder. What is not there may be a misspelt name."""
    place = Path(path).expanduser()
    return str(place.resolve()) if path and place.exists() else path
