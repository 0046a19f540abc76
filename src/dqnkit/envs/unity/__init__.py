"""Unity ML-Agents players."""

from dqnkit.envs.unity.env import UnityEnv

__all__ = ["UnityEnv"]
