"""Writes what a first screen says: the answer, its evidence, the advice and the warnings."""
