"""Observations as bytes and as network inputs, actions as indices, and the step batch."""
