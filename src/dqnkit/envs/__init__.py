"""Making and stepping envs, and turning their spaces into arrays. Nothing here imports torch."""
