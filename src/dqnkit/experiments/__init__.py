"""Configs, runs and sweeps."""
