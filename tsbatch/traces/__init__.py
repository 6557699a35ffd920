"""Reads a run's graded traces, one by one or as the arrays of a pool."""
