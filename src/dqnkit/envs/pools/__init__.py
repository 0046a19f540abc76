"""Pools step several envs at once: in this process, in workers, or as a `VectorEnv`."""
