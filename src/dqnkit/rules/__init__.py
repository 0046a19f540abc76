"""Bellman rules: from network outputs to a loss, its gradient and an error for each transition."""
