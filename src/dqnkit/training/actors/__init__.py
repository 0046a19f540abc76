"""Actors on Ray, which step their own envs and send chunks to one learner (after Ape-X)."""
