"""Shows a game and an agent's Q-values, in a window or a video."""
