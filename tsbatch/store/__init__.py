"""Reads and writes the run directory, whose format docs/run-directory.md describes."""
