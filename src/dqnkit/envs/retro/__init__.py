"""Games on stable-retro's emulators."""

from dqnkit.envs.retro.env import CustomRetroEnv, RetroEnv, custom_sonic

__all__ = ["CustomRetroEnv", "RetroEnv", "custom_sonic"]
