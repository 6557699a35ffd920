"""Brings samples from elsewhere into a run, and writes a run's traces out."""
