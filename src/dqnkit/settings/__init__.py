"""Checks settings, saves them as plain data, and imports those that name code."""
