"""The Gymnasium ids of games that need an extra, apart from their adapters, which import slowly."""

from typing import Any

import gymnasium as gym

# The protocol of OpenAI's Retro Contest, whose frame skip and sticky frames are our defaults.
SONIC: dict[str, Any] = {
    "game": "SonicTheHedgehog-Genesis-v0",
    "scenario": "contest",
    "buttons": ["LEFT", "RIGHT", "LEFT+DOWN", "RIGHT+DOWN", "DOWN", "DOWN+B", "B"],
    "max_steps": 4500,
}
AIRSTRIKER: dict[str, Any] = {
    "game": "Airstriker-Genesis-v0",
    "buttons": ["NOOP", "LEFT", "RIGHT", "B", "LEFT+B", "RIGHT+B"],
    "max_steps": 4500,
}


def register() -> None:
    gym.register("dqnkit/MinAtar-v0", "dqnkit.envs.minatar:make")
    for name, kwargs in {"Retro": {}, "Sonic": SONIC, "Airstriker": AIRSTRIKER}.items():
        gym.register(f"dqnkit/{name}-v0", "dqnkit.envs.retro:RetroEnv", kwargs=kwargs)
