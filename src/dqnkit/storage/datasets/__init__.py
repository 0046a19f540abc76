"""Recorded episodes: `Dataset`, and the files that it comes from."""
