"""How an env is copied, told from another, kept apart from evaluations, saved and restored."""
