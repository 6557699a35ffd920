"""Finds the work that is left: what the config wants, minus what is on disk."""
