"""The file format and the run folder."""
