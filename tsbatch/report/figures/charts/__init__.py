"""Holds a function for each figure, which yields nothing where a pool cannot give it."""
