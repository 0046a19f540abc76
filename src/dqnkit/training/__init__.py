"""The clients of the core: they play envs, and feed it what happens."""
