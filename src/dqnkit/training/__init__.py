"""The one training loop, evaluation, saved files and the run folder."""
