"""Sonic's training reward. The score that is reported stays the contest's."""

from dataclasses import dataclass
from typing import Any

from dqnkit.envs.rewards import Reward
from dqnkit.errors import EnvError
from dqnkit.settings.validation import NonNegative


@dataclass
class SonicReward(Reward):
    """Replaces the env's reward with one made from the game's variables.

    Args:
        progress: paid for each pixel beyond the episode's furthest x.
        score: paid for each point of the score variable, a tenth of the score on screen.
        death: charged for a lost life.
        finish: paid when the episode terminates with no life lost.
        slack: how many pixels Sonic may go back for free, to take a run-up.
        backtrack: charged for each pixel back beyond the slack, and refunded on the way forward.
    """

    kind = "sonic"
    progress: NonNegative = 0.01
    score: NonNegative = 0.01
    death: NonNegative = 1.0
    finish: NonNegative = 1.0
    slack: NonNegative = 320.0
    backtrack: NonNegative = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        self._furthest = self._lives = 0
        self._worth = 0.0

    def reset(self, obs: Any, info: dict[str, Any]) -> None:
        if not {"x", "score", "lives"} <= info.keys():
            raise EnvError(
                "The sonic reward needs x, score and lives in the env's info. "
                "Use it with dqnkit/Sonic-v0, or remove it."
            )
        self._furthest, self._lives = int(info["x"]), int(info["lives"])
        self._worth = self._appraise(info)

    def __call__(self, reward: float, terminated: bool, info: dict[str, Any]) -> float:
        died = info["lives"] < self._lives
        self._furthest, self._lives = max(self._furthest, int(info["x"])), int(info["lives"])
        before, self._worth = self._worth, self._appraise(info)
        ending = -self.death if died else self.finish if terminated else 0.0
        return self._worth - before + ending

    def _appraise(self, info: dict[str, Any]) -> float:
        """Steps are paid the change in this, so running to and fro earns nothing."""
        retreat = max(0.0, self._furthest - info["x"] - self.slack)
        gains = self.progress * self._furthest + self.score * info["score"]
        return float(gains - self.backtrack * retreat)
