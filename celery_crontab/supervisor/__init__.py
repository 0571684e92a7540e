"""Keeping processes running: for `--watch`, `run` and `embed()`."""
