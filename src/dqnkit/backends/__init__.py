"""Backends run a network forward and backward. They know nothing of rewards or replay."""
